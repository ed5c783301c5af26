//! Drives the writer from a stream of JSON or YAML on standard input. See `docs/replay.md`.

mod input;
mod ledger;
mod text;
#[path = "../options/write.rs"]
mod write;

use clap::Parser;
use ledger::Ledger;
use podstatus::{Budget, Config, EventKind, Writer, kube};
use std::{process::ExitCode, time::Duration};
use tracing_subscriber::{filter::Targets, prelude::*};

#[derive(Parser)]
#[command(
    about = "Writes the pod statuses on standard input to the cluster in KUBECONFIG",
    after_help = "Input is a stream of JSON values or YAML documents: a Pod, a list of Pods, {\"report\": POD}, {\"fail\": POD}, {\"finish\": POD}, {\"force\": POD} or {\"forget\": POD}."
)]
struct Options {
    /// The node that the pods are bound to.
    #[arg(long, value_name = "NAME")]
    node: String,
    /// Requests a second. `inf` lifts the budget.
    #[arg(long, value_name = "N", default_value_t = 50.0)]
    qps: f64,
    /// Requests that may go at once after a quiet time.
    #[arg(long, value_name = "N", default_value_t = 100)]
    burst: u32,
    /// How long to wait for confirmation after the input ends.
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = write::seconds)]
    timeout: Duration,
    #[command(flatten)]
    write: write::WriteOptions,
}

/// Unlike `eprintln!`, this does not panic when nobody reads the messages any more.
fn say(message: impl std::fmt::Display) {
    use std::io::Write;
    _ = writeln!(std::io::stderr(), "replay: {message}");
}

#[tokio::main]
async fn main() -> ExitCode {
    // kube would add a line for every failed request.
    let only_ours = Targets::new().with_target("podstatus", tracing::Level::WARN);
    tracing_subscriber::fmt().with_writer(std::io::stderr).finish().with(only_ours).init();
    match run(Options::parse()).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            say(error);
            ExitCode::FAILURE
        }
    }
}

/// Returns whether all the input was understood and confirmed.
async fn run(options: Options) -> Result<bool, Box<dyn std::error::Error>> {
    // The writer logs the other events itself.
    let report_gone = |event: podstatus::Event| {
        if event.kind == EventKind::Gone {
            say(event);
        }
    };
    let config = options
        .write
        .apply_to(Config::for_node(options.node))
        .budget(Budget::new(options.qps, options.burst));
    // Not `infer`, which would fall back on the cluster that this process happens to run in.
    let cluster = kube::Config::from_kubeconfig(&Default::default()).await?;
    let writer = Writer::start(cluster, config.on_event(report_gone))?;

    // This thread may block: the writer runs on the runtime's own threads.
    let (mut ledger, mut understood) = (Ledger::new(&writer), true);
    input::read(std::io::stdin().lock(), |command| match command {
        Ok(command) => ledger.carry_out(command),
        Err(problem) => {
            say(problem);
            understood = false;
        }
    });
    let failures = ledger.close(options.timeout).await;
    for failure in &failures {
        say(format_args!("not confirmed: {failure}"));
    }
    Ok(understood && failures.is_empty())
}
