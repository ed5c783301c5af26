//! An in-process stand-in for the API server, for tests and simulations that have no cluster,
//! and a proxy that injects faults in front of it.

mod access;
mod apply;
mod calendar;
mod canonical;
mod create;
mod delete;
mod history;
mod json;
mod managed_fields;
mod mismatch;
mod network;
mod node;
mod object;
mod ownership;
mod patch;
mod plain;
mod proxy;
mod quantity;
mod request;
mod resource;
mod schema;
mod server;
mod status_error;
mod store;
mod update;
mod validate;
mod watch;
mod yaml;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Pod;

pub use self::proxy::{Fault, Kind, Proxy, Sent};
pub use self::resource::Resource;
use self::{access::Requester, object::ObjectKey, server::Server, store::Contents};
use crate::Transport;

/// The pods, Nodes, Leases and Events of a Kubernetes 1.34 server, in memory, behind a real
/// [`kube::Client`].
///
/// The stand-in uses no thread and no socket, and takes all its time from tokio, so it runs on a
/// paused clock. Clones share the same objects. For faults and a log of requests, put a [`Proxy`]
/// in front.
///
/// The cost of a write, of a node's list and of a watch event does not grow with other nodes' pods
/// or watches. An idle watch does no work at all.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kube::api::{Api, Patch, PatchParams, PostParams};
/// use podstatus::testing::StandIn;
/// use serde_json::json;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let server = StandIn::new();
/// let pod = serde_json::from_value(json!({
///     "metadata": {"name": "web"},
///     "spec": {"nodeName": "node-a", "containers": [{"name": "app", "image": "app"}]},
/// }))?;
/// let as_admin = Api::<Pod>::default_namespaced(server.client());
/// as_admin.create(&PostParams::default(), &pod).await?;
///
/// let as_node = Api::<Pod>::default_namespaced(server.node_client("node-a"));
/// let running = Patch::Merge(json!({"status": {"phase": "Running"}}));
/// as_node.patch_status("web", &PatchParams::default(), &running).await?;
///
/// let phase = server.pod("default", "web").and_then(|pod| pod.status?.phase);
/// assert_eq!(phase.as_deref(), Some("Running"));
/// # Ok(())
/// # }
/// ```
///
/// # What it serves
///
/// | Part | Requests |
/// |---|---|
/// | `pods` | Create, get, delete; list and watch by `spec.nodeName`, `metadata.name` or `metadata.namespace`; patch labels, annotations and finalizers |
/// | `pods/status` | Server-side apply with field ownership; JSON, merge and strategic merge patch; replace |
/// | `pods/ephemeralcontainers`, `pods/resize` | Patch |
/// | `nodes`, `nodes/status`, `leases`, core `events` | Create, get, replace, delete; JSON, merge and strategic merge patch; list and watch, Events also by `involvedObject` |
///
/// Other paths get 404, or go to [a service of yours](Self::pass_other_paths_to). Other requests,
/// such as a label selector or a dry run, get a 400 that names the stand-in.
///
/// # Where it differs from a real server
///
/// - Every namespace exists. A spec is barely validated, gets only the defaults that bear on a
///   status, and may give its own `priority`.
/// - No controller runs. A Node keeps its `not-ready` taint, and the objects that a Node owns are
///   not deleted with it.
/// - Field ownership is tracked for Nodes and for a pod's status, and only a Node shows its
///   `metadata.managedFields`.
/// - An apply must be JSON, though its text is treated as a YAML parser would treat it.
/// - A JSON patch's `test` compares the decoded strings, so the way that a character is escaped
///   makes no difference.
/// - A list ignores `limit` and comes whole.
/// - A watch can start up to 20,000 events or 32 MiB back. A watch that falls further behind gets
///   410.
/// - The date starts at 2025-01-01T00:00:00Z with the first write, and follows tokio's clock.
///   [`clock`](Self::clock) gives that date and time to a writer.
/// - Status fields newer than 1.34 are stored. Of those fields, only a Node's `declaredFeatures` is
///   validated.
#[derive(Clone, Debug, Default)]
pub struct StandIn {
    server: Arc<Server>,
}

impl StandIn {
    /// A server with no objects.
    pub fn new() -> Self {
        Self::default()
    }

    /// A client that may do anything. Its default namespace is `default`.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, as [`kube::Client::new`] does.
    pub fn client(&self) -> kube::Client {
        self.server.client(Requester::Administrator)
    }

    /// A client with the permissions of `node` under the Node authorizer and NodeRestriction: it
    /// may read and delete the pods bound to that node, write their statuses, keep its own Node
    /// and Lease, and write Events.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, as [`kube::Client::new`] does.
    pub fn node_client(&self, node: &str) -> kube::Client {
        self.server.client(Requester::Node(node.into()))
    }

    /// As [`client`](Self::client), but as a transport for a writer. Building it needs no runtime,
    /// and spawns no task.
    pub fn transport(&self) -> Transport {
        self.server.transport(Requester::Administrator)
    }

    /// As [`node_client`](Self::node_client), but as a transport for a writer. Building it needs no
    /// runtime, and spawns no task.
    pub fn node_transport(&self, node: &str) -> Transport {
        self.server.transport(Requester::Node(node.into()))
    }

    /// The server's date and time, for [`Config::clock`](crate::Config::clock).
    ///
    /// Use this when tokio's clock is paused. A writer otherwise takes its transition times from
    /// the system clock, and whether two statuses are equal then depends on how fast the machine
    /// is.
    pub fn clock(&self) -> impl Fn() -> SystemTime + Send + Sync + use<> {
        let calendar = self.server.store().calendar.clone();
        move || calendar.now()
    }

    /// Delays every request by half of `round_trip`, and every answer and watch event by the other
    /// half. The default is zero. A request that is dropped during its first half never arrives.
    pub fn set_round_trip(&self, round_trip: Duration) {
        self.server.network.set_round_trip(round_trip);
    }

    /// Sends `service` every request that is not about pods. The stand-in then serves no Nodes,
    /// Leases or Events itself.
    ///
    /// Those requests take the same [round trip](Self::set_round_trip), and the stand-in does not
    /// check their permissions. A request from a [node's client](Self::node_client) has the header
    /// `Impersonate-User: system:node:NAME`.
    ///
    /// ```
    /// use kube::client::Body;
    /// use podstatus::testing::StandIn;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let echo = tower::service_fn(async |request: http::Request<Body>| {
    ///     Ok::<_, kube::Error>(http::Response::new(request.into_body()))
    /// });
    /// StandIn::new().pass_other_paths_to(kube::Client::new(echo, "default"));
    /// # }
    /// ```
    pub fn pass_other_paths_to(&self, service: kube::Client) {
        self.server.pass_other_paths_to(service);
    }

    /// The pod as it is stored now, without a request or a delay.
    pub fn pod(&self, namespace: &str, name: &str) -> Option<Pod> {
        let key = ObjectKey::new(Resource::Pod, namespace, name);
        let encoded = self.server.store().get(&key).ok()?.encoded();
        serde_json::from_slice(&encoded).ok()
    }

    /// A backup of the objects, for [`restore`](Self::restore).
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.server.store().contents().clone())
    }

    /// Goes back to `snapshot`, as a restore of etcd does. The objects and the resourceVersion
    /// counter go back, the watch history is dropped, and open watches break.
    ///
    /// As on a real server, a watch that resumes from a version now in the future gets no error.
    /// The watch stays silent until the counter has passed that version again.
    pub fn restore(&self, snapshot: &Snapshot) {
        self.server.store().restore(snapshot.0.clone());
    }
}

/// The objects of a [`StandIn`] at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot(Contents);
