//! A node's heartbeat, within the writer's budget.

use podstatus::k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use podstatus::k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use podstatus::k8s_openapi::jiff::Timestamp;
use podstatus::kube::api::{Api, ObjectMeta, Patch, PatchParams};
use podstatus::{Level, Node, kube};
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// The kubelet's figures.
const USUAL_INTERVAL: Duration = Duration::from_secs(10);
const INTERVALS_A_LEASE_LASTS: u32 = 4;

/// Longer than usual if the heartbeats would otherwise take over half of the budget.
pub(crate) fn interval(nodes: usize, requests_a_second: f64) -> Duration {
    USUAL_INTERVAL.max(Duration::from_secs_f64(2.0 * nodes as f64 / requests_a_second))
}

/// Creates the node's Lease and renews it, until the node is shut down.
pub(crate) async fn keep(node: Node, client: kube::Client, interval: Duration) {
    let leases = Api::<Lease>::namespaced(client, "kube-node-lease");
    let mut is_failing = false;
    while node.permit(Level::Critical).await.is_ok() {
        let failure = match timeout(USUAL_INTERVAL, renew(&leases, node.name(), interval)).await {
            Ok(renewed) => renewed.err().map(|error| error.to_string()),
            Err(_) => Some("no answer".to_owned()),
        };
        if let Some(failure) = failure.as_ref().filter(|_| !is_failing) {
            eprintln!("node {}: cannot renew its Lease: {failure}", node.name());
        }
        is_failing = failure.is_some();
        // Nodes that start together drift apart.
        sleep(interval.mul_f64(0.8 + 0.2 * fastrand::f64())).await;
    }
}

async fn renew(leases: &Api<Lease>, node: &str, interval: Duration) -> kube::Result<Lease> {
    let lease = Lease {
        metadata: ObjectMeta { name: Some(node.to_owned()), ..ObjectMeta::default() },
        spec: Some(LeaseSpec {
            holder_identity: Some(node.to_owned()),
            lease_duration_seconds: (interval * INTERVALS_A_LEASE_LASTS).as_secs().try_into().ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        }),
    };
    leases.patch(node, &PatchParams::apply("fleet").force(), &Patch::Apply(lease)).await
}
