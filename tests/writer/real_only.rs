//! What only a real server can show: its death, and its RBAC.

use crate::support::*;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use kube::api::{Api, Patch, PatchParams};
use podstatus::{Error, EventKind, Obstacle, Writer};
use serde_json::{Value, json};
use std::time::Duration;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn five_hundred_pods_end_at_their_last_status_though_the_server_is_killed() {
    let world = World::real_and_alone().await;
    let writer =
        Writer::start(world.direct_config().await, world.config().max_in_flight(16)).unwrap();
    let pods: Vec<_> =
        writer.track_all(&world.create_many(500).await).into_iter().map(Result::unwrap).collect();
    let publish_all = |round: u32| {
        for pod in &pods {
            pod.publish(running(round.is_multiple_of(2)).saying(round)).unwrap();
        }
    };
    publish_all(0);
    until(async || writer.stats().requests.applied + writer.stats().requests.patched >= 100).await;

    let mut restart =
        std::process::Command::new(cluster_setting("PODSTATUS_RESTART_APISERVER")).spawn().unwrap();
    let mut round = 0;
    while restart.try_wait().unwrap().is_none() {
        round += 1;
        publish_all(round);
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    assert!(restart.wait().unwrap().success());
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert!(writer.stats().requests.failed > 0);

    let last = round.to_string();
    let stored = world.pods.list(&Default::default()).await.unwrap().items;
    assert_eq!(stored.iter().filter(|pod| untyped(&pod.status)["message"] == last).count(), 500);
}

/// The manifest's documents, moved to the test's namespace.
pub(crate) fn manifest(namespace: &str) -> Vec<Value> {
    let text = include_str!("../../deploy/rbac.yaml")
        .replace("node-agent-pod-status", namespace)
        .replace("node-agent", namespace)
        .replace("kube-system", namespace);
    serde_saphyr::from_multiple(&text).unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn the_rbac_manifest_is_enough_and_each_missing_permission_is_named() {
    let world = World::real().await;
    let (name, admin) = (world.namespace.as_str(), || world.admin.clone());
    let [account, role, binding] = manifest(name)[..3].to_vec().try_into().unwrap();
    let accounts = Api::<ServiceAccount>::namespaced(admin(), name);
    accounts.create(&Default::default(), &typed(account)).await.unwrap();
    Api::<ClusterRoleBinding>::all(admin())
        .create(&Default::default(), &typed(binding))
        .await
        .unwrap();
    let token: TokenRequest = accounts
        .create_subresource("token", name, &Default::default(), &json!({"spec": {}}))
        .await
        .unwrap();
    let mut as_account = world.direct_config().await;
    as_account.auth_info.token = untyped(&token)["status"]["token"].as_str().map(Into::into);

    // Granted one at a time, each when the writer names it, until they are the manifest's.
    let mut granted: Vec<Value> = Vec::new();
    let mut grant = async |permission: &str| {
        let (verb, resource) = permission.split_once(' ').unwrap();
        granted.push(json!({"apiGroups": [""], "resources": [resource], "verbs": [verb]}));
        let role = Patch::Apply(merged(role.clone(), json!({"rules": granted})));
        Api::<ClusterRole>::all(admin())
            .patch(name, &PatchParams::apply("test"), &role)
            .await
            .unwrap();
    };
    let lacks = |obstacle: Option<Obstacle>, wanted| matches!(obstacle, Some(Obstacle::NotPermitted { permission, .. }) if permission == wanted);

    let writer = Writer::start(as_account, world.config()).unwrap();
    let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
    let pod_obstacle =
        || if let Err(Error::Pending(obstacle)) = pod.confirmed() { obstacle } else { None };
    world.delete("pod", 30).await;
    let finished = pod.finish();
    until(async || lacks(pod_obstacle(), "list pods")).await;
    grant("list pods").await;
    until(async || lacks(writer.stats().watch.unwrap().last_error, "watch pods")).await;
    grant("watch pods").await;
    for permission in ["patch pods/status", "delete pods"] {
        until(async || lacks(pod_obstacle(), permission)).await;
        grant(permission).await;
    }
    finished.await.unwrap();
    assert!(matches!(
        world.events()[..],
        [EventKind::NotPermitted(_), EventKind::NotPermitted(_), EventKind::Deleted]
    ));

    // Without `get`, each read costs a list as well.
    let listed = role["rules"].as_array().unwrap().iter().flat_map(|rule| {
        let verbs = rule["verbs"].as_array().unwrap().iter();
        verbs.map(move |verb| {
            format!("{} {}", verb.as_str().unwrap(), rule["resources"][0].as_str().unwrap())
        })
    });
    assert_eq!(
        listed.collect::<Vec<_>>(),
        ["get pods", "list pods", "watch pods", "delete pods", "patch pods/status"]
    );
}
