//! A whole node, on a runtime that only pretends: `minimal_agent NODE`.
//!
//! The scheduler will place pods on it, so use a test cluster. A pod runs until it is deleted, or is
//! given the annotation `pretend/exit: "CODE"`. With `pretend/evict` too, that exit is an eviction.

use futures_util::StreamExt;
use podstatus::k8s_openapi::api::core::v1::{ContainerState, Pod, PodStatus};
use podstatus::kube::{self, ResourceExt};
use podstatus::status::{Action, Report, action_for};
use podstatus::{Config, EventType, NodeChange, PodEvent, Writer};
use serde_json::{from_value, json};
use std::{error::Error, pin::pin, time::Duration};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let name = std::env::args().nth(1).ok_or("usage: minimal_agent NODE")?;
    let config = Config::for_node(&name).on_event(|event| println!("{event}"));
    let writer = Writer::start(kube::Config::infer().await?, config)?;
    let mut pods = pin!(writer.pod_events()?.take_until(terminated()?));
    let me = writer.register(from_value(json!({
        "metadata": {"labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "status": {"capacity": {"cpu": "8", "memory": "32Gi", "pods": "110"}},
    }))?)?;
    let mut changes = me.changes();
    loop {
        tokio::select! {
            event = pods.next() => match event {
                Some(PodEvent::Changed(pod)) => _ = sync(&writer, &pod).inspect_err(|why| eprintln!("{why}")),
                Some(PodEvent::Trouble(obstacle)) => eprintln!("{obstacle}"),
                Some(_) => {} // A real agent stops the containers of a pod that is `Gone`.
                None => break,
            },
            Some(change) = changes.next() => match change {
                NodeChange::Trouble(obstacle) => eprintln!("{obstacle}"),
                NodeChange::Deleted => return Err("the Node was deleted".into()),
                _ => {}
            },
        }
    }
    writer.shutdown(Duration::from_secs(5)).await.iter().for_each(|left| eprintln!("{left}"));
    Ok(())
}

fn sync(writer: &Writer, pod: &Pod) -> Result<(), Box<dyn Error>> {
    let action = action_for(pod);
    let Some(spec) = pod.spec.as_ref().filter(|_| action != Action::Ignore) else { return Ok(()) };
    let handle = writer.track(pod)?;
    if pod.annotations().contains_key("pretend/evict") {
        handle.evict("Evicted", "The node pretends to be low on memory")?;
    }
    let asked = pod.annotations().get("pretend/exit").and_then(|code| code.parse().ok());
    let exit = asked.or((action == Action::Stop).then_some(0));
    // An init container is done at once, unless it is a sidecar.
    let init = spec.init_containers.iter().flatten();
    let init = init.map(|it| (it, it.restart_policy.as_deref() != Some("Always")));
    for (container, is_brief) in init.chain(spec.containers.iter().map(|it| (it, false))) {
        let (name, image) = (&container.name, &container.image);
        // A real agent asks its runtime.
        let state = state_of(handle.status(), name).unwrap_or_default();
        if state.terminated.is_some() || (state.running.is_none() && action == Action::Stop) {
            continue;
        } else if state.running.is_none() {
            handle.event(EventType::Normal, "Started", &format!("Started container {name}"));
        }
        let state = match if is_brief { Some(0) } else { exit } {
            Some(code) => json!({"terminated": {"exitCode": code}}),
            None => json!({"running": {}}),
        };
        let id = format!("pretend://{name}");
        let seen = json!({"name": name, "image": image, "containerID": id, "state": state});
        handle.report(Report::new([from_value(seen)?]).pod_ips(["192.0.2.1"]))?;
        handle.set_container_started(&id, true); // Every probe passes.
        handle.set_container_ready(&id, true);
    }
    if exit.is_some() {
        handle.finish();
    }
    Ok(())
}

fn state_of(status: PodStatus, container: &str) -> Option<ContainerState> {
    let all = [status.init_container_statuses, status.container_statuses];
    all.into_iter().flatten().flatten().find(|found| found.name == container)?.state
}

fn terminated() -> std::io::Result<impl Future> {
    #[cfg(unix)]
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut signal = tokio::signal::windows::ctrl_c()?;
    Ok(async move { signal.recv().await })
}
