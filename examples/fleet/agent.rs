//! One node's agent. A pod runs and is ready at once, until it is deleted or is given the
//! annotation `pretend/exit: "CODE"`.

use crate::Failure;
use podstatus::k8s_openapi::api::core::v1::{Container, ContainerState, ContainerStatus, Pod};
use podstatus::k8s_openapi::api::core::v1::{ContainerStateRunning, ContainerStateTerminated};
use podstatus::kube::ResourceExt;
use podstatus::status::{Action, Report, action_for};
use podstatus::{Error, EventType, Node, PodEvent, PodEvents, Transport, Writer};
use serde_json::{from_value, json};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::Ipv4Addr;

pub(crate) const EXIT_ANNOTATION: &str = "pretend/exit";

/// Adds and registers the node, and runs its pods until the writer stops.
pub(crate) fn start(writer: &Writer, name: &str, transport: Transport) -> Result<(), Failure> {
    let node = writer.add_node(name, transport)?;
    tokio::spawn(run_pods(node.clone(), node.pod_events()?));
    let room = json!({"cpu": "32", "memory": "128Gi", "pods": "250"});
    // The writer's log tells of any trouble with the Node or its Lease.
    node.register(from_value(json!({
        "metadata": {"labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "status": {"capacity": room, "allocatable": room},
    }))?)?;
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
    let action = action_for(pod);
    let Some(spec) = pod.spec.as_ref().filter(|_| action != Action::Ignore) else { return Ok(()) };
    let handle = node.track(pod)?;
    let asked = pod.annotations().get(EXIT_ANNOTATION).and_then(|code| code.parse().ok());
    let exit = asked.or((action == Action::Stop).then_some(0));
    // The writer's status stands in for the runtime's memory, which outlives this process.
    let status = handle.status();
    let known =
        || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let init = spec.init_containers.iter().flatten().map(|container| {
        let is_sidecar = container.restart_policy.as_deref() == Some("Always");
        (container, if is_sidecar { exit } else { Some(0) })
    });
    let mut seen = Vec::new();
    for (container, exit) in init.chain(spec.containers.iter().map(|container| (container, exit))) {
        let name = &container.name;
        match known().find(|found| found.name == *name).and_then(|found| found.state.as_ref()) {
            Some(ContainerState { terminated: Some(_), .. }) => continue,
            Some(ContainerState { running: Some(_), .. }) => {}
            _ if action == Action::Stop => continue,
            _ => handle.event(EventType::Normal, "Started", &format!("Started container {name}")),
        }
        seen.push(status_of(pod, container, exit));
    }
    if !seen.is_empty() {
        handle.report(Report::new(seen).pod_ips([address_of(pod).to_string()]))?;
    }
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
