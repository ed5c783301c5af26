//! The status that a pod should have on the server, beside the one that it has.

use super::pod::{Known, Remote, Tracked};
use super::shared::Shared;
use crate::api::UnknownFields;
use crate::lock;
use crate::status::{
    Accepted, Basis, Context, Meaning, Refusal, compose, plainly_differs, respell_like,
};
use k8s_openapi::{api::core::v1::PodStatus, jiff::Timestamp};
use serde_json::Value;
use std::sync::OnceLock;

pub(super) struct Draft {
    pub(super) wanted: Forms,
    /// The part of the server's status that `wanted` replaces.
    pub(super) stored: Forms,
    /// The first basis that was tried, so nothing is refused.
    pub(super) is_first_choice: bool,
    /// Why `wanted` falls short of the last published status, if it does.
    pub(super) shortfall: Option<Refusal>,
    /// What it was composed from, if that is the last status that stood and not the latest.
    pub(super) fallback: Option<Accepted>,
}

/// A status, with the costlier forms that few turns need made on demand.
pub(super) struct Forms {
    pub(super) typed: PodStatus,
    pub(super) unknown: UnknownFields,
    meaning: OnceLock<Meaning>,
}

impl Forms {
    /// Less the fields that the server lacks.
    pub(super) fn json(&self) -> Value {
        self.unknown.strip(&self.typed)
    }

    pub(super) fn meaning(&self) -> &Meaning {
        self.meaning.get_or_init(|| Meaning::of(&self.json()))
    }

    pub(super) fn digest(&self) -> u64 {
        self.meaning().digest()
    }

    pub(super) fn means_the_same_as(&self, other: &Self) -> bool {
        self.typed == other.typed
            || (!plainly_differs(&self.typed, &other.typed) && self.meaning() == other.meaning())
    }
}

impl Shared {
    /// The best status that neither the rules nor the server have refused.
    pub(super) fn draft(
        &self,
        pod: &Tracked,
        known: &Known,
        stored: PodStatus,
        remote: &Remote,
        accepted: &Accepted,
        wall: Timestamp,
    ) -> Result<Box<Draft>, Refusal> {
        let start_time = remote.standing.as_ref().and_then(|(_, start_time)| *start_time);
        let context = Context {
            agreed: &remote.agreed,
            start_time,
            ..self.context(pod, known, &stored, wall)
        };
        let unknown = lock(&self.skew).unknown_fields(self.engine.now());
        let is_forced = accepted.forced > remote.forced;
        let attempt = |source: &Accepted, basis| {
            let (typed, broken) = compose(source, &context, basis);
            let wanted = Forms { typed, unknown: unknown.clone(), meaning: OnceLock::new() };
            let refused = remote
                .refused
                .iter()
                .find(|refused| !is_forced && refused.digest == wanted.digest());
            match (refused, broken) {
                (Some(refused), _) => Err(refused.why.clone()),
                // Nothing keeps `finish` from landing: where they clash, the server's story stands.
                (None, Some(broken)) if !source.is_finished() => Err(broken),
                (None, broken) => Ok((wanted, broken)),
            }
        };

        let (wanted, shortfall, fallback, is_first_choice) = match attempt(accepted, Basis::All) {
            Ok((wanted, broken)) => (wanted, broken, None, true),
            Err(refusal) => {
                let mut lesser = Basis::for_(accepted).skip(1);
                match lesser.find_map(|basis| Some((basis, attempt(accepted, basis).ok()?))) {
                    Some((Basis::LastPublishAlone, (wanted, broken))) => {
                        (wanted, broken, None, false)
                    }
                    Some((_, (wanted, _))) => (wanted, Some(refusal), None, false),
                    // The previous status stands, so it is still repaired and follows the gates.
                    None => {
                        let standing = remote.standing.as_ref().map(|(standing, _)| standing);
                        let has_any = standing.is_some() || stored.start_time.is_some();
                        let standing =
                            standing.cloned().unwrap_or_default().no_readier_than(accepted, wall);
                        let found =
                            Basis::for_(&standing).find_map(|basis| attempt(&standing, basis).ok());
                        let (wanted, _) =
                            found.filter(|_| has_any).ok_or_else(|| refusal.clone())?;
                        (wanted, Some(refusal), Some(standing), false)
                    }
                }
            }
        };
        let stored = self.stored_forms(stored, &wanted);
        Ok(Box::new(Draft { wanted, stored, is_first_choice, shortfall, fallback }))
    }

    pub(super) fn context<'a>(
        &'a self,
        pod: &Tracked,
        known: &'a Known,
        stored: &'a PodStatus,
        now: Timestamp,
    ) -> Context<'a> {
        let created = known.view.as_ref().and_then(|view| view.created);
        Context {
            spec: &known.spec,
            ownership: &self.config.ownership,
            stored,
            stored_end: known.stored_end.as_deref(),
            agreed: &[],
            start_time: None,
            created: created.filter(|_| !pod.is_static).or(pod.created),
            tracked_at: pod.tracked_at,
            now,
            is_static: pod.is_static,
        }
    }

    pub(super) fn stored_forms(&self, stored: PodStatus, wanted: &Forms) -> Forms {
        let mut typed = self.config.ownership.part_to_replace(stored, &wanted.typed);
        respell_like(&mut typed, &wanted.typed);
        Forms { typed, unknown: wanted.unknown.clone(), meaning: OnceLock::new() }
    }
}
