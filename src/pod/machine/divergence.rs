//! A write that the server takes, and stores as something else.
//!
//! A feature gate or a mutating webhook does that, and would do it again, so the difference is no
//! reason for a repair. But a wrong phase, readiness or exit code must not outlast its cause: that
//! counts as a denial, and is tried again as slowly.

use super::draft::Forms;
use crate::object::Denials;
use crate::pod::model::conditions::{READY, is_true};
use crate::pod::model::containers;
use k8s_openapi::api::core::v1::PodStatus;
use std::time::Duration;

pub(super) struct Divergence {
    /// The digests of what was sent and what was stored. `None` once it is to be tried again.
    digests: Option<(u64, u64)>,
    retry_at: Option<Duration>,
    denials: Denials,
}

impl Divergence {
    /// `earlier` is that of the write before.
    pub(super) fn of(sent: &Forms, stored: &Forms, earlier: Option<&Self>, now: Duration) -> Self {
        let [ours, theirs] = [sent, stored].map(|it| essence(&it.typed));
        let mut denials = earlier.map(|earlier| earlier.denials).unwrap_or_default();
        let retry_at = (ours != theirs).then(|| now + denials.add());
        Self { digests: Some((sent.digest(), stored.digest())), retry_at, denials }
    }

    pub(super) fn explains(&self, wanted: &Forms, stored: &Forms) -> bool {
        self.digests.is_some_and(|digests| digests == (wanted.digest(), stored.digest()))
    }

    pub(super) fn retry_at(&self) -> Option<Duration> {
        self.retry_at
    }

    pub(super) fn expire(&mut self, now: Duration) {
        if self.retry_at.take_if(|time| *time <= now).is_some() {
            self.digests = None;
        }
    }
}

/// What controllers act on: the phase, Ready and the exit codes.
fn essence(status: &PodStatus) -> (Option<&str>, bool, Vec<i32>) {
    let exits = containers::all(status).filter_map(|(_, found)| containers::terminated(found));
    (status.phase.as_deref(), is_true(status, READY), exits.map(|exit| exit.exit_code).collect())
}
