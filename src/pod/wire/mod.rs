//! What is particular to pods: the parts of one that are read, and the bodies of status writes.

mod body;
mod merge;
mod stored_status;
mod view;

pub(crate) use body::{apply_body, json_patch_body};
pub(crate) use merge::{is_beyond_merge, merge_body};
pub(crate) use stored_status::{StoredStatus, drop_unreadable_times};
pub(crate) use view::ObservedPod;

/// The term of a field selector that picks the pods of one node.
pub(crate) fn on_node(node: &str) -> (&str, &str) {
    ("spec.nodeName", node)
}
