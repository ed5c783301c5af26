//! The choice of how statuses are written.

/// The form of a pod's ordinary write.
///
/// Both keep every promise, need the same permissions and use the same field manager, and an agent
/// may change from one to the other at any restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WriteStrategy {
    /// A server-side apply of the writer's whole part of the status. `managedFields` then names
    /// the writer for all of it, so another client's apply must be forced to change any.
    #[default]
    Apply,
    /// A strategic merge patch of what changed, guarded by the pod's UID and resourceVersion. It
    /// costs the API server less CPU. `managedFields` names the writer only for what it changed.
    Patch,
}
