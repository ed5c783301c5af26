//! How soon a fleet is back after its agent was down, on a real server under the real node controller.
//! The writer has its default settings, and each node its own identity.

use crate::fleet::{HOUR, create, node_name, running};
use crate::real::{node_transport, read, setting};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use podstatus::{Config, Transport, Writer};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tokio::time::sleep;

const NODES: usize = 200;
const PODS: usize = 2000;
const POLL_GAP: Duration = Duration::from_millis(500);
const GIVE_UP_AFTER: Duration = Duration::from_secs(600);

struct NodeController(Child);

impl NodeController {
    fn start() -> Self {
        let program = format!("{}/kube-controller-manager", setting("PODSTATUS_BINARIES"));
        let child = Command::new(program)
            .args(["--kubeconfig", &setting("PODSTATUS_ADMIN_KUBECONFIG")])
            .args(["--secure-port=0", "--leader-elect=false", "--controllers=nodelifecycle"])
            // At its default of 20 requests a second, the controller would be all that is measured.
            .args(["--kube-api-qps=500", "--kube-api-burst=500"])
            .stderr(Stdio::null())
            .spawn();
        Self(child.unwrap())
    }
}

impl Drop for NodeController {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(crate) async fn report() {
    let admin = kube::Client::try_from(read(setting("PODSTATUS_ADMIN_KUBECONFIG")).await).unwrap();
    let (nodes, pods) = (Api::<Node>::all(admin.clone()), Api::<Pod>::namespaced(admin, "default"));
    let created = create(&pods, 0..PODS, |pod| pod % NODES).await;
    let _controller = NodeController::start();

    let writer = start_agent(transports().await, &created);
    assert_eq!(writer.flush(HOUR).await, []);
    until_all(&nodes, |node| is_ready(node) && !is_tainted(node)).await;
    drop(writer);
    until_all(&nodes, |node| !is_ready(node) && is_tainted(node)).await;
    let all_marked = Instant::now();
    while count_ready_pods(&pods).await > 0 {
        assert!(all_marked.elapsed() < GIVE_UP_AFTER, "the controller does not mark the pods");
        sleep(10 * POLL_GAP).await;
    }

    let transports = transports().await;
    let (began, writer) = (Instant::now(), start_agent(transports, &created));
    println!("{NODES} nodes and {PODS} pods, all marked by the node controller. After a restart:");
    until_all(&nodes, is_ready).await;
    println!("- all Nodes are Ready after {:.1?}", began.elapsed());
    until_all(&nodes, |node| !is_tainted(node)).await;
    println!("- the controller has taken the last taint off after {:.1?}", began.elapsed());
    assert_eq!(writer.flush(HOUR).await, []);
    println!("- all pods are stored after {:.1?}", began.elapsed());
    let stats = writer.stats();
    assert_eq!(count_ready_pods(&pods).await, PODS, "the pods that are Ready again");
    println!("- requests about Nodes: {:?}", stats.node_requests);
    println!("- requests about pods: {:?}", stats.requests);
}

async fn transports() -> Vec<Transport> {
    let mut transports = Vec::new();
    for number in 0..NODES {
        transports.push(node_transport(&node_name(number)).await);
    }
    transports
}

fn start_agent(transports: Vec<Transport>, pods: &[Pod]) -> Writer {
    let writer = Writer::for_nodes(Config::for_nodes()).unwrap();
    for (number, transport) in transports.into_iter().enumerate() {
        writer.add_node(node_name(number), transport).unwrap().register(Node::default()).unwrap();
    }
    for pod in pods {
        writer.track(pod).unwrap().publish(running(true)).unwrap();
    }
    writer
}

async fn until_all(nodes: &Api<Node>, holds: impl Fn(&Node) -> bool) {
    let began = Instant::now();
    while nodes.list(&Default::default()).await.unwrap().iter().filter(|it| holds(it)).count()
        < NODES
    {
        assert!(began.elapsed() < GIVE_UP_AFTER, "the nodes do not get there");
        sleep(POLL_GAP).await;
    }
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn is_tainted(node: &Node) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).next().is_some()
}

async fn count_ready_pods(pods: &Api<Pod>) -> usize {
    let all = pods.list(&Default::default()).await.unwrap();
    let conditions = all.iter().flat_map(|pod| pod.status.as_ref()?.conditions.as_ref()).flatten();
    conditions.filter(|condition| condition.type_ == "Ready" && condition.status == "True").count()
}
