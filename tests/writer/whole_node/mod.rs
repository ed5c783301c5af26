//! A node's Node, Lease and Events.

mod agent;
mod controllers;
mod events;
mod health;
mod kubelet;
mod lease;
mod neighbours;
mod node;
mod ownership;
mod permissions;
mod random_runs;
mod registering;
mod takeover;
mod troubles;
mod writes;

use crate::support::*;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Node};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, ListParams, Patch, PatchParams};
use podstatus::testing::Resource;
use podstatus::{NodeChange, NodeChanges, NodeHandle, Ticket, Writer};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::Instant;

const ZONE: &str = "topology.kubernetes.io/zone";
const ATTACH_DETACH: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

fn manifest(changes: Value) -> Node {
    let capacity = json!({"cpu": "4000m", "memory": "8192Mi", "pods": "110"});
    typed(merged(json!({"metadata": {}, "status": {"capacity": capacity}}), changes))
}

/// The changes to a manifest that say that a cloud controller will set the Node up.
fn in_a_cloud() -> Value {
    let key = "node.cloudprovider.kubernetes.io/uninitialized";
    json!({"spec": {"taints": [{"key": key, "value": "true", "effect": "NoSchedule"}]}})
}

fn addresses(internal_ips: &[&str]) -> Value {
    internal_ips.iter().map(|ip| json!({"type": "InternalIP", "address": ip})).collect()
}

fn types_of_conditions(status: &Value) -> Vec<String> {
    let conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.map(|condition| typed(condition["type"].clone())).collect()
}

/// Has the agent apply a JSON merge patch to its status.
fn edit(me: &NodeHandle, changes: Value) -> Ticket {
    me.update(|status| *status = typed(merged(untyped(status), changes.clone()))).unwrap()
}

fn as_another_client() -> PatchParams {
    PatchParams::apply("other")
}

async fn next_trouble_or_deletion(changes: &mut NodeChanges) -> Option<NodeChange> {
    loop {
        match changes.next().await {
            Some(NodeChange::Changed(_)) => {}
            other => return other,
        }
    }
}

/// Matches the requests about `resource`, watches included.
fn about(resource: Resource) -> impl Fn(&Sent) -> bool + Copy {
    move |sent| sent.resource == Some(resource)
}

