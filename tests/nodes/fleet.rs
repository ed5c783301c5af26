//! A writer for nodes, each behind a proxy of its own.

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::Api;
use podstatus::testing::{Fault, Proxy, Sent, StandIn};
use podstatus::{Config, Event, Node, NodeConfig, NodeHandle, PodHandle, Transport, Writer};
use serde_json::{from_value, json};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

pub(crate) const ROUND_TRIP: Duration = Duration::from_millis(50);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) struct Fleet {
    pub(crate) server: StandIn,
    pub(crate) admin: Api<Pod>,
    pub(crate) writer: Writer,
    pub(crate) events: Arc<Mutex<Vec<Event>>>,
}

pub(crate) struct Registered {
    pub(crate) node: Node,
    pub(crate) handle: NodeHandle,
    pub(crate) proxy: Proxy,
}

impl Fleet {
    pub(crate) fn start(config: Config) -> Self {
        fastrand::seed(1);
        let server = StandIn::new();
        server.set_round_trip(ROUND_TRIP);
        Self::start_on(server, config)
    }

    /// The agent stops without a word, and its successor starts after `downtime`.
    pub(crate) async fn restart(self, downtime: Duration) -> Self {
        drop(self.writer);
        sleep(downtime).await;
        Self::start_on(self.server, Config::for_nodes())
    }

    fn start_on(server: StandIn, config: Config) -> Self {
        let events = Arc::<Mutex<Vec<Event>>>::default();
        let record = events.clone();
        let config = config
            .clock(server.clock())
            .shards(3)
            .on_event(move |event| record.lock().unwrap().push(event));
        let admin = Api::default_namespaced(server.client());
        Self { server, admin, writer: Writer::for_nodes(config).unwrap(), events }
    }

    /// Another writer on the same server.
    pub(crate) fn writer_on(&self, transport: impl Into<Transport>, config: Config) -> Writer {
        Writer::with_transport(transport.into(), config.clock(self.server.clock())).unwrap()
    }

    pub(crate) fn add(&self, name: &str) -> (Node, Proxy) {
        self.add_with(name, NodeConfig::new(name))
    }

    pub(crate) fn add_with(&self, name: &str, config: NodeConfig) -> (Node, Proxy) {
        let proxy = Proxy::new(self.server.node_client(name));
        (self.writer.add_node(config, proxy.client().into()).unwrap(), proxy)
    }

    /// Adds and registers the nodes `n0`, `n1` and so on.
    pub(crate) fn register(&self, count: usize) -> Vec<Registered> {
        let register = |number| {
            let (node, proxy) = self.add(&format!("n{number}"));
            Registered { handle: node.register(Default::default()).unwrap(), node, proxy }
        };
        (0..count).map(register).collect()
    }

    /// As `register`, and waits until each has its Node and its Lease.
    pub(crate) async fn at_rest(&self, count: usize) -> Vec<Registered> {
        let nodes = self.register(count);
        sleep(15 * SECOND).await;
        assert!(nodes.iter().all(|it| it.node.stats().leases.renewed > 0));
        nodes
    }

    /// The pods `NODE-0` and so on.
    pub(crate) async fn create(&self, node: &str, numbers: std::ops::Range<usize>) -> Vec<Pod> {
        let create = async |number| {
            let spec = json!({"nodeName": node, "containers": [{"name": "app", "image": "app"}]});
            let pod = json!({"metadata": {"name": format!("{node}-{number}")}, "spec": spec});
            self.admin.create(&Default::default(), &from_value(pod).unwrap()).await.unwrap()
        };
        futures_util::future::join_all(numbers.map(create)).await
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.admin.delete(name, &kube::api::DeleteParams::default().grace_period(0)).await.unwrap();
    }
}

pub(crate) fn ready() -> PodStatus {
    from_value(json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}))
        .unwrap()
}

pub(crate) fn make_ready(node: &Node, pods: &[Pod]) -> Vec<PodHandle> {
    let handles: Vec<_> = pods.iter().map(|pod| node.track(pod).unwrap()).collect();
    for handle in handles.iter() {
        handle.publish(ready()).unwrap();
    }
    handles
}

/// How long it takes until `holds`. It gives up after ten minutes.
pub(crate) async fn time_until(mut holds: impl FnMut() -> bool) -> Duration {
    let began = Instant::now();
    while !holds() && began.elapsed() < 600 * SECOND {
        sleep(2 * ROUND_TRIP).await;
    }
    began.elapsed()
}

/// Prints a figure, for `--nocapture`, and holds it to its limit.
#[track_caller]
pub(crate) fn assert_at_most<T: PartialOrd + std::fmt::Debug>(what: &str, seen: T, limit: T) {
    println!("{what}: {seen:.2?} (at most {limit:.2?})");
    assert!(seen <= limit, "{what}: {seen:?} is over {limit:?}");
}

/// Has every request meet `fault`, after a round trip.
pub(crate) fn spoil(proxy: &Proxy, fault: fn() -> Fault) {
    proxy.set(move |_: &Sent| Fault::After(ROUND_TRIP, Box::new(fault())));
}

pub(crate) fn unauthorized() -> Fault {
    Fault::status(401, "Unauthorized")
}

pub(crate) fn throttled() -> Fault {
    Fault::answer(429, "Too many requests").retry_after(5)
}
