//! Requests and sockets on a real server, with each node's own identity.

use crate::fleet::{HOUR, create, node_name, running};
use kube::config::{KubeConfigOptions, Kubeconfig};
use podstatus::{Budget, Config, Transport, Writer};
use std::time::{Duration, Instant};
use tokio::time::sleep;

const NODES: usize = 200;
const PODS: usize = 3000;

pub(crate) async fn report() {
    let admin = kube::Client::try_from(read(setting("PODSTATUS_ADMIN_KUBECONFIG")).await).unwrap();
    let pods = create(&kube::Api::namespaced(admin, "default"), 0..PODS, |pod| pod % NODES).await;
    // The administrator's connections close with its client.
    sleep(Duration::from_secs(1)).await;
    let sockets_before = open_sockets();

    let writer = Writer::for_nodes(Config::for_nodes().budget(Budget::new(500.0, 1000))).unwrap();
    for name in (0..NODES).map(node_name) {
        writer.add_node(&name, node_transport(&name).await).unwrap();
    }
    let (began, mut most_sockets) = (Instant::now(), 0);
    let work = async {
        for ready in [false, true] {
            for pod in pods.iter() {
                writer.track(pod).unwrap().publish(running(ready)).unwrap();
            }
            assert_eq!(writer.flush(HOUR).await, []);
        }
    };
    let count_sockets = async {
        loop {
            most_sockets = most_sockets.max(open_sockets() - sockets_before);
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! { () = work => {}, () = count_sockets => {} }

    let requests = writer.stats().requests;
    println!(
        "{NODES} nodes, {PODS} pods, {} changes in {:.0?}: {requests:?}",
        2 * PODS,
        began.elapsed()
    );
    println!("- requests a change: {:.3}", requests.total() as f64 / (2 * PODS) as f64);
    println!("- sockets a node, at most: {:.2}", most_sockets as f64 / NODES as f64);
}

pub(crate) async fn node_transport(name: &str) -> Transport {
    let path = format!("{}/{name}.kubeconfig", setting("PODSTATUS_NODE_KUBECONFIGS"));
    Transport::from_kube_config(read(path).await).unwrap()
}

pub(crate) fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use scripts/cluster"))
}

pub(crate) async fn read(path: String) -> kube::Config {
    let file = Kubeconfig::read_from(path).unwrap();
    let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
    let mut config = config.unwrap();
    config.proxy_url = None;
    config
}

fn open_sockets() -> usize {
    let targets = std::fs::read_dir("/proc/self/fd")
        .unwrap()
        .filter_map(|fd| fd.ok()?.path().read_link().ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}
