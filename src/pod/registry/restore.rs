//! Notices that etcd was restored from a backup while the API server kept running. The server's
//! watches show nothing of such a restore.
//!
//! A restore is proved by an answer whose resourceVersion is lower than a version that we saw
//! before we sent the request. Any pod might then have lost its status, so all pods are read again.

use super::index::Index;
use super::source::demand_read;
use super::tracked::PodKey;
use crate::api::compare_versions;
use crate::object::Moment;
use crate::pod::model::ObservedPod;
use crate::pod::sync::Response;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The versions that were known before a request was sent.
pub(super) struct RestoreCheck {
    observed: Option<Arc<ObservedPod>>,
    newest_write: u64,
}

impl RestoreCheck {
    pub(super) fn request(pod: &PodKey) -> Self {
        let newest_write = pod.node_pods.newest_write.0.load(Relaxed);
        Self { observed: pod.snapshot.load().observed.clone(), newest_write }
    }

    /// Has all pods read again if `answer` proves a restore. Call this before the pod's state
    /// machine is given the answer.
    pub(super) fn check(self, answer: &Response, pod: &PodKey, index: &Index) {
        let went_back = match answer {
            Response::Read(Ok(observed)) => self.is_ahead_of(observed),
            Response::Written { verb, onto, result: Ok(observed), .. } => {
                let version = observed.version.parse().unwrap_or(0);
                pod.node_pods.newest_write.0.fetch_max(version, Relaxed);
                // A write that changed nothing returns the pod's existing version, which can be
                // old. The version is sure to be new only if the write was guarded by a
                // resourceVersion, and the answer has another.
                let is_guarded = pod.node_pods.settings.options.guard_the_version_of(*verb);
                let is_new = is_guarded && observed.version != onto.version;
                self.is_ahead_of(observed) || (is_new && (1..self.newest_write).contains(&version))
            }
            _ => false,
        };
        if went_back {
            check_all(pod, index);
        }
    }

    fn is_ahead_of(&self, answer: &ObservedPod) -> bool {
        self.observed.as_ref().is_some_and(|known| {
            known.uid == answer.uid && compare_versions(&answer.version, &known.version).is_lt()
        })
    }
}

fn check_all(noticed_by: &PodKey, index: &Index) {
    let mut tables = index.tables();
    // The reads that follow a restore also see versions go back, and must not start another round
    // of reads. So stop if this pod's copy dates from before the last round.
    let last: Moment = tables.checked_all_at;
    if noticed_by.with_machine(|machine| machine.was_known_before(last)) {
        return;
    }
    tables.checked_all_at = noticed_by.node_pods.context.clock.moment();
    let pods = tables.slots();
    drop(tables);
    tracing::warn!(
        node = &*noticed_by.node,
        "a version went back, so etcd was restored; reading every pod"
    );
    for slot in &pods {
        slot.pod().node_pods.newest_write.forget();
    }
    for slot in pods.iter().filter(|slot| !slot.pod().is(noticed_by)) {
        demand_read(slot);
    }
}
