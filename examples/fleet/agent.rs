//! One node's agent. A pod runs and is ready at once, until it is deleted or is given the
//! annotation `pretend/exit: "CODE"`.

use crate::Failure;
use podstatus::k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use podstatus::kube::ResourceExt;
use podstatus::status::{Action, Report, action_for};
use podstatus::supervisor::{Exit, container_status};
use podstatus::{Error, EventType, Node, PodEvent, PodEvents, PodHandle, Transport, Writer};
use serde_json::{from_value, json};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::Ipv4Addr;
use std::time::SystemTime;

pub(crate) const EXIT_ANNOTATION: &str = "pretend/exit";

/// Adds and registers the node, and runs its pods until the writer stops.
pub(crate) fn start(writer: &Writer, name: &str, transport: Transport) -> Result<(), Failure> {
    let node = writer.add_node(name, transport)?;
    tokio::spawn(run_pods(node.clone(), node.pod_events()?));
    let capacity = json!({"cpu": "32", "memory": "128Gi", "pods": "250"});
    // The writer's log tells of any trouble with the Node or its Lease.
    node.register(from_value(json!({
        "metadata": {"labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "status": {"capacity": capacity, "allocatable": capacity},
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
    let exit_code = match pod.annotations().get(EXIT_ANNOTATION).map(|code| code.parse()) {
        Some(Ok(code)) => Some(code),
        _ if action == Action::Stop => Some(0),
        _ => None,
    };
    let mut statuses = Vec::new();
    for container in spec.init_containers.iter().flatten() {
        // An init container is done at once, unless it is a sidecar.
        let is_sidecar = container.restart_policy.as_deref() == Some("Always");
        let exit_code = if is_sidecar { exit_code } else { Some(0) };
        statuses.extend(next_status(&handle, container, action, exit_code));
    }
    for container in &spec.containers {
        statuses.extend(next_status(&handle, container, action, exit_code));
    }
    if !statuses.is_empty() {
        handle.report(Report::new(statuses).pod_ips([address_of(pod).to_string()]))?;
    }
    if exit_code.is_some() {
        handle.finish();
    }
    Ok(())
}

/// Pretends to start the container, and to end it if there is an `exit_code`. Returns `None` if the
/// container has exited already, or is not to be started.
///
/// The stored status is all the state that this agent has, so a restart of the agent changes
/// nothing.
fn next_status(
    handle: &PodHandle,
    container: &Container,
    action: Action,
    exit_code: Option<i32>,
) -> Option<ContainerStatus> {
    let name = &container.name;
    let mut status = container_status::current(&handle.status(), container);
    if !container_status::is_running(&status) {
        if action == Action::Stop || container_status::last_exit(&status).is_some() {
            return None;
        }
        status =
            container_status::running(&status, &format!("pretend://{name}"), SystemTime::now());
        handle.container_event(
            name,
            EventType::Normal,
            "Started",
            &format!("Started container {name}"),
        );
    }
    if let Some(code) = exit_code {
        return Some(container_status::terminated(&status, &Exit::code(code), SystemTime::now()));
    }
    // Every probe passes.
    Some(ContainerStatus { started: Some(true), ready: true, ..status })
}

/// A made-up address in 198.18.0.0/15, which is set aside for benchmarks.
fn address_of(pod: &Pod) -> Ipv4Addr {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(pod.uid());
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + hash as u32 % (1 << 17))
}
