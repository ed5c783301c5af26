//! The counters of a registered node.

use crate::object::Requests;
use std::time::Duration;

/// The renewals of the Leases of registered nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeaseStats {
    /// Renewals that succeeded.
    pub renewed: u64,
    /// Attempts that failed.
    pub failed: u64,
    /// Attempts that were not made, because the agent's health check failed.
    pub withheld: u64,
    /// The time since the last renewal, for the node whose last renewal is the oldest. The cluster
    /// treats a node as dead after 40 s or so without a renewal.
    pub oldest: Option<Duration>,
}

impl LeaseStats {
    /// Each outcome's name, for a metric's label, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        [("renewed", self.renewed), ("failed", self.failed), ("withheld", self.withheld)]
            .into_iter()
    }

    /// Adds the counters, and leaves `oldest` as it is.
    pub(crate) fn add_counters(&mut self, other: &Self) {
        self.renewed += other.renewed;
        self.failed += other.failed;
        self.withheld += other.withheld;
    }
}

/// One node's counters. They are not reset if the node is registered again.
#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub(crate) requests: Requests,
    pub(crate) leases: LeaseStats,
}
