//! The status that a pod should have on the server, beside the one that it has.

use super::agreement::Agreement;
use super::inputs::Inputs;
use super::pod_copy::Known;
use crate::api::UnknownFields;
use crate::object::Refusals;
use crate::pod::admit::Accepted;
use crate::pod::compose::{Basis, Composed, Context, Outlook, compose};
use crate::pod::kubelet::claims_readiness;
use crate::pod::model::{Meaning, Ownership, Refusal, plainly_differs, respell_like};
use k8s_openapi::api::core::v1::PodStatus;
use serde_json::Value;
use std::sync::OnceLock;

pub(crate) struct Draft {
    pub(super) wanted: Forms,
    /// The part of the server's status that `wanted` replaces.
    pub(super) stored: Forms,
    pub(super) from: DraftedFrom,
    /// Why `wanted` falls short of the last published status, if it does.
    pub(super) refusal: Option<Refusal>,
    /// `wanted` is only a step on the way, and another write follows it.
    pub(super) is_interim: bool,
    pub(super) outlook: Outlook,
}

/// What a draft was composed from.
pub(super) enum DraftedFrom {
    /// All that was accepted.
    All,
    /// A part of it, since the whole is refused.
    Part,
    /// The last status that stood, since no part of the latest will do.
    Earlier(Box<Accepted>),
}

impl Draft {
    /// The best status that neither the rules nor the server have refused.
    ///
    /// `refusals` is `None` for a forced write, which is sent whatever the server said before.
    pub(super) fn compose(
        known: &Known,
        stored: PodStatus,
        agreement: &Agreement,
        refusals: Option<&Refusals>,
        inputs: &Inputs<'_>,
    ) -> Result<Box<Self>, Refusal> {
        let Inputs { pod, accepted, options, wall, .. } = *inputs;
        let context = Context {
            agreed: agreement.transitions(),
            start_time: agreement.start_time(),
            ..known.context(pod, &options.ownership, &stored, wall)
        };
        let attempt = |source: &Accepted, basis| {
            let Composed { status, broken_rule, is_interim, outlook } =
                compose(source, &context, basis);
            let wanted = Forms::new(status, inputs.unknown_fields.clone());
            match (refusals.and_then(|refusals| refusals.of(|| wanted.digest())), broken_rule) {
                (Some(refusal), _) => Err(refusal.clone()),
                // A finished pod must be able to end, so it is written even if it breaks a rule.
                // `compose` has kept the server's value for the fields at fault.
                (None, Some(broken_rule)) if !source.is_finished() => Err(broken_rule),
                (None, broken_rule) => Ok(((wanted, is_interim, outlook), broken_rule)),
            }
        };
        let part = |refusal: &Refusal| {
            let mut lesser = Basis::for_(accepted).skip(1);
            lesser.find_map(|basis| match (basis, attempt(accepted, basis).ok()?) {
                // This one leaves out only what earlier publishes said.
                (Basis::LastPublishAlone, (wanted, broken_rule)) => {
                    Some((wanted, DraftedFrom::Part, broken_rule))
                }
                (_, (wanted, _)) => Some((wanted, DraftedFrom::Part, Some(refusal.clone()))),
            })
        };
        // The previous status stands, so it is still repaired and follows the gates.
        let earlier = |refusal: &Refusal| {
            let needs_care = stored.start_time.is_some() || claims_readiness(&stored);
            let never_written = || needs_care.then(Accepted::default);
            let last_good = agreement.last_good().or_else(never_written)?;
            let last_good = last_good.no_readier_than(accepted);
            let (wanted, _) =
                Basis::for_(&last_good).find_map(|basis| attempt(&last_good, basis).ok())?;
            Some((wanted, DraftedFrom::Earlier(Box::new(last_good)), Some(refusal.clone())))
        };

        let ((wanted, is_interim, outlook), from, refusal) = match attempt(accepted, Basis::All) {
            Ok((wanted, broken_rule)) => (wanted, DraftedFrom::All, broken_rule),
            Err(refusal) => part(&refusal).or_else(|| earlier(&refusal)).ok_or(refusal)?,
        };
        let stored = wanted.counterpart_in(stored, &options.ownership);
        Ok(Box::new(Self { wanted, stored, from, refusal, is_interim, outlook }))
    }

    /// The wanted status as it is sent.
    pub(crate) fn wanted_json(&self) -> Value {
        self.wanted.json()
    }

    pub(super) fn composed_from<'a>(&'a self, accepted: &'a Accepted) -> &'a Accepted {
        match &self.from {
            DraftedFrom::Earlier(earlier) => earlier,
            DraftedFrom::All | DraftedFrom::Part => accepted,
        }
    }

    /// Whether the server holds the wanted status, or what it is known to make of it.
    pub(super) fn is_in_step(&self, agreement: &Agreement) -> bool {
        let digests = || (self.wanted.digest(), self.stored.digest());
        self.wanted.means_the_same_as(&self.stored)
            || agreement.divergence().is_some_and(|pair| pair == digests())
    }
}

/// A status, with the costlier forms that few turns need made on demand.
pub(super) struct Forms {
    pub(super) typed: PodStatus,
    pub(super) unknown: UnknownFields,
    meaning: OnceLock<Meaning>,
}

impl Forms {
    fn new(typed: PodStatus, unknown: UnknownFields) -> Self {
        Self { typed, unknown, meaning: OnceLock::new() }
    }

    /// The part of `stored` that writing this status replaces.
    pub(super) fn counterpart_in(&self, stored: PodStatus, ownership: &Ownership) -> Self {
        let mut typed = ownership.part_to_replace(stored, &self.typed);
        respell_like(&mut typed, &self.typed);
        Self::new(typed, self.unknown.clone())
    }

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
