//! A pod's spec and status as data: reading, comparing, measuring and packing them. The kubelet's
//! rules are in `pod::kubelet`, and nothing here uses the rest of `pod`.

mod by_name;
pub(crate) mod canonical;
pub(crate) mod change;
pub(crate) mod conditions;
pub(crate) mod containers;
mod observed;
pub(crate) mod ownership;
mod packed;
pub(crate) mod phase;
pub(crate) mod probe;
mod refusal;
mod report;
pub(crate) mod size;
pub(crate) mod spec;
pub(crate) mod transitions;

pub(crate) use canonical::CanonicalForm;
pub use change::Change;
pub(crate) use observed::{ObservedPod, StoredStatus, drop_unreadable_times, on_node};
pub(crate) use ownership::StatusOwnership;
pub(crate) use packed::PackedStatus;
pub(crate) use phase::Phase;
pub use refusal::{MAX_STATUS_BYTES, Refusal};
pub use report::{Report, Sandbox};
pub(crate) use spec::{Spec, is_mirror};
