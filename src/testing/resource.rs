//! The kinds of object that are served, and the server's names for each.

/// A kind of object that the [`StandIn`](super::StandIn) serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Resource {
    /// A pod.
    Pod,
    /// A Node.
    Node,
    /// A Lease.
    Lease,
    /// An Event of the core API.
    Event,
}

impl Resource {
    pub(super) const ALL: [Self; 4] = [Self::Pod, Self::Node, Self::Lease, Self::Event];

    pub(super) fn kind(self) -> &'static str {
        ["Pod", "Node", "Lease", "Event"][self as usize]
    }

    pub(super) fn plural(self) -> &'static str {
        ["pods", "nodes", "leases", "events"][self as usize]
    }

    pub(super) fn group(self) -> &'static str {
        if self == Self::Lease { "coordination.k8s.io" } else { "" }
    }

    pub(super) fn api_version(self) -> &'static str {
        if self == Self::Lease { "coordination.k8s.io/v1" } else { "v1" }
    }

    /// Appends the API group to `name`, as the server's error messages do:
    /// `leases.coordination.k8s.io`.
    pub(super) fn qualify(self, name: &str) -> String {
        format!("{name}.{}", self.group()).trim_end_matches('.').to_owned()
    }
}
