//! One workload's retries leave room for another's, and for every first attempt.

use crate::support::*;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use podstatus::{Config, Node, PodHandle, Writer};
use serde_json::json;
use std::ops::Range;
use tokio::time::{Instant, sleep};

/// A writer of many nodes, at the default settings.
struct Fleet {
    world: World,
    proxy: Proxy,
    writer: Writer,
    nodes: Vec<Node>,
}

impl Fleet {
    fn start(nodes: usize) -> Self {
        let world = World::stand_in();
        world.stand_in.as_ref().unwrap().set_round_trip(ROUND_TRIP);
        let proxy = Proxy::new(world.admin.clone());
        let writer = Writer::for_nodes(world.dated(Config::for_nodes())).unwrap();
        let add = |number| writer.add_node(format!("n{number}"), proxy.client().into()).unwrap();
        Self { nodes: (0..nodes).map(add).collect(), world, proxy, writer }
    }

    /// Pods that are stored as unready, whose names begin with their namespace's. `workloads` has a
    /// number for each pod of a node.
    async fn pods(
        &self,
        namespace: &str,
        nodes: Range<usize>,
        workloads: &[usize],
    ) -> Vec<PodHandle> {
        let api = kube::Api::<Pod>::namespaced(self.world.admin.clone(), namespace);
        let all = nodes.flat_map(|node| workloads.iter().enumerate().map(move |pod| (node, pod)));
        let tracked = all.map(async |(node, (number, workload))| {
            let labels = json!({"app": workload.to_string()});
            let changes =
                json!({"spec": {"nodeName": format!("n{node}")}, "metadata": {"labels": labels}});
            let pod = typed(pod_json(&format!("{namespace}-{node}-{number}"), changes));
            self.nodes[node].track(&api.create(&Default::default(), &pod).await.unwrap()).unwrap()
        });
        let pods = join_all(tracked).await;
        publish_all(&pods, &running(false));
        assert_eq!(self.writer.flush(LONGEST_WAIT).await, []);
        sleep(seconds(3)).await;
        pods
    }

