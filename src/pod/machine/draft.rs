//! The status that a pod should have on the server, beside the one that it has.

use super::omissions::Place;
use crate::api::UnknownFields;
use crate::pod::admit::Accepted;
use crate::pod::compose::Outlook;
use crate::pod::model::{Meaning, Ownership, Refusal, plainly_differs, respell_like};
use k8s_openapi::api::core::v1::PodStatus;
use serde_json::{Map, Value, json};
use std::{collections::BTreeSet, sync::OnceLock};

pub(crate) struct Draft {
    pub(super) wanted: Forms,
    /// The part of the server's status that `wanted` replaces.
    pub(super) stored: Forms,
    pub(super) from: DraftedFrom,
    /// Why `wanted` falls short of the last published status, if it does.
    pub(super) refusal: Option<Refusal>,
    /// The fields that `wanted` does without, since the server refuses them.
    pub(super) left_out: Vec<Place>,
    /// It takes the place of a status that a webhook or a policy denied.
    pub(super) is_stand_by: bool,
    /// `wanted` is only a step on the way, and another write follows it.
    pub(super) is_interim: bool,
    pub(super) outlook: Outlook,
}

/// What a draft was composed from.
pub(super) enum DraftedFrom {
    /// All that was accepted.
    All,
    /// That, less what only earlier publishes gave, since the whole is refused.
    LastPublish,
    /// Only how it ends.
    Part,
    /// The last status that stood, since no part of the latest will do.
    Earlier(Box<Accepted>),
}

impl Draft {
    /// The wanted status as it is sent.
    pub(crate) fn wanted_json(&self) -> Value {
        self.wanted.json()
    }

    pub(super) fn composed_from<'a>(&'a self, accepted: &'a Accepted) -> &'a Accepted {
        match &self.from {
            DraftedFrom::Earlier(earlier) => earlier,
            DraftedFrom::All | DraftedFrom::LastPublish | DraftedFrom::Part => accepted,
        }
    }

    /// Whether it has all that the agent last gave, but for single fields.
    pub(super) fn is_the_latest(&self) -> bool {
        matches!(self.from, DraftedFrom::All | DraftedFrom::LastPublish)
            && (self.refusal.is_none() || !self.left_out.is_empty())
    }

    /// The names of the fields of the status that the write would change.
    pub(super) fn changed_fields(&self) -> Vec<String> {
        let [wanted, stored] = [&self.wanted, &self.stored].map(Forms::json);
        let all = [&wanted, &stored].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        let meaning = |status: &Value, field: &String| Meaning::of(&json!({field: status[field]}));
        let changed = all.filter(|field| meaning(&wanted, field) != meaning(&stored, field));
        BTreeSet::from_iter(changed).into_iter().cloned().collect()
    }
}

/// A status, with the costlier forms that few turns need made on demand.
pub(super) struct Forms {
    pub(super) typed: PodStatus,
    pub(super) unknown: UnknownFields,
    meaning: OnceLock<Meaning>,
}

impl Forms {
    pub(super) fn new(typed: PodStatus, unknown: UnknownFields) -> Self {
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
