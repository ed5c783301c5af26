//! A whole node agent whose containers are processes: `process_agent NODE STATE_DIR NAMESPACE`.
//!
//! It runs each container's `command` and `args` as they are written, as the agent's own user.
//! There are no images, no volumes and NO ISOLATION: whoever may create a pod in NAMESPACE can run
//! anything on this machine. So the agent rejects the pods of every other namespace, and gives its
//! Node the taint `process-agent:NoSchedule`, which a pod must tolerate to be scheduled there. The
//! agent needs Unix.
//!
//! SIGTERM ends only the agent, and the agent's next process picks up the containers. Ctrl-C shuts
//! the node down, which stops the containers.

mod runtime;
mod shim;

use podstatus::supervisor::Supervisor;
use podstatus::{Config, NodeChange, NodeHandle, Writer, kube};
use runtime::Processes;
use serde_json::{from_value, json};
use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let result = match &arguments[..] {
        [flag, folder, program, arguments @ ..] if flag == shim::FLAG => {
            let result = shim::run(folder.as_ref(), program, arguments);
            result.map_err(|error| format!("cannot run {program:?}: {error}").into())
        }
        [node, state_dir, namespace] => agent(node, state_dir.as_ref(), namespace),
        _ => Err("usage: process_agent NODE STATE_DIR NAMESPACE".into()),
    };
    if let Err(why) = result {
        eprintln!("process_agent: {why}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

#[tokio::main]
async fn agent(node: &str, state_dir: &Path, namespace: &str) -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let runtime = Processes::open(&state_dir.join(format!("{node}.pods")), namespace)?;

    let writer = Writer::start(kube::Config::infer().await?, Config::for_node(node))?;
    let supervisor = Supervisor::new(&writer, runtime);
    let control = supervisor.control();
    let cpus = std::thread::available_parallelism()?.to_string();
    let me = writer.register(from_value(json!({
        "spec": {"taints": [{"key": "process-agent", "effect": "NoSchedule"}]},
        // Only the scheduler uses this capacity. Nothing limits what a process uses.
        "status": {"capacity": {"cpu": cpus, "memory": "4Gi", "pods": "110"}},
    }))?)?;

    let shut_down_node = async {
        interrupt.recv().await;
        _ = me.set_ready(false, "NodeShutdown", "The node is shutting down");
        control.shut_down_node(Duration::from_secs(20), Duration::from_secs(10)).await;
    };
    tokio::select! {
        result = supervisor.run() => result?,
        _ = terminate.recv() => {}
        () = shut_down_node => {}
        () = deletion_of(&me) => return Err("the Node was deleted".into()),
    }
    for unconfirmed in writer.shutdown(Duration::from_secs(5)).await {
        eprintln!("{unconfirmed}");
    }
    Ok(())
}

async fn deletion_of(node: &NodeHandle) {
    let mut changes = node.changes();
    while let Some(change) = changes.next().await {
        if change == NodeChange::Deleted {
            return;
        }
    }
}
