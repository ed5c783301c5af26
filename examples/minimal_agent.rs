//! A whole node agent, on a runtime that only pretends: `minimal_agent NODE`.
//!
//! It reports every pod bound to that node as running, so use a node that has no real agent.

use futures_util::StreamExt;
use podstatus::k8s_openapi::api::core::v1::{Pod, PodStatus};
use podstatus::kube::runtime::{WatchStreamExt, watcher};
use podstatus::{Config, Error, Writer, kube, status};
use serde_json::json;
use std::time::Duration;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let node = std::env::args().nth(1).ok_or("usage: minimal_agent NODE")?;
    let cluster = kube::Config::infer().await?;
    let config = Config::for_feeds().on_event(|event| println!("{event}"));
    let writer = Writer::start(cluster.clone(), config)?;

    let on_node = watcher::Config::default().fields(&format!("spec.nodeName={node}"));
    let events = watcher(kube::Api::<Pod>::all(cluster.try_into()?), on_node).default_backoff();
    let (mut events, mut feed) = (Box::pin(events.take_until(terminated()?)), writer.feed());
    while let Some(event) = events.next().await {
        let Ok(event) = event.inspect_err(|error| eprintln!("{error}")) else { continue };
        feed.observe(&event);
        if let watcher::Event::Apply(pod) | watcher::Event::InitApply(pod) = &event {
            sync(&writer, pod).unwrap_or_else(|error| eprintln!("{error}"));
        }
    }
    writer.shutdown(Duration::from_secs(5)).await.iter().for_each(|left| eprintln!("{left}"));
    Ok(())
}

fn sync(writer: &Writer, pod: &Pod) -> Result<(), Error> {
    let handle = writer.track(pod)?;
    if pod.metadata.deletion_timestamp.is_some() {
        handle.finish();
    } else if handle.status().container_statuses.is_none() {
        handle.publish(status::derive(pod, start_containers(pod)))?;
    }
    // The pretend readiness probes pass a second later.
    tokio::spawn(async move {
        tokio::time::sleep(Duration::from_secs(1)).await;
        for container in handle.status().container_statuses.into_iter().flatten() {
            handle.set_container_ready(&container.container_id.unwrap_or_default(), true);
        }
    });
    Ok(())
}

fn start_containers(pod: &Pod) -> PodStatus {
    let started = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        let (name, id) = (&container.name, format!("pretend://{}", container.name));
        json!({"name": name, "containerID": id, "image": container.image, "state": {"running": {}}})
    });
    serde_json::from_value(json!({"containerStatuses": Vec::from_iter(started)}))
        .unwrap_or_default()
}

#[cfg(unix)]
fn terminated() -> std::io::Result<impl Future> {
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    Ok(async move { signal.recv().await })
}

#[cfg(not(unix))]
fn terminated() -> std::io::Result<impl Future> {
    Ok(tokio::signal::ctrl_c())
}
