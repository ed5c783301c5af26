//! The status to write, together with the stored status that it replaces.

use super::merge::SyncedTimes;
use super::omissions::FieldPath;
use crate::api::UnknownFields;
use crate::pod::kubelet::ending::PendingTermination;
use crate::pod::model::canonical::{plainly_differs, respell_like};
use crate::pod::model::{CanonicalForm, Refusal, StatusOwnership};
use k8s_openapi::api::core::v1::PodStatus;
use serde_json::{Map, Value, json};
use std::{collections::BTreeSet, sync::OnceLock};

/// How much of the desired status a write contains. Each variant is a fallback, which is tried if
/// the server refuses the variant before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Extent {
    /// The whole status, except the fields that the server has named as invalid.
    All,
    /// As `All`, but also without the optional details: users, resources, mounts and devices.
    WithoutDetails,
    /// The stored status, with only bad news added: lost readiness, containers' exits and a
    /// terminal phase.
    BadNews,
    /// The stored status, with only lost readiness added. This is for when a webhook denies the
    /// exits too.
    UnreadyOnly,
}

impl Extent {
    /// Whether the write is the desired status, with at most some individual fields left out.
    pub(super) fn is_nearly_all(self) -> bool {
        matches!(self, Self::All | Self::WithoutDetails)
    }
}

pub(crate) struct PendingWrite {
    pub(super) wanted: Comparable,
    /// The part of the server's status that `wanted` replaces.
    pub(super) stored: Comparable,
    pub(super) extent: Extent,
    /// Why `wanted` is not all of the desired status, if it is not.
    pub(super) refusal: Option<Refusal>,
    /// The fields that were left out of `wanted`, since the server refuses them.
    pub(super) left_out: Vec<FieldPath>,
    /// Whether this write is a fallback for a write that a webhook or a policy denied.
    pub(super) replaces_a_denied_write: bool,
    /// Whether `wanted` is an intermediate status that the server must see first, such as a
    /// container's failure before its next run. Another write follows.
    pub(super) is_interim: bool,
    /// Whether the agent's last call was a `fail` or `finish` that gave no status, and `wanted`
    /// contains the end of the pod that this call asked for.
    pub(super) only_has_to_end: bool,
    pub(super) termination: PendingTermination,
    pub(super) times: SyncedTimes,
}

impl PendingWrite {
    /// The wanted status as it is sent.
    pub(crate) fn wanted_json(&self) -> Value {
        self.wanted.json()
    }

    /// The names of the fields of the status that the write would change.
    pub(super) fn changed_fields(&self) -> Vec<String> {
        let [wanted, stored] = [&self.wanted, &self.stored].map(Comparable::json);
        let all = [&wanted, &stored].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        let canonical =
            |status: &Value, field: &String| CanonicalForm::of(&json!({field: status[field]}));
        let changed = all.filter(|field| canonical(&wanted, field) != canonical(&stored, field));
        BTreeSet::from_iter(changed).into_iter().cloned().collect()
    }
}

/// A status that can be compared by meaning, however its values are spelled. Such a comparison
/// needs the canonical form. That form is costly, so it is made only if a plain comparison does not
/// settle the matter.
pub(super) struct Comparable {
    pub(super) typed: PodStatus,
    pub(super) unknown: UnknownFields,
    canonical: OnceLock<CanonicalForm>,
}

impl Comparable {
    pub(super) fn new(typed: PodStatus, unknown: UnknownFields) -> Self {
        Self { typed, unknown, canonical: OnceLock::new() }
    }

    /// The part of `stored` that writing this status replaces.
    pub(super) fn counterpart_in(&self, stored: PodStatus, ownership: &StatusOwnership) -> Self {
        let mut typed = ownership.part_to_replace(stored, &self.typed);
        respell_like(&mut typed, &self.typed);
        Self::new(typed, self.unknown.clone())
    }

    /// The status as JSON, without the fields that the server is too old to know.
    pub(super) fn json(&self) -> Value {
        self.unknown.strip(&self.typed)
    }

    pub(super) fn canonical(&self) -> &CanonicalForm {
        self.canonical.get_or_init(|| CanonicalForm::of(&self.json()))
    }

    pub(super) fn digest(&self) -> u64 {
        self.canonical().digest()
    }

    pub(super) fn means_the_same_as(&self, other: &Self) -> bool {
        self.typed == other.typed
            || (!plainly_differs(&self.typed, &other.typed)
                && self.canonical() == other.canonical())
    }
}
