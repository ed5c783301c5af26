//! A whole node agent, on a runtime that only pretends: `minimal_agent NODE`.
//!
//! Use a node that has no real agent. A pod runs until it is deleted, or is given the annotation
//! `pretend/exit: "CODE"`. With `pretend/evict` too, that exit is an eviction.

use futures_util::StreamExt;
use podstatus::k8s_openapi::api::core::v1::Pod;
use podstatus::kube::{self, ResourceExt};
use podstatus::{Config, PodEvent, Writer, status::Report};
use serde_json::json;
use std::{error::Error, pin::pin, time::Duration};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let node = std::env::args().nth(1).ok_or("usage: minimal_agent NODE")?;
    let config = Config::for_node(node).on_event(|event| println!("{event}"));
    let writer = Writer::start(kube::Config::infer().await?, config)?;
    let mut events = pin!(writer.pod_events()?.take_until(terminated()?));
    while let Some(event) = events.next().await {
        match event {
            PodEvent::Changed(pod) => sync(&writer, &pod).unwrap_or_else(|why| eprintln!("{why}")),
            PodEvent::Trouble(obstacle) => eprintln!("{obstacle}"),
            _ => {} // A real agent stops the containers of a pod that is `Gone`.
        }
    }
    writer.shutdown(Duration::from_secs(5)).await.iter().for_each(|left| eprintln!("{left}"));
    Ok(())
}

fn sync(writer: &Writer, pod: &Pod) -> Result<(), Box<dyn Error>> {
    let handle = writer.track(pod)?;
    if pod.annotations().contains_key("pretend/evict") {
        handle.evict("Evicted", "The node pretends to be low on memory")?;
    }
    let asked = pod.annotations().get("pretend/exit").and_then(|code| code.parse().ok());
    let exit = asked.or(pod.metadata.deletion_timestamp.as_ref().map(|_| 0));
    let state = exit.map_or(json!({"running": {}}), |it| json!({"terminated": {"exitCode": it}}));
    for container in pod.spec.iter().flat_map(|spec| &spec.containers) {
        let (name, image) = (&container.name, &container.image);
        let id = format!("pretend://{name}");
        let seen = json!({"name": name, "image": image, "containerID": id, "state": state});
        handle.report(Report::new([serde_json::from_value(seen)?]).pod_ips(["192.0.2.1"]))?;
        handle.set_container_ready(&id, true); // Every probe passes.
    }
    if exit.is_some() {
        handle.finish();
    }
    Ok(())
}

fn terminated() -> std::io::Result<impl Future> {
    #[cfg(unix)]
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut signal = tokio::signal::windows::ctrl_c()?;
    Ok(async move { signal.recv().await })
}
