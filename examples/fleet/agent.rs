//! One node's agent. A pod runs and is ready at once, until it is deleted or is given the
//! annotation `pretend/exit: "CODE"`.

use crate::{Failure, lease};
use podstatus::k8s_openapi::api::core::v1::{Container, ContainerState, ContainerStatus, Pod};
use podstatus::k8s_openapi::api::core::v1::{ContainerStateRunning, ContainerStateTerminated};
use podstatus::kube::ResourceExt;
use podstatus::status::Report;
use podstatus::{Error, Node, PodEvent, PodEvents, Transport, Writer};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::{net::Ipv4Addr, time::Duration};

pub(crate) const EXIT_ANNOTATION: &str = "pretend/exit";

/// Adds the node, and runs its pods and its heartbeat until the writer stops.
pub(crate) fn start(
    writer: &Writer,
    name: &str,
    transport: Transport,
    lease_interval: Duration,
) -> Result<(), Failure> {
    let node = writer.add_node(name, transport.clone())?;
    tokio::spawn(run_pods(node.clone(), node.pod_events()?));
    tokio::spawn(lease::keep(node, transport.kube_client(), lease_interval));
    Ok(())
}

async fn run_pods(node: Node, mut events: PodEvents) {
    let mut last_trouble = None;
    while let Some(event) = events.next().await {
        match event {
            PodEvent::Changed(pod) => match sync(&node, &pod) {
                Ok(()) | Err(Error::Gone | Error::ShutDown) => {}
                Err(error) => eprintln!("node {}: pod {}: {error}", node.name(), pod.name_any()),
            },
            PodEvent::Trouble(obstacle) if last_trouble.as_ref() != Some(&obstacle) => {
                eprintln!("node {}: {obstacle}", node.name());
                last_trouble = Some(obstacle);
            }
            PodEvent::Listed => last_trouble = None,
            _ => {}
        }
    }
}

fn sync(node: &Node, pod: &Pod) -> Result<(), Error> {
    let handle = node.track(pod)?;
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    if matches!(phase, Some("Succeeded" | "Failed")) {
        // It ended, perhaps under an earlier process. This completes its deletion, when that comes.
        handle.finish();
        return Ok(());
    }
    let asked = pod.annotations().get(EXIT_ANNOTATION).and_then(|code| code.parse().ok());
    let exit = asked.or(pod.metadata.deletion_timestamp.as_ref().map(|_| 0));
    let Some(spec) = &pod.spec else { return Ok(()) };
    let init = spec.init_containers.iter().flatten().map(|container| {
        let is_sidecar = container.restart_policy.as_deref() == Some("Always");
        status_of(pod, container, if is_sidecar { exit } else { Some(0) })
    });
    let regular = spec.containers.iter().map(|container| status_of(pod, container, exit));
    handle.report(Report::new(init.chain(regular)).pod_ips([address_of(pod).to_string()]))?;
    if exit.is_some() {
        handle.finish();
    }
    Ok(())
}

/// Its times are the pod's own, so that saying it again is no change, even after a restart.
fn status_of(pod: &Pod, container: &Container, exit: Option<i32>) -> ContainerStatus {
    let started_at = pod.creation_timestamp();
    let running = exit.is_none().then(|| ContainerStateRunning { started_at: started_at.clone() });
    let terminated = exit.map(|exit_code| ContainerStateTerminated {
        exit_code,
        started_at,
        ..Default::default()
    });
    ContainerStatus {
        name: container.name.clone(),
        image: container.image.clone().unwrap_or_default(),
        container_id: Some(format!("pretend://{}", container.name)),
        ready: exit.is_none(),
        started: Some(exit.is_none()),
        state: Some(ContainerState { running, terminated, waiting: None }),
        ..ContainerStatus::default()
    }
}

/// In 198.18.0.0/15, which is set aside for benchmarks.
fn address_of(pod: &Pod) -> Ipv4Addr {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(pod.uid());
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + hash as u32 % (1 << 17))
}