impl World {
    fn nodes(&self) -> Api<Node> {
        Api::all(self.admin.clone())
    }

    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.admin.clone(), "kube-node-lease")
    }

    /// A writer whose Node and Lease are stored, with the log cleared.
    async fn registered(&self, changes: Value) -> (Writer, NodeHandle) {
        self.register_on(self.writer(), changes).await
    }

    async fn register_on(&self, writer: Writer, changes: Value) -> (Writer, NodeHandle) {
        let me = writer.register(manifest(changes)).unwrap();
        me.stored().await.unwrap();
        until(async || writer.stats().leases.renewed > 0).await;
        self.proxy.clear_log();
        (writer, me)
    }

    /// Null if there is none.
    async fn stored_node(&self) -> Value {
        untyped(&self.nodes().get_opt(&self.node).await.unwrap())
    }

    /// Null if there is none.
    async fn stored_lease(&self) -> Value {
        untyped(&self.leases().get_opt(&self.node).await.unwrap())
    }

    async fn node_status(&self) -> Value {
        self.stored_node().await["status"].take()
    }

    /// Another client creates the Node.
    async fn create_node(&self, node: Value) {
        let node = typed(merged(node, json!({"metadata": {"name": self.node}})));
        self.nodes().create(&Default::default(), &node).await.unwrap();
    }

    async fn create_ownerless_lease(&self) {
        let lease = typed(json!({"metadata": {"name": self.node}}));
        self.leases().create(&Default::default(), &lease).await.unwrap();
    }

    /// Another client's write.
    async fn replace_addresses(&self, addresses: &Value) {
        let patch = Patch::Merge(json!({"status": {"addresses": addresses}}));
        self.nodes().patch_status(&self.node, &as_another_client(), &patch).await.unwrap();
    }

    async fn readiness(&self) -> Value {
        condition_of(&self.stored_node().await["status"], "Ready")["status"].clone()
    }

    /// Another client's write.
    async fn edit_node(&self, changes: Value) {
        let patch = Patch::Strategic(changes);
        self.nodes().patch(&self.node, &as_another_client(), &patch).await.unwrap();
    }

    /// Another client's write.
    async fn edit_node_status(&self, status: Value) {
        let patch = Patch::Strategic(json!({"status": status}));
        self.nodes().patch_status(&self.node, &as_another_client(), &patch).await.unwrap();
    }

    /// Sets Ready and the pressure conditions to Unknown, as the node controller does to a silent node.
    async fn mark_unknown(&self) {
        let unknown = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"].map(|type_| {
            json!({"type": type_, "status": "Unknown", "reason": "NodeStatusUnknown", "message": "Silent"})
        });
        self.edit_node_status(json!({"conditions": unknown})).await;
    }

    /// Finds an object's Events by the selector that `kubectl describe` uses.
    async fn events_about(&self, kind: &str, name: &str, uid: &str) -> Vec<Value> {
        let namespace = if kind == "Node" { "" } else { &self.namespace };
        let fields = format!(
            "involvedObject.kind={kind},involvedObject.namespace={namespace},involvedObject.name={name},involvedObject.uid={uid}"
        );
        let all = Api::<Event>::all(self.admin.clone());
        all.list(&ListParams::default().fields(&fields))
            .await
            .unwrap()
            .iter()
            .map(untyped)
            .collect()
    }

    fn sent(&self, resource: Resource) -> Vec<Sent> {
        self.proxy.log().into_iter().filter(about(resource)).collect()
    }

    /// The verbs of the logged requests about `resource`, without lists and watches.
    fn verbs_sent(&self, resource: Resource) -> Vec<Kind> {
        let verbs = self.sent(resource).into_iter().map(|sent| sent.verb);
        verbs.filter(|verb| ![Kind::List, Kind::Watch].contains(verb)).collect()
    }

    /// Gives `fault` to each request that `chosen` picks.
    fn inject_fault(&self, chosen: impl Fn(&Sent) -> bool + Send + 'static, fault: fn() -> Fault) {
        self.proxy.set(move |sent| if chosen(sent) { fault() } else { Fault::None });
    }

    /// Gives `fault` only to the first request that `chosen` picks.
    fn inject_fault_once(&self, chosen: impl Fn(&Sent) -> bool + Send + 'static, fault: Fault) {
        let mut fault = Some(fault);
        self.proxy.set(move |sent| fault.take_if(|_| chosen(sent)).unwrap_or(Fault::None));
    }

    /// The longest that the stored Lease goes unrenewed during `time`. Polling can come out one poll
    /// too low, so this also compares the `renewTime` of each renewal with that of the last.
    async fn longest_lease_gap(&self, time: Duration) -> Duration {
        let (began, mut last) = (Instant::now(), self.stored_lease().await);
        let (mut renewed, mut longest) = (began, Duration::ZERO);
        while began.elapsed() < time {
            tokio::time::sleep(millis(100)).await;
            longest = longest.max(renewed.elapsed());
            let lease = self.stored_lease().await;
            if !lease.is_null() && lease["spec"] != last["spec"] {
                let at = |lease: &Value| typed::<Timestamp>(lease["spec"]["renewTime"].clone());
                longest = longest.max(at(&lease).duration_since(at(&last)).unsigned_abs());
                (last, renewed) = (lease, Instant::now());
            }
        }
        longest
    }
}

async fn time_until(holds: impl AsyncFnMut() -> bool) -> Duration {
    let began = Instant::now();
    until(holds).await;
    began.elapsed()
}
