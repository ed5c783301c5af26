//! podstatus, through its public interface.

use crate::{Result, Settings, StatusWriter, Update, client};
use futures_util::{StreamExt, stream, stream::BoxStream};
use k8s_openapi::api::core::v1::Pod;
use podstatus::{Budget, Config, PodEvent, PodHandle, WriteStrategy, Writer};
use std::sync::{Arc, RwLock};
use std::time::Duration;

const WATCH_PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Ours {
    pods: RwLock<Vec<PodHandle>>,
    writer: Writer,
}

impl Ours {
    pub(crate) async fn start(
        kube_config: kube::Config,
        strategy: WriteStrategy,
        settings: &Settings,
        pods: &[Pod],
    ) -> Result<Arc<Self>> {
        let mut config = Config::for_node(&settings.node)
            .write_strategy(strategy)
            .budget(Budget::new(settings.per_second, settings.burst));
        if let Some(requests) = settings.max_in_flight {
            config = config.max_in_flight(requests);
        }
        let writer = match settings.nodelay {
            None => Writer::start(kube_config, config)?,
            Some(on) => Writer::with_client(client::with_nodelay(&kube_config, on)?, config)?,
        };
        tokio::time::timeout(WATCH_PATIENCE, watching(&writer)).await?;
        let pods = writer.track_all(pods).into_iter().collect::<std::result::Result<_, _>>()?;
        Ok(Arc::new(Self { pods: RwLock::new(pods), writer }))
    }
}

async fn watching(writer: &Writer) {
    while !writer.stats().watch.is_some_and(|watch| watch.connected) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

impl StatusWriter for Ours {
    fn publish(self: Arc<Self>, Update { position, status, is_last, .. }: Update) {
        let pod = &self.pods.read().unwrap()[position];
        if let Err(error) = if is_last { pod.finish_with(status) } else { pod.publish(status) } {
            eprintln!("{}: {error}", pod.id());
        }
    }

    fn admit(&self, pod: &Pod) {
        self.pods.write().unwrap().push(self.writer.track(pod).expect("the pod has just come"));
    }

    fn changes(&self) -> Option<BoxStream<'static, Pod>> {
        let changes = stream::unfold(self.writer.pod_events().ok()?, async |mut events| {
            loop {
                if let PodEvent::Changed(pod) = events.next().await? {
                    return Some((Pod::clone(&pod), events));
                }
            }
        });
        Some(changes.boxed())
    }
}
