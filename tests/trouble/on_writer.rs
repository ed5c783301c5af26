//! The pod writer on the stand-in, with a proxy for each node.

use crate::plan::{Kind, Plan, Pod, ROUND_TRIP};
use crate::play::{Subject, Weather};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use k8s_openapi::api::core::v1 as api;
use podstatus::testing::{Fault, Proxy, Sent, StandIn};
use podstatus::{Config, Level, Node, PodHandle, Writer};
use serde_json::{from_value, json};
use std::{sync::Arc, time::Duration};

pub(crate) struct OnWriter {
    writer: Arc<Writer>,
    /// None if there is one node.
    nodes: Vec<Node>,
    handles: Vec<PodHandle>,
}

fn as_fault(kind: Kind) -> Fault {
    let fault = match kind {
        Kind::Code(code) => Fault::status(code, "not now"),
        Kind::Throttled { retry_after } => Fault::status(429, "busy").retry_after(retry_after),
        Kind::Hang => Fault::Stall,
        Kind::Lost => Fault::LoseRequest,
    };
    Fault::After(ROUND_TRIP, Box::new(fault))
}

/// A status whose message names its level.
fn status(level: Level, serial: usize) -> api::PodStatus {
    from_value(json!({"phase": "Running", "message": format!("{} {serial}", level.name())}))
        .unwrap()
}

async fn create(server: &StandIn, number: usize, pod: Pod) -> api::Pod {
    let name = format!("workload-{}", pod.workload);
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true,
    });
    let manifest = json!({
        "metadata": {"name": number.to_string(), "ownerReferences": [owner]},
        "spec": {"nodeName": format!("n{}", pod.node), "containers": [{"name": "a", "image": "a"}]},
    });
    let pods = kube::Api::namespaced(server.client(), &format!("team-{}", pod.namespace));
    pods.create(&Default::default(), &from_value(manifest).unwrap()).await.unwrap()
}

impl Subject for OnWriter {
    const LONGEST_REQUEST: Duration = Duration::from_secs(45);

    async fn start(plan: &Plan, weather: Weather) -> Self {
        let server = StandIn::new();
        let pods = join_all((0..).zip(&plan.pods).map(|(n, pod)| create(&server, n, *pod))).await;
        server.set_round_trip(ROUND_TRIP);
        let transport = |node: &str| {
            let (proxy, weather) = (Proxy::new(server.node_client(node)), weather.clone());
            proxy.set(move |sent: &Sent| {
                let met = sent.is_write().then(|| weather.meet(sent.pod.parse().unwrap()));
                met.flatten().map_or(Fault::None, as_fault)
            });
            proxy.client().into()
        };
        let by_message = |config: Config| {
            config.clock(server.clock()).classifier(|change| {
                let message = change.next().message.as_deref().unwrap_or_default();
                let named = Level::ALL.iter().find(|level| message.starts_with(level.name()));
                named.copied().unwrap_or(Level::Normal)
            })
        };
        let writer = match plan.nodes {
            1 => Writer::with_transport(transport("n0"), by_message(Config::for_node("n0"))),
            _ => Writer::for_nodes(by_message(Config::for_feeds())),
        };
        let writer = Arc::new(writer.unwrap());
        let names = (0..plan.nodes).filter(|_| plan.nodes > 1).map(|node| format!("n{node}"));
        let nodes = names.map(|name| writer.add_node(&name, transport(&name)).unwrap()).collect();
        let handles: Vec<_> = pods.iter().map(|pod| writer.track(pod).unwrap()).collect();
        handles.iter().for_each(|pod| drop(pod.publish(status(Level::Normal, usize::MAX))));
        assert_eq!(writer.flush(Duration::from_secs(600)).await, []);
        Self { writer, nodes, handles }
    }

    fn change(&self, pod: usize, level: Level, serial: usize) -> BoxFuture<'static, ()> {
        self.handles[pod].publish(status(level, serial)).unwrap().map(Result::unwrap).boxed()
    }

    fn permit(&self, node: usize, level: Level) -> BoxFuture<'static, ()> {
        let (writer, node) = (self.writer.clone(), self.nodes.get(node).cloned());
        Box::pin(async move {
            match node {
                Some(node) => node.permit(level).await.unwrap(),
                None => writer.permit(level).await.unwrap(),
            }
        })
    }
}
