//! One answer to one request.

use super::{Answer, NODE};
use crate::api::{Api, ApiError, Client, Follower, Guard, ListGate, Obstacle, Skew, Verb, follow};
use crate::pod::model::{CanonicalForm, ObservedPod, on_node};
use crate::pod::sync::body::json_patch_body;
use crate::transport::Transport;
use http::Response;
use kube::client::Body;
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{convert::Infallible, future::ready, time::Duration};

pub(super) async fn check(answer: &Answer) {
    if matches!(answer.verb, Verb::List | Verb::Watch) {
        check_following(answer).await;
    }
    let Err(fault) = request(answer).await else {
        return assert!(answer.code.is_success(), "a failure is taken for a success");
    };
    if answer.code == 429 && !String::from_utf8_lossy(&answer.body).contains("denied") {
        assert!(matches!(fault, ApiError::Obstacle(Obstacle::Throttled { .. })), "{fault:?}");
    }
    if answer.is_noise() || answer.code.is_success() {
        // A whole list that lacks the pod is evidence.
        let is_list = matches!(answer.verb, Verb::List | Verb::Watch) && !answer.is_noise();
        let has_evidence = is_list && fault == ApiError::Gone;
        assert!(has_evidence || matches!(fault, ApiError::Obstacle(_)), "no evidence: {fault:?}");
    }
    if let ApiError::UnknownFields(paths, _) = fault {
        learning_ends(&paths);
    }
}

async fn request(answer: &Answer) -> Result<(), ApiError> {
    let given = answer.clone();
    let api = api(move |_| given.response());
    let metadata =
        json!({"name": "web", "namespace": "default", "uid": "1", "resourceVersion": "1"});
    let pod: ObservedPod =
        serde_json::from_str(&json!({"metadata": metadata}).to_string()).expect("a pod");

    match answer.verb {
        Verb::Apply | Verb::MergePatch | Verb::JsonPatch | Verb::Create | Verb::Put => {
            read(&api.write_status(answer.verb, &pod, Vec::new()).await?)
        }
        Verb::Get => read(&api.get(&pod.namespace, &pod.name).await?),
        Verb::List | Verb::Watch => {
            read(&api.find(&pod.namespace, &pod.name, &[on_node(NODE)]).await?)
        }
        Verb::Delete => _ = api.delete(&pod).await?,
    }
    Ok(())
}

fn api(answer: impl Fn(&str) -> Response<Body> + Send + Sync + 'static) -> Api<ObservedPod> {
    let transport = Transport::new(move |request| {
        ready(Ok::<_, Infallible>(answer(request.uri().query().unwrap_or_default())))
    });
    Client::new(transport, "fuzz", Duration::from_secs(10)).for_kind()
}

/// Gives `answer` to every list, or to every watch, for a minute.
async fn check_following(answer: &Answer) {
    let given = answer.clone();
    let requests = Arc::new(AtomicU32::new(0));
    let counted = requests.clone();
    let api = api(move |query| {
        counted.fetch_add(1, Relaxed);
        if given.verb == Verb::List || query.contains("watch=true") {
            given.response()
        } else {
            Response::new(br#"{"metadata":{"resourceVersion":"1"},"items":[]}"#.to_vec().into())
        }
    });
    let reader = Reader { is_noise: answer.is_noise() && answer.verb == Verb::List };
    let fields = [on_node(NODE)];
    let following = follow(&api, &OpenGate, NODE, &fields, Duration::from_secs(45), reader);
    _ = tokio::time::timeout(Duration::from_secs(60), following).await;
    assert!(requests.load(Relaxed) < 60, "one answer causes a flood of requests");
}

struct OpenGate;

impl ListGate for OpenGate {
    type Turn = ();

    async fn before_list(&self, _: podstatus::Level) {}
}

struct Reader {
    is_noise: bool,
}

impl Follower<ObservedPod> for Reader {
    fn list_begins(&mut self) {}

    fn listed(&mut self, pod: ObservedPod, _: &str) {
        read(&pod);
    }

    fn list_ends(&mut self) {
        assert!(!self.is_noise, "noise is taken for a whole list");
    }

    fn changed(&mut self, pod: ObservedPod, _: &str) {
        read(&pod);
    }

    fn deleted(&mut self, pod: ObservedPod, _: &str) {
        read(&pod);
    }

    fn connected(&mut self) {}

    fn failed(&mut self, _: Obstacle) {}
}

/// Does with a pod what the writer would.
fn read(view: &ObservedPod) {
    let end = view.status.terminal_phase();
    let Ok(typed) = view.status.typed() else {
        return;
    };
    if end.is_some() {
        assert!(
            matches!(typed.phase.as_deref(), Some("Succeeded" | "Failed")),
            "two readings of the phase disagree"
        );
    }
    let status = serde_json::to_value(typed).expect("a status has a JSON form");
    let meaning = CanonicalForm::of(&status);
    assert!(!meaning.exceeds(&meaning));
    // No status that a server sends may make this panic.
    json_patch_body(
        view,
        view.status.json().unwrap_or_default(),
        &status,
        status.clone(),
        Guard::Status,
    );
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
