//! A pod's spec and status as data: reading, comparing, measuring and packing them. No rule of the
//! kubelet's is here, and nothing here uses the rest of `pod`.

pub(crate) mod by_name;
pub(crate) mod change;
pub(crate) mod conditions;
pub(crate) mod containers;
pub(crate) mod meaning;
pub(crate) mod ownership;
pub(crate) mod packed;
pub(crate) mod phase;
pub(crate) mod probe;
pub(crate) mod refusal;
pub(crate) mod report;
pub(crate) mod size;
pub(crate) mod spec;
pub(crate) mod stamps;

pub use change::Change;
pub(crate) use conditions::{RESIZE_IN_PROGRESS, RESIZE_PENDING, new as new_condition};
pub(crate) use meaning::{
    Meaning, conditions_beyond, has_other_pod_ip, has_repeated_claim, plainly_differs, respell_like,
};
pub(crate) use ownership::Ownership;
pub(crate) use packed::PackedStatus;
pub(crate) use phase::Phase;
pub(crate) use probe::ProbeKind;
pub use refusal::{MAX_STATUS_BYTES, Refusal};
pub use report::{Report, Sandbox};
pub(crate) use spec::{Spec, is_mirror};
pub(crate) use stamps::Transition;
