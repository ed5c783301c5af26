//! A simulated dense node: takes a few hundred pods through their lives, and checks the result.
//!
//! It needs no cluster. It shows how the writer coalesces and orders updates that come faster than
//! its budget, the limit on its request rate, allows. To run real containers, start from
//! `process_agent`.

mod life;
#[path = "../options/write.rs"]
mod write;

use clap::Parser;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use podstatus::k8s_openapi::api::core::v1::{Namespace, Pod};
use podstatus::kube::api::{Api, DeleteParams};
use podstatus::kube::config::{KubeConfigOptions, Kubeconfig};
use podstatus::{Config, Stats, Writer, kube, testing::StandIn};
use serde_json::{from_value, json};
use std::time::{Duration, Instant};
use std::{path::PathBuf, process::ExitCode};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// No real node has this name, so no real agent runs the pods.
const NODE: &str = "podstatus-simulated-node";

#[derive(Parser)]
#[command(about = "Takes a simulated node's pods through their lives")]
struct Options {
    /// Use this cluster and not the in-process stand-in. Needs the right to create a namespace.
    #[arg(long)]
    kubeconfig: Option<PathBuf>,
    /// How many pods to run.
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..=5000))]
    pods: u16,
    #[command(flatten)]
    write: write::WriteOptions,
}

#[tokio::main]
async fn main() -> ExitCode {
    let options = Options::parse();
    let config = options.write.apply_to(Config::for_node(NODE));
    let outcome = match &options.kubeconfig {
        Some(path) => on_real_server(path, config, options.pods).await,
        None => on_stand_in(config, options.pods).await,
    };
    if let Err(error) = outcome {
        eprintln!("node_agent: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn on_stand_in(config: Config, pods: u16) -> Result<()> {
    println!(
        "Using the in-process stand-in, with a 50 ms round trip. Pass --kubeconfig for a real server."
    );
    let server = StandIn::new();
    server.set_round_trip(Duration::from_millis(50));
    let writer = Writer::with_client(server.node_client(NODE), config)?;
    run(&writer, &Api::default_namespaced(server.client()), pods).await
}

async fn on_real_server(path: &PathBuf, config: Config, pods: u16) -> Result<()> {
    let cluster = kube::Config::from_custom_kubeconfig(
        Kubeconfig::read_from(path)?,
        &KubeConfigOptions::default(),
    )
    .await?;
    let client = kube::Client::try_from(cluster.clone())?;
    let namespaces = Api::<Namespace>::all(client.clone());
    let namespace = from_value(json!({"metadata": {"generateName": "podstatus-example-"}}))?;
    let namespace =
        namespaces.create(&Default::default(), &namespace).await?.metadata.name.ok_or("no name")?;
    println!("Using {}, in the new namespace {namespace}.", cluster.cluster_url);

    let api = Api::namespaced(client, &namespace);
    let outcome = run(&Writer::start(cluster, config)?, &api, pods).await;
    // Delete the pods with no grace period, since no agent is left to confirm a graceful deletion.
    api.delete_collection(&DeleteParams::default().grace_period(0), &Default::default()).await?;
    namespaces.delete(&namespace, &DeleteParams::default()).await?;
    outcome
}

async fn run(writer: &Writer, api: &Api<Pod>, count: u16) -> Result<()> {
    let create = async |number| {
        api.create(&Default::default(), &life::pod(number, NODE)?).await.map_err(Box::from)
    };
    let pods: Result<Vec<Pod>> =
        stream::iter(0..count).map(create).buffered(50).try_collect().await;
    let pods = pods?;
    let handles =
        writer.track_all(&pods).into_iter().collect::<std::result::Result<Vec<_>, _>>()?;
    println!("{count} pods, on the kubelet's budget of 50 requests a second.\n");

    let lives = pods
        .iter()
        .zip(&handles)
        .zip(0..)
        .map(|((pod, handle), number)| life::live(number, pod, handle, api));
    let to_the_end = async {
        let endings = future::try_join_all(lives).await?;
        let timeout = Duration::from_secs(30 + u64::from(count) / 10);
        match writer.flush(timeout).await.first() {
            Some(unconfirmed) => Err(unconfirmed.to_string().into()),
            None => Result::Ok(endings),
        }
    };
    let endings = tokio::select! {
        endings = to_the_end => endings?,
        never = show_progress(writer) => match never {},
    };
    summarise(&writer.stats());

    let stored = api.list(&Default::default()).await?.items;
    for (pod, ending) in pods.iter().zip(endings) {
        let found = stored.iter().find(|stored| stored.metadata.uid == pod.metadata.uid);
        if !ending.is_held_by(found) {
            return Err(format!(
                "{:?} should end as {ending:?}, but is {found:?}",
                pod.metadata.name
            )
            .into());
        }
    }
    println!("\nChecked: the server holds the final status of all {count} pods.");
    Ok(())
}

async fn show_progress(writer: &Writer) -> std::convert::Infallible {
    let began = Instant::now();
    println!("  time  published  requests  waiting: critical  high  normal");
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let stats = writer.stats();
        let waiting: Vec<_> = stats.waiting.iter().map(|(_, pods)| pods).collect();
        let (seconds, requests) = (began.elapsed().as_secs(), stats.requests.total());
        println!(
            "{seconds:>4} s {:>10} {requests:>9} {:>18} {:>5} {:>7}",
            stats.publishes, waiting[0], waiting[1], waiting[2]
        );
    }
}

fn summarise(stats: &Stats) {
    println!("\n{} updates published, {} requests sent.", stats.publishes, stats.requests.total());
    println!("\nFrom a pod's first unconfirmed change until it is stored:");
    println!("  level     writes      mean  half within  99% within");
    for (level, times) in stats.latency.iter().filter(|(_, times)| times.count() > 0) {
        let mean = times.sum().div_f64(times.count() as f64);
        let [half, most] = [0.5, 0.99].map(|quantile| times.quantile(quantile).unwrap_or_default());
        println!("  {:<8} {:>7} {mean:>9.0?} {half:>12?} {most:>11?}", level.name(), times.count());
    }
}
