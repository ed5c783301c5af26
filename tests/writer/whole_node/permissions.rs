//! A whole node under a service account.

use super::*;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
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

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn the_rbac_manifest_is_enough_for_a_whole_node() {
    let world = World::real().await;
    let objects = crate::real_only::manifest(&world.namespace);
    create(&world, &objects[0]).await;
    let accounts = Api::<ServiceAccount>::namespaced(world.admin.clone(), &world.namespace);
    let (params, request) = (Default::default(), json!({"spec": {}}));
    let token: TokenRequest =
        accounts.create_subresource("token", &world.namespace, &params, &request).await.unwrap();
    let mut as_account = world.direct_config().await;
    as_account.auth_info.token = untyped(&token)["status"]["token"].as_str().map(Into::into);

    let writer = Writer::start(as_account, world.config()).unwrap();
    let me = writer.register(manifest(json!({}))).unwrap();
    let Some(NodeChange::Trouble(Obstacle::NotPermitted { permission, .. })) =
        me.changes().next().await
    else {
        panic!("no permission was missed");
    };
    assert!(["list nodes", "get leases"].contains(&permission), "{permission}");

    for object in &objects[1..] {
        create(&world, object).await;
    }
    until(async || writer.stats().leases.renewed >= 2).await;
    world.mark_unknown().await;
    until(async || world.readiness().await == "True").await;
    for _ in 0..2 {
        me.event(EventType::Normal, "Starting", "");
        writer.flush(PATIENCE).await;
    }
    assert_eq!(world.events_about("Node", &world.node, &world.node).await[0]["count"], 2);
}
