//! A whole node under a service account with the roles of `deploy/rbac.yaml`.

use super::*;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use k8s_openapi::api::flowcontrol::v1::PriorityLevelConfiguration;
use podstatus::{EventType, NodeChange, Obstacle};

async fn create(world: &World, object: &Value) {
    let api =
        if object["apiVersion"] == "v1" { "/api/v1" } else { "/apis/rbac.authorization.k8s.io/v1" };
    let scope = object["metadata"]["namespace"].as_str().map(|it| format!("/namespaces/{it}"));
    let kind = object["kind"].as_str().unwrap().to_lowercase();
    let request = http::Request::post(format!("{api}{}/{kind}s", scope.unwrap_or_default()));
    let request =
        request.header("content-type", "application/json").body(object.to_string().into());
    world.admin.request::<Value>(request.unwrap()).await.unwrap();
}

/// Creates the file's service account, with no role yet, and returns a client configuration for it.
async fn service_account(world: &World) -> kube::Config {
    create(world, &crate::real_only::manifest(&world.namespace)[0]).await;
    config_of_account(world, &world.namespace).await
}

/// The account is in `namespace`, and is named after the test's own namespace.
async fn config_of_account(world: &World, namespace: &str) -> kube::Config {
    let accounts = Api::<ServiceAccount>::namespaced(world.admin.clone(), namespace);
    let (params, request) = (Default::default(), json!({"spec": {}}));
    let token: TokenRequest =
        accounts.create_subresource("token", &world.namespace, &params, &request).await.unwrap();
    let mut config = world.direct_config().await;
    config.auth_info.token = untyped(&token)["status"]["token"].as_str().map(Into::into);
    config
}

/// Creates the roles and bindings whose names end with one of `roles`. The role for pods has no ending.
async fn grant(world: &World, roles: &[&str]) {
    for object in &crate::real_only::manifest(&world.namespace)[1..] {
        let is_named = |role| object["metadata"]["name"] == format!("{}{role}", world.namespace);
        if roles.iter().any(is_named) {
            create(world, object).await;
        }
    }
}

async fn restart_the_server(flags: &[&str]) {
    let mut command = std::process::Command::new(cluster_setting("PODSTATUS_CONTROL"));
    command.arg("restart").args(flags);
    assert!(
        tokio::task::spawn_blocking(move || command.status()).await.unwrap().unwrap().success()
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn each_role_is_enough_for_its_job_and_allows_what_the_file_says() {
    let world = World::real().await;
    let account = service_account(&world).await;
    let client = kube::Client::try_from(account.clone()).unwrap();
    let writer = Writer::start(account, world.config()).unwrap();
    let relabel =
        Patch::Merge(json!({"metadata": {"labels": {"node-restriction.kubernetes.io/a": "b"}}}));

    grant(&world, &["", "-events"]).await;
    let created = world.create("pod", json!({})).await;
    let pod = writer.track(&created).unwrap();
    pod.publish(running(true)).unwrap().await.unwrap();
    for count in [1, 2] {
        pod.event(EventType::Normal, "Started", "");
        until(async || {
            let events = world.events_about("Pod", "pod", uid(&created)).await;
            events.first().is_some_and(|event| event["count"] == count)
        })
        .await;
    }
    let pods = Api::<Pod>::namespaced(client.clone(), &world.namespace);
    let relabelled = pods.patch_status("pod", &as_another_client(), &relabel).await.unwrap();
    assert_eq!(relabelled.metadata.labels.unwrap().len(), 1);

    let me = writer.register(manifest(json!({}))).unwrap();
    let Some(NodeChange::Trouble(Obstacle::NotPermitted { permission, .. })) =
        me.changes().next().await
    else {
        panic!("no permission was missed");
    };
    assert!(["list nodes", "get nodes", "get leases"].contains(&permission), "{permission}");
    assert!(world.stored_node().await.is_null());

    grant(&world, &["-whole-node", "-lease"]).await;
    until(async || writer.stats().leases.renewed >= 2).await;
    world.mark_unknown().await;
    until(async || world.readiness().await == "True").await;
    let relabelled =
        Api::<Node>::all(client).patch_status(&world.node, &as_another_client(), &relabel).await;
    assert_eq!(
        relabelled.unwrap().metadata.labels.unwrap()["node-restriction.kubernetes.io/a"],
        "b"
    );
}

/// The priority level in which the server queues a read of a Lease by the account in `namespace`.
async fn priority_level_of_leases(world: &World, namespace: &str) -> String {
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": world.namespace, "namespace": namespace}});
    create(world, &account).await;
    let config = config_of_account(world, namespace).await;

    // The server chooses the level before it authorizes the request, so the account needs no role.
    let path = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/any";
    let request = http::Request::get(path).body(kube::client::Body::empty()).unwrap();
    let answer = kube::Client::try_from(config).unwrap().send(request).await.unwrap();
    let uid = answer.headers()["x-kubernetes-pf-prioritylevel-uid"].to_str().unwrap();
    let levels = Api::<PriorityLevelConfiguration>::all(world.admin.clone());
    let levels = levels.list(&Default::default()).await.unwrap();
    let level = levels.into_iter().find(|level| level.metadata.uid.as_deref() == Some(uid));
    level.unwrap().metadata.name.unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn an_account_in_kube_system_shares_the_level_of_leader_elections() {
    let world = World::real().await;
    assert_eq!(priority_level_of_leases(&world, "kube-system").await, "leader-election");
    assert_eq!(priority_level_of_leases(&world, &world.namespace).await, "workload-low");
}

/// These two share a test because each needs the server restarted with a flag, and again without.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_node_copes_with_enforced_owner_references_and_with_a_feature_gate() {
    let world = World::real_and_alone().await;
    let account = service_account(&world).await;
    grant(&world, &["", "-whole-node", "-lease"]).await;
    world.create_ownerless_lease().await;
    // With the gate off, the server drops the field from a Node that is created. From 1.35 on, the
    // first gate is locked and the second exists.
    let (gate, field, value) = if world.minor < 35 {
        ("SupplementalGroupsPolicy", "features", json!({"supplementalGroupsPolicy": true}))
    } else {
        ("NodeDeclaredFeatures", "declaredFeatures", json!(["New"]))
    };
    let plugin = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";
    restart_the_server(&[plugin, &format!("--feature-gates={gate}=false")]).await;

    let writer = Writer::start(account, world.config()).unwrap();
    let me = writer.register(manifest(json!({"status": {field: value}}))).unwrap();
    me.stored().await.unwrap();
    // The first renewal may come before the Node is known, and then does not try to set an owner.
    until(async || writer.stats().leases.renewed >= 2).await;
    assert!(world.stored_lease().await["metadata"]["ownerReferences"].is_null());
    assert_ne!(world.node_status().await[field], value);

    restart_the_server(&[&format!("--feature-gates={gate}=true")]).await;
    // This write stands for the report at rest, which is five minutes away.
    me.set_ready(true, "Again", "").unwrap().await.unwrap();
    assert_eq!(world.node_status().await[field], value);
    // Where the gate is off by default, the other tests must find it so.
    if world.minor < 33 || world.minor == 35 {
        restart_the_server(&[]).await;
    }
}
