//! Many nodes in one process, on runtimes that only pretend.
//!
//! `fleet --nodes N --pods M` needs no cluster. `fleet --kubeconfigs DIR` registers and serves real
//! nodes, which must have no other agent, until SIGTERM. The scheduler will place pods on them.

mod agent;
mod cluster;
mod report;
mod simulation;
#[path = "../options/write.rs"]
mod write;

use clap::Parser;
use podstatus::{Budget, Config, Writer};
use std::{error::Error, path::PathBuf, process::ExitCode};
use tracing::Level;
use tracing_subscriber::fmt::writer::MakeWriterExt;

type Failure = Box<dyn Error + Send + Sync>;

/// Serves many nodes from one writer, each with its own credentials.
#[derive(Parser)]
struct Options {
    /// How many nodes to simulate
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// How many pods to take through their lives, on all those nodes together
    #[arg(long, default_value_t = 10_000)]
    pods: u32,
    /// Serve each NAME.kubeconfig in this folder as the node NAME, on its real server
    #[arg(long, value_name = "DIR", conflicts_with_all = ["nodes", "pods"])]
    kubeconfigs: Option<PathBuf>,
    /// Requests a second for the pods of all nodes. Nodes and Events each get as many again [default: 500, or no limit in a simulation]
    #[arg(long, value_name = "N")]
    qps: Option<f64>,
    /// Requests at once after a quiet time [default: twice the rate]
    #[arg(long, value_name = "N")]
    burst: Option<u32>,
    #[command(flatten)]
    write: write::WriteOptions,
}

impl Options {
    fn budget(&self) -> Budget {
        let rate =
            self.qps.unwrap_or(if self.kubeconfigs.is_some() { 500.0 } else { f64::INFINITY });
        Budget::new(rate, self.burst.unwrap_or((2.0 * rate).ceil() as u32))
    }
}

fn main() -> std::io::Result<ExitCode> {
    let options = Options::parse();
    // kube logs an error of its own for every failed request.
    let is_ours = |line: &tracing::Metadata<'_>| line.target().starts_with("podstatus");
    let log = tracing_subscriber::fmt()
        .with_max_level(Level::WARN)
        .with_writer(std::io::stderr.with_filter(is_ours));
    log.init();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(run(options));
    // An exec plugin that hangs must not keep the process alive.
    runtime.shutdown_background();
    Ok(match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("fleet: {error}");
            ExitCode::FAILURE
        }
    })
}

async fn run(options: Options) -> Result<(), Failure> {
    let config = Config::for_nodes().budget(options.budget()).max_in_flight(256);
    let writer = Writer::for_nodes(options.write.apply_to(config))?;
    match &options.kubeconfigs {
        Some(folder) => cluster::serve(&writer, folder).await,
        None => simulation::run(&writer, options.nodes, options.pods).await,
    }
}
