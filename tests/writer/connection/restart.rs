//! What many nodes cost a server that has just come back.

use super::{burst, control, impersonating};
use crate::support::*;
use futures_util::{StreamExt, stream};
use podstatus::{Config, Writer};
use serde_json::json;
use tokio::time::Instant;

const NODES: usize = 200;

/// The sum of the server's series of this name that have all these labels.
fn metric(metrics: &str, name: &str, labels: &[&str]) -> f64 {
    let is_wanted = |line: &&str| {
        line.starts_with(&format!("{name}{{")) && labels.iter().all(|label| line.contains(label))
    };
    let values = metrics.lines().filter(is_wanted).map(|line| line.rsplit(' ').next().unwrap());
    values.fold(0.0, |sum, value| sum + value.parse::<f64>().unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn two_hundred_writers_recover_from_a_restart_with_no_consistent_list() {
    let world = World::real_and_alone().await;
    let start = async |number| {
        let node = format!("one-of-many-{number}");
        let pod = world.create(&node, json!({"spec": {"nodeName": node}})).await;
        let writer = Writer::start(impersonating(&node), Config::for_node(node).shards(1)).unwrap();
        let pod = writer.track(&pod).unwrap();
        burst(std::slice::from_ref(&pod), "before").await;
        (writer, pod)
    };
    let (writers, pods): (Vec<_>, Vec<_>) =
        stream::iter(0..NODES).map(start).buffered(8).unzip().await;
    let health = || writers.iter().map(|writer| writer.stats().watch.unwrap());
    until(async || health().all(|health| health.connected)).await;

    control(&["restart"]).await;
    let ready = Instant::now();
    until(async || health().all(|health| health.connected && health.failures > 0)).await;
    let recovery = ready.elapsed();
    // Only a watch that works shows this.
    for pod in &pods {
        world
            .patch_status(&pod.id().name, json!({"conditions": [condition("Ready", false)]}))
            .await;
    }
    until(async || writers.iter().all(|writer| writer.stats().repairs == 1)).await;
    let request = http::Request::get("/metrics").body(Vec::new()).unwrap();
    let metrics = world.admin.request_text(request).await.unwrap();

    // The server's counters began at the restart. Filling its cache reads each pod once.
    let of_pods = |name| metric(&metrics, name, &["pods\""]);
    let answered = |verb, code| {
        metric(&metrics, "apiserver_request_total", &["resource=\"pods\"", verb, code])
    };
    let stored = kube::Api::<k8s_openapi::api::core::v1::Pod>::all(world.admin.clone());
    let stored = stored.list_metadata(&Default::default()).await.unwrap().items.len();
    let from_etcd = of_pods("apiserver_storage_list_fetched_objects_total");
    println!(
        "{NODES} writers, {stored} pods: all watching {recovery:.1?} after the server was ready; \
         {} tries failed; the server answered {} lists and turned down {} lists and {} watches; \
         etcd served {} lists and {from_etcd} pods",
        health().map(|health| health.failures).sum::<u64>(),
        answered("\"LIST\"", "code=\"200\""),
        answered("\"LIST\"", "code=\"4"),
        answered("\"WATCH\"", "code=\"4"),
        of_pods("apiserver_storage_list_total"),
    );
    assert_eq!(from_etcd, stored as f64);
    assert_eq!(of_pods("apiserver_watch_cache_consistent_read_total"), 0.0);
}
