//! Every version of every pod, and the promise that none of them tells a wrong story.

use crate::spec::GATE;
use crate::status::{Container, Phase, State, condition, containers};
use futures_util::{AsyncBufReadExt, StreamExt};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use tokio::task::JoinHandle;

/// A condition type, and a reason, that only another client writes.
pub(crate) const THEIR_CONDITION: &str = "example.com/theirs";
pub(crate) const THEIR_REASON: &str = "Theirs";

/// Another client's watch, which no fault touches.
pub(crate) struct History {
    by_uid: Arc<Mutex<HashMap<String, Vec<Pod>>>>,
    watch: JoinHandle<()>,
}

impl History {
    pub(crate) async fn record(client: &kube::Client) -> Self {
        #[derive(serde::Deserialize)]
        struct Event {
            object: Pod,
        }
        let request = http::Request::get("/api/v1/pods?watch=true&timeoutSeconds=100000000");
        let stream = client.request_stream(request.body(Vec::new()).unwrap()).await.unwrap();
        let by_uid = Arc::<Mutex<HashMap<_, Vec<_>>>>::default();
        let (mut lines, record) = (Box::pin(stream.lines()), by_uid.clone());
        let watch = tokio::spawn(async move {
            while let Some(line) = lines.next().await {
                let Event { object } = serde_json::from_str(&line.unwrap()).unwrap();
                let uid = object.metadata.uid.clone().unwrap();
                record.lock().unwrap().entry(uid).or_default().push(object);
            }
        });
        Self { by_uid, watch }
    }

    /// The versions of one pod, oldest first.
    pub(crate) fn of(&self, uid: &str) -> Vec<Pod> {
        assert!(!self.watch.is_finished(), "the test's own watch broke");
        self.by_uid.lock().unwrap().get(uid).cloned().unwrap_or_default()
    }
}

/// What must never happen between two versions, whatever the agent says.
pub(crate) fn check_promises(
    uid: &str,
    old: &PodStatus,
    new: &PodStatus,
) -> Result<(), &'static str> {
    let is_lost = |type_| condition(old, type_).is_some() && condition(new, type_).is_none();
    let is_anothers = |image_id: &str| !image_id.is_empty() && !image_id.starts_with(uid);
    let (old_phase, new_phase) = (Phase::of(old), Phase::of(new));
    let ends_here = new_phase.is_terminal()
        && !old_phase.is_terminal()
        && new.reason.as_deref() != Some(THEIR_REASON);
    let undoes_a_failure = |(old, new): (Container, Container)| {
        matches!(old.state, State::Exited(1..))
            && new.state == State::Exited(0)
            && new.run == old.run
    };
    first_wrong([
        (old_phase.is_terminal() && new_phase != old_phase, "a terminal phase was undone"),
        (pairs(old, new).any(undoes_a_failure), "a failure became a success"),
        (containers(new).any(|one| is_anothers(&one.image_id)), "another pod's status was written"),
        (is_lost(THEIR_CONDITION) || is_lost(GATE), "another client's condition was lost"),
        (is_lost("DisruptionTarget"), "DisruptionTarget was removed"),
        (old.qos_class != new.qos_class, "qosClass changed"),
        (old.start_time.is_some() && old.start_time != new.start_time, "startTime changed"),
        (new.observed_generation < old.observed_generation, "observedGeneration fell"),
        (
            ends_here && containers(new).any(|one| Container::read(one).is_running()),
            "the pod ended while a container ran",
        ),
        (
            ends_here && condition(new, "Ready").is_some_and(|ready| ready.status == "True"),
            "the pod ended and was Ready",
        ),
    ])
}

/// What must never happen between two versions if the agent's own statuses never go back.
pub(crate) fn check_order(old: &PodStatus, new: &PodStatus) -> Result<(), &'static str> {
    let resize = |status: &PodStatus| status.resize.as_ref()?.parse::<u32>().ok();
    first_wrong([
        (
            pairs(old, new).any(|(old, new)| new.mark < old.mark && old.run > 0),
            "an older container status overwrote a newer one",
        ),
        (
            pairs(old, new).any(|(old, new)| new.run < old.run),
            "a container went back to an earlier run",
        ),
        (
            resize(new).is_some() && resize(new) < resize(old),
            "an older field overwrote a newer one",
        ),
    ])
}

/// Each container of `old`, with what has become of it.
fn pairs(old: &PodStatus, new: &PodStatus) -> impl Iterator<Item = (Container, Container)> {
    containers(old).map(|before| {
        let after = containers(new).find(|after| after.name == before.name);
        (Container::read(before), after.map(Container::read).unwrap_or_default())
    })
}

fn first_wrong<const N: usize>(cases: [(bool, &'static str); N]) -> Result<(), &'static str> {
    cases.into_iter().find(|(is_wrong, _)| *is_wrong).map_or(Ok(()), |(_, what)| Err(what))
}
