//! A node agent on kube 4 and k8s-openapi 0.28, which `scripts/check-outside` builds and runs.

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateRunning, ContainerStatus, Pod, PodStatus,
};
use kube::runtime::{WatchStreamExt, watcher, watcher::Event};
use podstatus::{Config, Feed, Transport, Writer, interop};
use std::time::Duration;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    let node = std::env::args().nth(1).ok_or("usage: kube4_agent NODE")?;
    let mut cluster = kube::Config::infer().await?;
    cluster.default_retry = false;
    let client = kube::Client::try_from(cluster)?;
    let writers_client = client.clone();
    let transport = Transport::new(move |request| {
        let client = writers_client.clone();
        async move { client.send(request.map(Into::into)).await }
    });
    let writer = Writer::with_transport(transport, Config::for_feeds())?;

    let on_node = watcher::Config::default().fields(&format!("spec.nodeName={node}"));
    let events = watcher(kube::Api::<Pod>::all(client), on_node).default_backoff();
    let mut events = Box::pin(events.take_until(tokio::signal::ctrl_c()));
    let mut feed = writer.feed();
    while let Some(event) = events.next().await {
        on_event(&writer, &mut feed, event?)?;
    }
    match writer.shutdown(Duration::from_secs(5)).await.first() {
        Some(left) => Err(left.to_string().into()),
        None => Ok(()),
    }
}

fn on_event(writer: &Writer, feed: &mut Feed, event: Event<Pod>) -> Result<()> {
    match event {
        Event::Init => feed.begin_list(),
        Event::InitDone => feed.end_list(),
        Event::Delete(own) => feed.delete(&interop::pod(&own)?),
        Event::Apply(own) | Event::InitApply(own) => {
            let pod = interop::pod(&own)?;
            feed.apply(&pod);
            // The pod may be gone already, while its last events are still on their way.
            let Ok(handle) = writer.track(&pod) else { return Ok(()) };
            if own.metadata.deletion_timestamp.is_some() {
                handle.finish();
            } else {
                handle.report(interop::status(&running(&own))?)?;
            }
        }
    }
    Ok(())
}

fn running(pod: &Pod) -> PodStatus {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let running = ContainerStateRunning { started_at: pod.metadata.creation_timestamp.clone() };
    let statuses = containers.map(|container| ContainerStatus {
        name: container.name.clone(),
        container_id: Some(format!("pretend://{}", container.name)),
        ready: true,
        state: Some(ContainerState { running: Some(running.clone()), ..Default::default() }),
        ..Default::default()
    });
    PodStatus { container_statuses: Some(statuses.collect()), ..Default::default() }
}
