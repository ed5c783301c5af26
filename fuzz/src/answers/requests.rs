//! One answer to one request.

use super::{Answer, NODE};
use crate::api::{Api, Fault, Guard, Obstacle, Skew, Verb, View, WatchEvent, patch_body};
use crate::status::Meaning;
use serde_json::json;
use std::{convert::Infallible, future::ready, time::Duration};

pub(super) async fn check(answer: &Answer) {
    let Err(fault) = request(answer).await else {
        return assert!(answer.code.is_success(), "a failure is taken for a success");
    };
    if answer.code == 429 {
        assert!(matches!(fault, Fault::Obstacle(Obstacle::Throttled { .. })), "{fault:?}");
    }
    if answer.is_noise() || answer.code.is_success() {
        assert!(matches!(fault, Fault::Obstacle(_)), "a verdict without evidence: {fault:?}");
    }
    if let Fault::UnknownFields(paths, _) = fault {
        learning_ends(&paths);
    }
}

async fn request(answer: &Answer) -> Result<(), Fault> {
    let given = answer.clone();
    let service = tower::service_fn(move |_| ready(Ok::<_, Infallible>(given.response())));
    let api = Api {
        client: kube::Client::new(service, "default"),
        field_manager: "fuzz".to_owned(),
        timeout: Duration::from_secs(10),
    };
    let metadata =
        json!({"name": "web", "namespace": "default", "uid": "1", "resourceVersion": "1"});
    let pod: View =
        serde_json::from_str(&json!({"metadata": metadata}).to_string()).expect("a pod");

    match answer.verb {
        Verb::Apply | Verb::Patch => read(&api.write(answer.verb, &pod, Vec::new()).await?),
        Verb::Get => read(&api.get(&pod.namespace, &pod.name).await?),
        Verb::List => api.list(NODE).await?.items.iter().flatten().for_each(read),
        Verb::Delete => _ = api.delete(&pod).await?,
        Verb::Watch => {
            let mut watch = api.watch(NODE, "1", Duration::from_secs(60)).await?;
            while let Some(event) = watch.next().await? {
                if let WatchEvent::Changed(view) | WatchEvent::Deleted(view) = event {
                    read(&view);
                }
            }
        }
    }
    Ok(())
}

/// Does with a pod what the writer would.
fn read(view: &View) {
    let end = view.terminal_phase();
    let Ok(typed) = view.typed_status() else {
        return;
    };
    if end.is_some() {
        assert!(crate::status::is_terminal(&typed), "two readings of the phase disagree");
    }
    let status = serde_json::to_value(typed).expect("a status has a JSON form");
    let meaning = Meaning::of(&status);
    assert!(!meaning.exceeds(&meaning));
    // No status that a server sends may make this panic.
    patch_body(view, &status, status.clone(), Guard::Status);
}

/// The same complaint must not have the same status sent for ever.
fn learning_ends(paths: &[Vec<String>]) {
    let mut status = json!({
        "observedGeneration": 1,
        "conditions": [{"type": "Ready", "observedGeneration": 1}],
        "containerStatuses": [{"name": "app", "stopSignal": "SIGTERM", "user": {"linux": {}}}],
    });
    let (mut skew, sent) = (Skew::default(), status.clone());
    let helps = skew.learn(paths, sent.clone(), Duration::ZERO);
    status = skew.unknown_fields(Duration::ZERO).strip(&status);
    assert_eq!(helps, status != sent);
    assert!(!skew.learn(paths, status, Duration::ZERO));
}
