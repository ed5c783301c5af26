//! Notices a restore of etcd under a running server, whose watches then show nothing.
//!
//! One answer that goes back in time is proof, and puts the copy of every pod in doubt.

use super::index::Index;
use super::source::verify;
use super::tracked::PodKey;
use crate::api::compare_versions;
use crate::object::Moment;
use crate::pod::model::ObservedPod;
use crate::pod::sync::Response;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// What was known before a request left.
pub(super) struct Before {
    view: Option<Arc<ObservedPod>>,
    newest_write: u64,
}

impl Before {
    pub(super) fn request(pod: &PodKey) -> Self {
        let newest_write = pod.link.newest_write.0.load(Relaxed);
        Self { view: pod.snapshot.load().observed.clone(), newest_write }
    }

    /// Call it before the pod's state is told the answer.
    pub(super) fn check(self, answer: &Response, pod: &PodKey, index: &Index) {
        let went_back = match answer {
            Response::Read(Ok(view)) => self.is_ahead_of(view),
            Response::Written { verb, onto, result: Ok(view), .. } => {
                let version = view.version.parse().unwrap_or(0);
                pod.link.newest_write.0.fetch_max(version, Relaxed);
                // Only with the guard is a new version known to be this write's own.
                let is_guarded = pod.link.settings.options.guard_the_version_of(*verb);
                let is_new = is_guarded && view.version != onto.version;
                self.is_ahead_of(view) || (is_new && (1..self.newest_write).contains(&version))
            }
            _ => false,
        };
        if went_back {
            check_all(pod, index);
        }
    }

    fn is_ahead_of(&self, answer: &ObservedPod) -> bool {
        self.view.as_ref().is_some_and(|known| {
            known.uid == answer.uid && compare_versions(&answer.version, &known.version).is_lt()
        })
    }
}

fn check_all(witness: &PodKey, index: &Index) {
    let mut tables = index.tables();
    // The reads that one check leads to find the same restore again.
    let last: Moment = tables.checked_all_at;
    if witness.with_state(|state| state.was_known_before(last)) {
        return;
    }
    tables.checked_all_at = witness.link.context.clock.moment();
    let pods = tables.slots();
    drop(tables);
    tracing::warn!(
        node = &*witness.node,
        "a version went back, so etcd was restored; reading every pod"
    );
    pods.iter().for_each(|pod| pod.pod().link.newest_write.forget());
    pods.iter().filter(|pod| !pod.pod().is(witness)).for_each(verify);
}
