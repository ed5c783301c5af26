//! The status to write, beside the one that it replaces.

use super::merge::SyncedTimes;
use super::omissions::FieldPath;
use crate::api::UnknownFields;
use crate::pod::kubelet::ending::PendingTermination;
use crate::pod::model::canonical::{plainly_differs, respell_like};
use crate::pod::model::{CanonicalForm, Refusal, StatusOwnership};
use k8s_openapi::api::core::v1::PodStatus;
use serde_json::{Map, Value, json};
use std::{collections::BTreeSet, sync::OnceLock};

/// How much of the desired status a write has. Each is tried if the server refuses the one before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Extent {
    /// All of it, but for the fields that the server has named as invalid.
    All,
    /// Less the optional details too: users, resources, mounts and devices.
    WithoutDetails,
    /// The stored status, with what is not ready, the exits and a terminal phase added.
    BadNews,
    /// The stored status with only what is not ready, for when a webhook denies the exits too.
    UnreadyOnly,
}

impl Extent {
    /// Whether no more than single fields are missing.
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
    /// The fields that `wanted` does without, since the server refuses them.
    pub(super) left_out: Vec<FieldPath>,
    /// It is a fallback for a write that a webhook or a policy denied.
    pub(super) replaces_a_denied_write: bool,
    /// `wanted` is only a step on the way, and another write follows it.
    pub(super) is_interim: bool,
    /// The agent's last call asked only for the pod's end, and `wanted` has that.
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

/// A status that can be compared by what it means. That takes its canonical form, which is costly,
/// and so is made only if a plain comparison does not settle the matter.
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

    /// Without the fields that the server's version lacks.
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