    /// The pods of `bad` meet `trouble`, and each change of another first loses this many requests.
    fn spoil(&self, trouble: fn() -> Fault, losses: usize) {
        let mut is_lost = (0..=losses).map(move |attempt| attempt < losses).cycle();
        self.proxy.set(move |sent| {
            if sent.is_write() && sent.pod.starts_with("bad") {
                Fault::After(ROUND_TRIP, Box::new(trouble()))
            } else if sent.is_write() && is_lost.next() == Some(true) {
                Trouble::Reset.fault()
            } else {
                Fault::None
            }
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_workload_that_hangs_leaves_room_for_anothers_retry() {
    let mut bounds = Bounds::default();
    for (nodes, pods_on_each) in [(60, 1), (1, 60)] {
        let fleet = Fleet::start(nodes);
        let bad = fleet.pods("bad", 0..nodes, &vec![0; pods_on_each]).await;
        let good = fleet.pods("good", 0..1, &[0]).await;
        fleet.spoil(|| Fault::Stall, 1);
        publish_all(&bad, &running(true));
        for is_ready in [true, false].repeat(4) {
            sleep(seconds(17)).await;
            let wait = wait_for(publish_all(&good, &running(is_ready))).await;
            bounds.at_most(format!("{pods_on_each} on each of {nodes} nodes"), wait, seconds(5));
        }
    }
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn a_namespace_of_many_failing_workloads_has_only_its_turn_at_scarce_retries() {
    let fleet = Fleet::start(1);
    let bad = fleet.pods("bad", 0..1, &Vec::from_iter(0..100)).await;
    let good = fleet.pods("good", 0..1, &[0]).await;
    fleet.spoil(|| Fault::code(503), 2);
    publish_all(&bad, &running(true));
    sleep(seconds(200)).await;
    let wait = wait_for(publish_all(&good, &running(true))).await;
    assert!(wait <= seconds(8), "{wait:?}");
}

#[tokio::test(start_paused = true)]
async fn more_denied_pods_than_the_budget_allows_delay_no_other_change_or_retry() {
    let fleet = Fleet::start(3);
    let bad = fleet.pods("bad", 0..3, &[0; 100]).await;
    let good = fleet.pods("good", 0..1, &[0]).await;
    fleet.writer.set_budget(podstatus::Budget::new(2.0, 4)).unwrap();
    fleet.spoil(|| Fault::status(400, "admission webhook \"a\" denied the request: no"), 1);
    publish_all(&bad, &running(true));
    sleep(seconds(420)).await;
    let mut bounds = Bounds::default();
    let wait = wait_for(publish_all(&good, &running(false).saying("routine"))).await;
    bounds.at_most("a routine change that loses a request", wait, seconds(4));
    bounds.at_most(
        "pods that wait as Critical",
        fleet.writer.stats().waiting[podstatus::Level::Critical],
        0,
    );
    bounds.check();
}

#[tokio::test(start_paused = true)]
async fn denied_pods_do_not_wait_for_the_retries_of_siblings_that_fail() {
    let fleet = Fleet::start(1);
    let pods = fleet.pods("bad", 0..1, &[0; 50]).await;
    let allowed_at = Instant::now() + seconds(200);
    fleet.proxy.set(move |sent| match sent.pod.rsplit('-').next().map(str::parse::<usize>) {
        Some(Ok(30..)) => Fault::code(500),
        Some(Ok(_)) if sent.at < allowed_at => {
            Fault::status(400, "admission webhook \"a\" denied the request")
        }
        _ => Fault::None,
    });
    publish_all(&pods, &running(true));
    sleep(seconds(200 + 75)).await;
    assert!(pods[..30].iter().all(|pod| pod.confirmed().is_ok()));
}

#[tokio::test(start_paused = true)]
async fn one_of_many_denied_pods_is_stored_soon_after_it_is_allowed() {
    let fleet = Fleet::start(1);
    let pods = fleet.pods("bad", 0..1, &[0; 110]).await;
    let allowed_at = Instant::now() + seconds(400);
    fleet.proxy.set(move |sent| {
        let is_allowed = sent.pod == "bad-0-55" && sent.at >= allowed_at;
        if sent.is_write() && !is_allowed {
            Fault::status(400, "admission webhook \"a\" denied the request: no")
        } else {
            Fault::None
        }
    });
    publish_all(&pods, &running(true));
    sleep(seconds(400 + 75)).await;
    assert_eq!(pods[55].confirmed(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_nodes_retries_do_not_wait_for_those_of_pods() {
    let fleet = Fleet::start(101);
    let bad = fleet.pods("bad", 0..100, &[0]).await;
    let me = fleet.nodes[100].register(Default::default()).unwrap();
    me.stored().await.unwrap();
    let mended_at = Instant::now() + seconds(125);
    fleet.proxy.set(move |sent| {
        if sent.is_write() || (sent.verb == Kind::Patch && sent.at < mended_at) {
            Trouble::Bare(503).fault()
        } else {
            Fault::None
        }
    });
    publish_all(&bad, &running(true));
    sleep(seconds(120)).await;
    let wait = wait_for([me.set_ready(false, "Down", "").unwrap()]).await;
    assert!(wait <= seconds(5 + 6), "{wait:?}");
}

#[tokio::test(start_paused = true)]
async fn a_workload_ranks_as_before_once_its_failing_pod_has_gone() {
    let node = BusyNode::start();
    let pods = node.unready("web", "web", 2).await;
    let crowd = node.unready("default", "crowd", 300).await;
    node.spoil(Trouble::Bare(503), |sent| sent.is_write() && sent.pod == "web-1");
    pods[1].publish(running(true)).unwrap();
    sleep(seconds(1)).await;
    pods[1].forget();
    sleep(seconds(3600)).await;
    for is_ready in [true, false, true] {
        publish_all(&crowd, &running(is_ready));
        sleep(millis(500)).await;
    }
    let wait = wait_for(publish_all(&pods[..1], &running(true))).await;
    assert!(wait <= 2 * ROUND_TRIP, "{wait:?}");
}
