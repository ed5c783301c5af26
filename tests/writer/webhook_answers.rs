//! What the real server answers for a webhook. Tests on the stand-in inject these same answers.

use crate::support::*;
use kube::api::{Patch, PatchParams};
use serde_json::json;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn the_server_names_a_webhook_that_denies_or_fails() {
    let world = World::real().await;
    let webhook = Webhook::install(&world, json!({"timeoutSeconds": 2})).await;
    world.create("selected", Webhook::selected()).await;
    world.create("other", json!({})).await;
    for (verdict, code, words) in [
        (Verdict::Deny(429), 429, "admission webhook \"test.example.com\" denied the request"),
        (Verdict::Down, 500, "Internal error occurred: failed calling webhook"),
        (Verdict::Hang, 500, "Internal error occurred: failed calling webhook"),
    ] {
        webhook.set(verdict);
        let status = json!({"message": format!("{verdict:?}")});
        let patch = Patch::Merge(json!({"status": status}));
        let answer = world.pods.patch_status("selected", &PatchParams::default(), &patch).await;
        let Err(kube::Error::Api(refusal)) = answer else { panic!("{verdict:?}: {answer:?}") };
        assert_eq!(refusal.code, code);
        assert!(refusal.message.starts_with(words), "{}", refusal.message);
        world.patch_status("other", status).await;
    }
    webhook.set(Verdict::Allow);
    world.patch_status("selected", json!({"message": "allowed"})).await;
}
