//! A node agent for the end-to-end benchmark, with a choice of status writers.
//!
//! The rig in `benches/kubelet_rig` starts it, tells it what to publish and does the timing, as it
//! does for the kubelet. So this process holds one writer and little else, and its CPU time is that
//! writer's. Each line of input is a [`Command`]; the answer is the Unix time at which it took effect.
//! The line `moments` asks for those of the pods that it [runs by itself](lives).

mod client;
mod fifo;
mod floor;
mod limiter;
mod lives;
mod node;
mod ours;
mod task_per_update;
mod workload;

use futures_util::{StreamExt, future::ready, stream::BoxStream};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::api::{Api, ListParams};
use kube::runtime::{WatchStreamExt, watcher};
use limiter::Limiter;
use lives::Moments;
use node::{Command, Node};
use podstatus::{
    Transport,
    WriteStrategy::{Apply, Patch},
};
use serde::Deserialize;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{path::PathBuf, sync::Arc};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A pod's whole status.
#[derive(Clone)]
struct Update {
    /// Counts the pods that the writer was started with, and then those that it admitted.
    position: usize,
    pod: Arc<Pod>,
    status: PodStatus,
    /// The pod has stopped for good.
    is_last: bool,
    /// It is to be deleted once this is stored.
    is_deleted: bool,
}

trait StatusWriter: Send + Sync {
    /// Returns at once.
    fn publish(self: Arc<Self>, update: Update);

    /// Called for a new pod, before its first update.
    fn admit(&self, _: &Pod) {}

    /// The changes of the node's pods, if the writer has a watch of its own.
    fn changes(&self) -> Option<BoxStream<'static, Pod>> {
        None
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Podstatus,
    PodstatusPatch,
    Fifo,
    TaskPerUpdate,
    Floor,
    ReadingFloor,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    writer: Kind,
    kubeconfig: PathBuf,
    node: String,
    per_second: f64,
    burst: u32,
    publishes_at_start: bool,
    runs_new_pods: bool,
    /// For podstatus, in place of its default.
    max_in_flight: Option<usize>,
    /// For podstatus, a custom client with or without `TCP_NODELAY` in place of its own.
    nodelay: Option<bool>,
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let settings: Settings = match arguments.as_slice() {
        [flag, settings] if flag == "--agent" => serde_json::from_str(settings)?,
        _ => {
            eprintln!("end_to_end needs its own cluster: run scripts/bench-end-to-end");
            return Ok(());
        }
    };
    let runtime = tokio::runtime::Runtime::new()?;
    let moments = Moments::default();
    let node = runtime.block_on(start(&settings, &moments))?;
    let _context = runtime.enter();
    answer(if settings.publishes_at_start { node.publish_all() } else { SystemTime::now() })?;
    for line in std::io::stdin().lines() {
        match &*line? {
            "moments" => println!("{}", serde_json::to_string(&*moments.lock().unwrap())?),
            command => answer(node.obey(serde_json::from_str::<Command>(command)?))?,
        }
    }
    // Dropping the runtime would race with the thread that keeps a crowd changing.
    std::process::exit(0)
}

async fn start(settings: &Settings, moments: &Moments) -> Result<Arc<Node>> {
    let config = client::config(&settings.kubeconfig).await?;
    let client = match settings.writer {
        // The floor is our requests, so it takes our connection too.
        Kind::Floor | Kind::ReadingFloor => {
            Transport::from_kube_config(config.clone())?.kube_client()
        }
        _ => kube::Client::try_from(config.clone())?,
    };
    let api: Api<Pod> = Api::default_namespaced(client.clone());
    let on_node = format!("spec.nodeName={}", settings.node);
    let pods = api.list(&ListParams::default().fields(&on_node)).await?.items;
    let limiter = Limiter::new(settings.per_second, settings.burst);
    let writer: Arc<dyn StatusWriter> = match settings.writer {
        Kind::Podstatus => ours::Ours::start(config, Apply, settings, &pods).await?,
        Kind::PodstatusPatch => ours::Ours::start(config, Patch, settings, &pods).await?,
        Kind::Fifo => fifo::Fifo::start(api.clone(), limiter),
        Kind::TaskPerUpdate => task_per_update::TaskPerUpdate::new(api.clone(), limiter),
        Kind::Floor => floor::Floor::new(client, limiter),
        Kind::ReadingFloor => floor::Floor::reading(client, limiter, on_node.clone()),
    };
    if settings.runs_new_pods {
        let changes = writer.changes().unwrap_or_else(|| {
            let events = watcher(api, watcher::Config::default().fields(&on_node));
            events.default_backoff().applied_objects().filter_map(|pod| ready(pod.ok())).boxed()
        });
        tokio::spawn(lives::run(changes, writer.clone(), moments.clone()));
    }
    Ok(Node::new(pods, writer))
}

fn answer(time: SystemTime) -> Result<()> {
    println!("{}", time.duration_since(UNIX_EPOCH)?.as_secs_f64());
    Ok(())
}
