//! A writer on the stand-in, with each scripted answer in place of one real answer to its verb.

use super::script::{PATIENCE, scripted};
use super::{Answer, NODE};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::api::{Api, DeleteParams, PostParams};
use podstatus::{Config, Writer, testing::StandIn};
use serde_json::{from_value, json};
use std::time::Duration;

pub(super) async fn check(script: Vec<Answer>) {
    let all_noise = script.iter().all(Answer::is_noise);
    let server = StandIn::new();
    let pods = Api::<Pod>::default_namespaced(server.client());
    let pod = json!({
        "metadata": {"name": "web"},
        "spec": {"nodeName": NODE, "containers": [{"name": "app", "image": "app"}]},
    });
    let pod = pods.create(&PostParams::default(), &from_value(pod).unwrap()).await.unwrap();

    let client = scripted(server.node_client(NODE), script);
    let writer = Writer::with_client(client, Config::for_node(NODE).clock(server.clock())).unwrap();
    let handle = writer.track(&pod).unwrap();
    for phase in ["Pending", "Running"] {
        let status = PodStatus { phase: Some(phase.to_owned()), ..PodStatus::default() };
        let published = handle.publish(status);
        let unconfirmed = writer.flush(if all_noise { PATIENCE } else { PATIENCE / 60 }).await;
        if all_noise {
            assert!(published.is_ok() && unconfirmed.is_empty(), "{published:?} {unconfirmed:?}");
            let stored = server.pod("default", "web").and_then(|pod| pod.status?.phase);
            assert_eq!(stored.as_deref(), Some(phase));
        }
    }

    // A forged answer may have led the writer to delete the pod already.
    _ = pods.delete("web", &DeleteParams::default()).await;
    drop(handle.finish());
    tokio::time::sleep(Duration::from_secs(5)).await;
    writer.shutdown(Duration::from_secs(5)).await;
}
