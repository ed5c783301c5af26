//! The cases that depend on the real server's own answers. Each has the server to itself.

use super::mirrors::{manifest, mirror, names_an_obstacle};
use crate::support::*;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Api, Patch, PatchParams};
use podstatus::{Budget, Writer};
use serde_json::json;
use tokio::time::sleep;

async fn check_behind_a_webhook(verdict: Verdict, count: usize) {
    let world = World::real_and_alone().await;
    let webhook = Webhook::install(&world, json!({})).await;
    let config = world.config().budget(Budget::default());
    let writer = Writer::start(world.direct_config().await, config).unwrap();
    let mut pods = Vec::new();
    for number in 0..count + 2 {
        let changes = if number < count { Webhook::selected() } else { json!({}) };
        let pod = writer.track(&world.create(&format!("pod-{number}"), changes).await).unwrap();
        pod.publish(running(false)).unwrap().await.unwrap();
        pods.push(pod);
    }
    let (selected, healthy) = pods.split_at(count);
    // The healthy pods have now had more writes than the others, and so rank below them.
    for number in 0..3 {
        wait_for(publish_all(healthy, &running(false).saying(number))).await;
    }
    // The budget fills again.
    sleep(seconds(2)).await;

    webhook.set(verdict);
    publish_all(selected, &running(true));
    let mut bounds = Bounds::default();
    for (pod, delay) in healthy.iter().zip([millis(100), seconds(3)]) {
        sleep(delay).await;
        let wait = wait_for([pod.publish(running(true)).unwrap()]).await;
        bounds.at_most(format!("{verdict:?} for {count} pods, after {delay:?}"), wait, seconds(2));
    }
    assert!(selected.iter().all(|pod| pod.confirmed().is_err()));
    bounds.check();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_webhook_selected_by_label_is_down() {
    check_behind_a_webhook(Verdict::Down, 40).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_webhook_selected_by_label_hangs_for_more_pods_than_the_cap() {
    check_behind_a_webhook(Verdict::Hang, 70).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_mirror_whose_namespace_was_finalized_by_force_backs_off() {
    let world = World::real().await;
    world.create("pod", mirror()).await;
    let namespaces = Api::<Namespace>::all(world.admin.clone());
    namespaces.delete(&world.namespace, &Default::default()).await.unwrap();
    let bare: Namespace = typed(json!({"metadata": {"name": world.namespace}, "spec": {}}));
    let options = Default::default();
    namespaces.replace_subresource("finalize", &world.namespace, &options, &bare).await.unwrap();
    // Admission goes by a cache of the namespaces.
    let nothing = Patch::Merge(json!({}));
    let params = PatchParams::default();
    until(async || world.pods.patch_status("pod", &params, &nothing).await.is_err()).await;

    let writer = world.start(world.config().budget(Budget::default()));
    let pod = writer.track_static(&manifest(&world, "local")).unwrap();
    pod.publish(running(true)).unwrap();
    sleep(seconds(10)).await;
    let mut bounds = Bounds::default();
    bounds.at_most("requests in 10 s", world.requests().len(), 20);
    bounds.at_most("unnamed obstacles", usize::from(!names_an_obstacle(&pod)), 0);
    bounds.check();
}
