//! What is counted about the pods of one node.

use crate::Obstacle;
use crate::object::Requests;

/// `Stats` documents each.
#[derive(Clone, Default)]
pub(crate) struct Counters {
    pub(crate) pods: usize,
    pub(crate) held: usize,
    pub(crate) publishes: u64,
    pub(crate) coalesced: u64,
    pub(crate) suppressed: u64,
    pub(crate) repairs: u64,
    pub(crate) requests: Requests,
    pub(crate) watch: Option<WatchHealth>,
}

/// The state of the writer's own list and watch.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WatchHealth {
    /// Whether a watch is open now.
    pub connected: bool,
    /// Lists that succeeded. No status is written before the first.
    pub lists: u64,
    /// Lists and watches that failed or went silent.
    pub failures: u64,
    /// The latest failure, until a watch is open again.
    pub last_error: Option<Obstacle>,
}
