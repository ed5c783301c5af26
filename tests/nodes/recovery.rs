//! A fleet of registered nodes through a cold start, a restart and an outage, at the default settings.

use crate::fleet::*;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Node, Pod, PodStatus};
use kube::api::{Api, Patch};
use podstatus::testing::{Fault, Kind, Proxy, Resource, Sent};
use podstatus::{Budget, Config, PodHandle};
use serde_json::{from_value, json};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Has the server hold this many Ready pods on each of the nodes `n0`, `n1` and so on.
async fn ready_pods(fleet: &Fleet, nodes: usize, pods_on_each: usize) -> Vec<Vec<Pod>> {
    let on_node = async |number| {
        let pods = fleet.create(&format!("n{number}"), 0..pods_on_each).await;
        join_all(pods.iter().map(|pod| set_ready(fleet, pod, "True"))).await
    };
    join_all((0..nodes).map(on_node)).await
}

async fn set_ready(fleet: &Fleet, pod: &Pod, ready: &str) -> Pod {
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]});
    let (name, patch) =
        (pod.metadata.name.as_ref().unwrap(), Patch::Strategic(json!({"status": status})));
    fleet.admin.patch_status(name, &Default::default(), &patch).await.unwrap()
}

/// As the node controller does to nodes that have gone silent.
async fn mark_unknown(fleet: &Fleet, nodes: usize) {
    let api = Api::<Node>::all(fleet.server.client());
    let conditions = json!([{"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}]);
    let patch = Patch::Strategic(json!({"status": {"conditions": conditions}}));
    let mark = async |number| {
        api.patch_status(&format!("n{number}"), &Default::default(), &patch).await.unwrap();
    };
    join_all((0..nodes).map(mark)).await;
}

/// How long it takes until the server holds this many Nodes that are Ready.
async fn time_until_ready(fleet: &Fleet, nodes: usize) -> Duration {
    let (api, began) = (Api::<Node>::all(fleet.server.client()), Instant::now());
    let is_ready = |node: &Node| {
        let mut conditions =
            node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    };
    loop {
        let stored = api.list(&Default::default()).await.unwrap();
        if stored.iter().filter(|node| is_ready(node)).count() == nodes
            || began.elapsed() > 60 * SECOND
        {
            return began.elapsed();
        }
        sleep(SECOND / 2).await;
    }
}

fn died() -> PodStatus {
    let container = json!({"name": "app", "state": {"terminated": {"exitCode": 1}}});
    from_value(json!({"phase": "Running", "containerStatuses": [container]})).unwrap()
}

async fn time_to_store(pod: &PodHandle, status: PodStatus) -> Duration {
    let began = Instant::now();
    pod.publish(status).unwrap().await.unwrap();
    began.elapsed()
}

async fn ready_after_a_minute_of_downtime(nodes: usize, pods_on_each: usize) -> Duration {
    let fleet = Fleet::start(Config::for_nodes());
    let pods = ready_pods(&fleet, nodes, pods_on_each).await;
    fleet.register(nodes);
    assert_eq!(fleet.writer.flush(HOUR).await, []);
    let fleet = fleet.restart(60 * SECOND).await;
    mark_unknown(&fleet, nodes).await;
    let marked = join_all(pods.iter().flatten().map(|pod| set_ready(&fleet, pod, "False"))).await;

    for (registered, pods) in fleet.register(nodes).iter().zip(marked.chunks(pods_on_each)) {
        make_ready(&registered.node, pods);
    }
    time_until_ready(&fleet, nodes).await
}

#[tokio::test(start_paused = true)]
async fn a_hundred_nodes_are_ready_soon_after_their_agent_was_down() {
    let wait = ready_after_a_minute_of_downtime(100, 10).await;
    assert_at_most("100 nodes of 10 pods, until all are Ready", wait, 8 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_nodes_are_ready_soon_after_their_agent_was_down() {
    let wait = ready_after_a_minute_of_downtime(1000, 8).await;
    assert_at_most("1,000 nodes of 8 pods, until all are Ready", wait, 15 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_nodes_register_soon_and_a_death_is_stored_soon_after_a_restart() {
    let fleet = Fleet::start(Config::for_nodes());
    let pod = fleet.create("n999", 0..1).await.remove(0);
    fleet.register(1000);
    assert_at_most("a cold start", time_until_ready(&fleet, 1000).await, 15 * SECOND);

    let fleet = fleet.restart(Duration::ZERO).await;
    let last = fleet.register(1000).pop().unwrap();
    let wait = time_to_store(&last.node.track(&pod).unwrap(), died()).await;
    assert_at_most("a death on the last node, after a restart", wait, 10 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn nodes_do_not_wait_for_lists_of_pods_that_are_slow() {
    let fleet = Fleet::start(Config::for_nodes());
    let slow_lists = |sent: &Sent| {
        if sent.kind == Kind::List { Fault::RoundTrip(4 * SECOND) } else { Fault::None }
    };
    for Registered { proxy, .. } in fleet.register(300) {
        proxy.set(slow_lists);
    }
    assert_at_most(
        "300 nodes, until all are registered",
        time_until_ready(&fleet, 300).await,
        6 * SECOND,
    );
}

fn lose_all_requests(nodes: &[Registered]) {
    for Registered { proxy, .. } in nodes {
        proxy.set(|_| Fault::LoseRequest);
        proxy.cut_watches();
    }
}

fn heal(nodes: &[Registered]) {
    for Registered { proxy, .. } in nodes {
        proxy.heal();
    }
}

#[tokio::test(start_paused = true)]
async fn a_blip_of_a_thousand_nodes_delays_no_status_afterwards() {
    let fleet = Fleet::start(Config::for_nodes());
    let pods = fleet.create("n999", 0..8).await;
    let nodes = fleet.at_rest(1000).await;
    let pods = make_ready(&nodes[999].node, &pods);
    sleep(SECOND).await;
    lose_all_requests(&nodes);
    sleep(12 * SECOND).await;
    heal(&nodes);
    let mut worst = Duration::ZERO;
    for pod in &pods {
        worst = worst.max(time_to_store(pod, died()).await);
        sleep(SECOND).await;
    }
    assert_at_most("a death in the 8 s after a blip", worst, 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn nodes_that_get_401_do_not_take_the_retries_of_a_healthy_nodes_pods() {
    for count in [50, 200] {
        let fleet = Fleet::start(Config::for_nodes());
        let pods = fleet.create("n0", 0..10).await;
        let nodes = fleet.at_rest(1 + count).await;
        for Registered { proxy, handle, .. } in &nodes[1..] {
            spoil(proxy, unauthorized);
            proxy.cut_watches();
            handle.set_ready(false, "Changed", "").unwrap();
        }
        sleep(20 * SECOND).await;
        nodes[0].proxy.set(|sent| if sent.is_write() { Fault::code(503) } else { Fault::None });
        let pods = make_ready(&nodes[0].node, &pods);
        sleep(30 * SECOND).await;
        nodes[0].proxy.heal();
        let wait = time_until(|| pods.iter().all(|pod| pod.confirmed().is_ok())).await;
        assert_at_most(&format!("beside {count} nodes that get 401"), wait, 15 * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_own_list_fails_after_a_restart_is_read_and_is_ready() {
    let fleet = Fleet::start(Config::for_nodes());
    fleet.at_rest(1).await;
    let fleet = fleet.restart(60 * SECOND).await;
    mark_unknown(&fleet, 1).await;
    fleet.register(1)[0].proxy.set(|sent| {
        let is_list_of_nodes = sent.resource == Some(Resource::Node) && sent.verb == Kind::List;
        if is_list_of_nodes { Fault::code(503) } else { Fault::None }
    });
    assert_at_most("until it is Ready", time_until_ready(&fleet, 1).await, 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn watches_come_back_while_the_changes_of_nodes_fill_their_budget() {
    let fleet = Fleet::start(Config::for_nodes().node_budget(Budget::new(10.0, 100)));
    let nodes = fleet.at_rest(30).await;
    for Registered { handle, .. } in &nodes {
        let handle = handle.clone();
        tokio::spawn(async move {
            for free in 1.. {
                let capacity = from_value(json!({"example.com/port": free.to_string()})).unwrap();
                handle.update(|status| status.capacity.clone_from(&capacity)).unwrap();
                sleep(SECOND).await;
            }
        });
    }
    sleep(10 * SECOND).await;
    for Registered { proxy, .. } in &nodes {
        proxy.set(|sent| {
            let is_list_or_watch = matches!(sent.verb, Kind::List | Kind::Watch);
            if is_list_or_watch { Fault::code(503) } else { Fault::None }
        });
        proxy.cut_watches();
    }
    sleep(12 * SECOND).await;
    assert_eq!(fleet.writer.stats().nodes_disconnected, 30);
    heal(&nodes);
    let wait = time_until(|| fleet.writer.stats().nodes_disconnected == 0).await;
    assert_at_most("until all watches of pods are open", wait, 20 * SECOND);
}

/// What a kubelet sends in the first and in the second minute in which its requests fail at once:
///
/// - Its Node's status: five tries every 10 s.
/// - Its Lease: five tries, and then waits that double from 0.2 s to 7 s.
/// - Five reflectors, for pods, its Node, Services, CSIDrivers and RuntimeClasses. Each waits 1.2 s
///   on average at first, which doubles up to 45 s.
const KUBELET_IN_AN_OUTAGE: [f64; 2] =
    [30.0 + 18.0 + 5.0 * 6.0, 30.0 + 60.0 / 7.0 + 5.0 * 60.0 / 45.0];
/// It also tries each pod whose status is not stored every 10 s.
const KUBELET_TRIES_OF_A_POD_A_MINUTE: f64 = 6.0;
/// When the server is back, each reflector lists and watches, and the kubelet reads its Lease, renews
/// it twice in the 15 s that are counted here, and writes its Node.
const KUBELET_TO_RECOVER: f64 = 5.0 * 2.0 + 4.0;
/// It reads and writes each pod whose status is not stored.
const KUBELET_TO_RECOVER_A_POD: f64 = 2.0;

/// Each node has a change of its Node, and of `pods_on_each` pods, that it cannot store.
async fn compare_an_outage_with_kubelets(count: usize, pods_on_each: usize) {
    println!("{count} nodes of {pods_on_each} pods, in requests a node");
    let fleet = Fleet::start(Config::for_nodes());
    let create = async |number| fleet.create(&format!("n{number}"), 0..pods_on_each).await;
    let pods = join_all((0..count).map(create)).await;
    let nodes = fleet.at_rest(count).await;
    let requests_a_node = async |time| {
        let proxies = || nodes.iter().map(|registered| &registered.proxy);
        for proxy in proxies() {
            proxy.clear_log();
        }
        sleep(time).await;
        proxies().flat_map(Proxy::log).count() as f64 / count as f64
    };
    lose_all_requests(&nodes);
    for (Registered { node, handle, .. }, pods) in nodes.iter().zip(&pods) {
        handle.update(|status| status.phase = Some("Running".into())).unwrap();
        make_ready(node, pods);
    }
    for kubelet in KUBELET_IN_AN_OUTAGE {
        let limit = kubelet + KUBELET_TRIES_OF_A_POD_A_MINUTE * pods_on_each as f64;
        assert_at_most("- a minute of the outage", requests_a_node(60 * SECOND).await, limit);
    }

    mark_unknown(&fleet, count).await;
    heal(&nodes);
    let (requests, wait) =
        tokio::join!(requests_a_node(15 * SECOND), time_until_ready(&fleet, count));
    let limit = KUBELET_TO_RECOVER + KUBELET_TO_RECOVER_A_POD * pods_on_each as f64;
    assert_at_most("- as it ends", requests, limit);
    assert_at_most("- until all are Ready", wait, 15 * SECOND);
    let stats = fleet.writer.stats();
    assert_eq!((stats.nodes_disconnected, stats.oldest_unconfirmed), (0, None));
}

#[tokio::test(start_paused = true)]
async fn an_outage_and_its_end_cost_no_more_requests_than_as_many_kubelets_would_make() {
    for (nodes, pods_on_each) in [(1, 0), (10, 0), (5, 10), (60, 1), (200, 0)] {
        compare_an_outage_with_kubelets(nodes, pods_on_each).await;
    }
}
