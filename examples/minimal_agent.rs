//! A whole node that only pretends to run its pods, with a loop of its own: `minimal_agent NODE`.
//!
//! It shows the writer without the supervisor, as for a simulated node. To run real containers,
//! start from `process_agent`.
//!
//! The scheduler will place pods on this node, so use a test cluster. A pod runs until it is
//! deleted, or is given the annotation `pretend/exit: "CODE"`, which ends the pod whatever its
//! restart policy. If the pod also has the annotation `pretend/evict`, that exit is an eviction.

use podstatus::k8s_openapi::api::core::v1::{Container, Pod};
use podstatus::kube::{self, ResourceExt};
use podstatus::status::{Action, Report, action_for};
use podstatus::supervisor::{Exit, container_status};
use podstatus::{Config, EventType, NodeChange, PodEvent, PodHandle, Writer};
use serde_json::{from_value, json};
use std::error::Error;
use std::pin::pin;
use std::time::{Duration, SystemTime};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let name = std::env::args().nth(1).ok_or("usage: minimal_agent NODE")?;
    let mut stop_signal = pin!(stop_signal()?);
    let config = Config::for_node(&name).on_event(|event| println!("{event}"));
    let writer = Writer::start(kube::Config::infer().await?, config)?;
    let mut pods = writer.pod_events()?;
    let me = writer.register(from_value(json!({
        "metadata": {"labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "status": {"capacity": {"cpu": "8", "memory": "32Gi", "pods": "110"}},
    }))?)?;
    let mut changes = me.changes();
    loop {
        tokio::select! {
            Some(event) = pods.next() => match event {
                PodEvent::Changed(pod) => {
                    if let Err(why) = sync(&writer, &pod) {
                        eprintln!("{why}");
                    }
                }
                PodEvent::Trouble(obstacle) => eprintln!("{obstacle}"),
                _ => {} // Nothing really runs, so a pod that is `Gone` leaves nothing to stop.
            },
            Some(change) = changes.next() => match change {
                NodeChange::Trouble(obstacle) => eprintln!("{obstacle}"),
                NodeChange::Deleted => return Err("the Node was deleted".into()),
                _ => {}
            },
            _ = &mut stop_signal => break,
        }
    }
    for unconfirmed in writer.shutdown(Duration::from_secs(5)).await {
        eprintln!("{unconfirmed}");
    }
    Ok(())
}

fn sync(writer: &Writer, pod: &Pod) -> Result<(), podstatus::Error> {
    let action = action_for(pod);
    let Some(spec) = pod.spec.as_ref().filter(|_| action != Action::Ignore) else { return Ok(()) };
    let handle = writer.track(pod)?;
    if pod.annotations().contains_key("pretend/evict") {
        handle.evict("Evicted", "The node pretends to be low on memory")?;
    }
    let init = spec.init_containers.as_deref().unwrap_or_default();
    if action == Action::Run {
        for container in init {
            start(&handle, container)?;
            // An init container is done at once, unless it is a sidecar.
            if container.restart_policy.as_deref() != Some("Always") {
                stop(&handle, container, 0)?;
            }
        }
        for container in &spec.containers {
            start(&handle, container)?;
        }
    }
    let asked_exit_code = pod.annotations().get("pretend/exit").and_then(|code| code.parse().ok());
    if action == Action::Stop || asked_exit_code.is_some() {
        for container in spec.containers.iter().chain(init) {
            stop(&handle, container, asked_exit_code.unwrap_or(0))?;
        }
        handle.finish();
    }
    Ok(())
}

/// Shows the container as running, unless it has exited. The stored status is all the state that
/// this agent has, so a restart of the agent changes nothing.
fn start(handle: &PodHandle, container: &Container) -> Result<(), podstatus::Error> {
    let mut status = container_status::current(&handle.status(), container);
    let id = format!("pretend://{}", container.name);
    if !container_status::is_running(&status) {
        if container_status::last_exit(&status).is_some() {
            return Ok(());
        }
        status = container_status::running(&status, &id, SystemTime::now());
        let message = format!("Started container {}", container.name);
        handle.container_event(&container.name, EventType::Normal, "Started", &message);
    }
    handle.report(Report::new([status]).pod_ips(["192.0.2.1"]))?;
    // Every probe passes.
    handle.set_container_started(&id, true);
    handle.set_container_ready(&id, true);
    Ok(())
}

fn stop(handle: &PodHandle, container: &Container, code: i32) -> Result<(), podstatus::Error> {
    let status = container_status::current(&handle.status(), container);
    if container_status::is_running(&status) {
        let status = container_status::terminated(&status, &Exit::code(code), SystemTime::now());
        handle.report([status])?;
    }
    Ok(())
}

/// Resolves when the agent is asked to exit.
fn stop_signal() -> std::io::Result<impl Future> {
    #[cfg(unix)]
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut signal = tokio::signal::windows::ctrl_c()?;
    Ok(async move { signal.recv().await })
}
