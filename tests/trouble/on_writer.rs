//! The whole writer on the stand-in, with a proxy for each node.

use crate::plan::{Kind, Plan, Pod, ROUND_TRIP, Size, Step, Target};
use crate::play::{Server, Subject};
use futures_util::future::{BoxFuture, join_all};
use k8s_openapi::api::core::v1 as api;
use kube::api::Patch;
use podstatus::testing::{self, Fault, Proxy, Resource, Sent, StandIn};
use podstatus::{Config, EventType, Level, Node, NodeHandle, PodHandle, Writer};
use serde_json::{from_value, json};
use std::{sync::Arc, time::Duration};

pub(crate) struct OnWriter {
    stand_in: StandIn,
    proxies: Vec<Proxy>,
    /// Each pod, with the latest status that the plan has given it.
    pods: Vec<(api::Pod, api::PodStatus)>,
    /// For each Node, the number of its latest change, and whether that made it Ready.
    nodes: Vec<Option<(usize, bool)>>,
    /// `None` while it is down.
    agent: Option<Agent>,
}

struct Agent {
    writer: Arc<Writer>,
    /// Empty if there is one node.
    added: Vec<Node>,
    nodes: Vec<NodeHandle>,
    pods: Vec<PodHandle>,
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

/// Text that has a step's number, for [`serial_in`] to find in the body of a request.
fn stamp(serial: usize) -> String {
    format!("<<{serial}>>")
}

fn serial_in(sent: &Sent) -> Option<usize> {
    let (_, rest) = str::from_utf8(&sent.body).ok()?.split_once("<<")?;
    rest.split_once(">>")?.0.parse().ok()
}

fn target_of(sent: &Sent, node: usize) -> Target {
    let is_write = matches!(sent.verb, testing::Kind::Create | testing::Kind::Patch);
    match sent.resource {
        _ if sent.is_write() => Target::Pod(sent.pod.parse().unwrap()),
        Some(Resource::Node) if is_write => Target::Node(node),
        Some(Resource::Event) => Target::Event(serial_in(sent).unwrap()),
        _ => Target::Other(node),
    }
}

/// A status whose message begins with its level, which the writer's classifier reads.
fn status(level: Level, text: &str) -> api::PodStatus {
    from_value(json!({"phase": "Running", "message": format!("{} {text}", level.name())})).unwrap()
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

impl OnWriter {
    /// Starts a writer, and tells it the latest of everything.
    fn start_agent(&mut self) {
        let config =
            if self.proxies.len() == 1 { Config::for_node("n0") } else { Config::for_nodes() };
        let config = config.clock(self.stand_in.clock()).classifier(|change| {
            let message = change.next().message.as_deref().unwrap_or_default();
            let named = Level::ALL.iter().find(|level| message.starts_with(level.name()));
            named.copied().unwrap_or(Level::Normal)
        });
        let (mut added, mut nodes) = (Vec::new(), Vec::new());
        let writer = if let [only] = &self.proxies[..] {
            let writer = Writer::with_client(only.client(), config).unwrap();
            nodes.push(writer.register(Default::default()).unwrap());
            writer
        } else {
            let writer = Writer::for_nodes(config).unwrap();
            for (number, proxy) in self.proxies.iter().enumerate() {
                let node = writer.add_node(format!("n{number}"), proxy.client().into()).unwrap();
                nodes.push(node.register(Default::default()).unwrap());
                added.push(node);
            }
            writer
        };
        let pods = self.pods.iter().map(|(pod, _)| writer.track(pod).unwrap()).collect();
        self.agent = Some(Agent { writer: Arc::new(writer), added, nodes, pods });
        for pod in 0..self.pods.len() {
            self.report_pod(pod);
        }
        for node in 0..self.nodes.len() {
            self.report_node(node);
        }
    }

    fn report_pod(&self, pod: usize) {
        if let Some(agent) = &self.agent {
            agent.pods[pod].publish(self.pods[pod].1.clone()).unwrap();
        }
    }

    fn report_node(&self, node: usize) {
        if let (Some(agent), Some((serial, is_ready))) = (&self.agent, self.nodes[node]) {
            agent.nodes[node].set_ready(is_ready, "Changed", &stamp(serial)).unwrap();
        }
    }

    /// Returns how many pods and Nodes were not stored. Each Event must be counted as something.
    async fn stop_agent(&mut self) -> usize {
        let writer = self.agent.take().unwrap().writer;
        let unconfirmed = writer.shutdown(Duration::ZERO).await;
        let events = writer.stats().events;
        assert_eq!(
            events.iter().map(|(_, count)| count).sum::<u64>(),
            events.recorded,
            "{events:?}"
        );
        unconfirmed.len()
    }

    fn mark_unknown(&self, node: usize) {
        let nodes = kube::Api::<api::Node>::all(self.stand_in.client());
        let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        tokio::spawn(async move {
            let (name, patch) = (format!("n{node}"), Patch::Strategic(unknown));
            nodes.patch_status(&name, &Default::default(), &patch).await.unwrap();
        });
    }
}

impl Subject for OnWriter {
    const SIZE: Size = Size { most_nodes: 200, most_pods: 300, is_whole: true };
    const LONGEST_REQUEST: Duration = Duration::from_secs(45);

    async fn start(plan: &Plan, server: Server) -> Self {
        let stand_in = StandIn::new();
        let pods = join_all((0..).zip(&plan.pods).map(|(n, pod)| create(&stand_in, n, *pod))).await;
        stand_in.set_round_trip(ROUND_TRIP);
        let connect = |node| {
            let proxy = Proxy::new(stand_in.node_client(&format!("n{node}")));
            let server = server.clone();
            proxy.set_log_limit(0);
            proxy.set(move |sent| {
                server.meet(target_of(sent, node), serial_in(sent)).map_or(Fault::None, as_fault)
            });
            proxy
        };
        let mut subject = Self {
            proxies: (0..plan.nodes).map(connect).collect(),
            stand_in,
            pods: pods.into_iter().map(|pod| (pod, status(Level::Normal, "at first"))).collect(),
            nodes: vec![None; plan.nodes],
            agent: None,
        };
        subject.start_agent();
        let writer = &subject.agent.as_ref().unwrap().writer;
        assert_eq!(writer.flush(Duration::from_secs(600)).await, []);
        subject
    }

    async fn take(&mut self, step: Step, serial: usize) {
        match step {
            Step::ChangePod { pod, level } => {
                self.pods[pod].1 = status(level, &stamp(serial));
                self.report_pod(pod);
            }
            Step::ChangeNode { node } => {
                let was_ready = self.nodes[node].is_none_or(|(_, is_ready)| is_ready);
                self.nodes[node] = Some((serial, !was_ready));
                self.report_node(node);
            }
            Step::RecordEvent { pod, is_warning } => {
                let type_ = if is_warning { EventType::Warning } else { EventType::Normal };
                let text = stamp(serial);
                self.agent.as_ref().unwrap().pods[pod].event(type_, &text, &text);
            }
            Step::Mark { node } => self.mark_unknown(node),
            Step::CutWatches => {
                for proxy in &self.proxies {
                    proxy.cut_watches();
                }
            }
            Step::StopAgent => _ = self.stop_agent().await,
            Step::StartAgent => self.start_agent(),
            Step::Permit { .. } => unreachable!("a permit is asked for through `permit`"),
        }
    }

    fn permit(&self, node: usize, level: Level) -> BoxFuture<'static, bool> {
        let agent = self.agent.as_ref().unwrap();
        let (writer, node) = (agent.writer.clone(), agent.added.get(node).cloned());
        Box::pin(async move {
            match node {
                Some(node) => node.permit(level).await.is_ok(),
                None => writer.permit(level).await.is_ok(),
            }
        })
    }

    fn is_busy(&self) -> bool {
        let stats = self.agent.as_ref().unwrap().writer.stats();
        stats.oldest_unconfirmed.is_some() || stats.events.waiting > 0
    }

    async fn finish(mut self) {
        // A Node's periodic report may be under way.
        self.agent.as_ref().unwrap().writer.flush(Duration::from_secs(1)).await;
        assert_eq!(self.stop_agent().await, 0);
    }
}
