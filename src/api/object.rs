//! All that the requests need to know about a kind of object.

use super::Verb;
use serde::de::DeserializeOwned;
use std::cmp::Ordering;

/// We stop reading an answer at this size. It is several times the largest object that a server
/// stores, even with every character escaped.
pub(super) const MAX_OBJECT_BYTES: usize = 16 << 20;

/// An object as the server sends it, or those parts of it that the caller needs.
pub(crate) trait Object: Clone + DeserializeOwned + Send + Sync {
    const RESOURCE: &'static Resource;

    /// Empty for a kind that has no namespaces.
    fn namespace(&self) -> &str;
    fn name(&self) -> &str;
    fn uid(&self) -> &str;
    /// The object's `resourceVersion`.
    fn version(&self) -> &str;

    /// For a pod, the node that the pod is bound to.
    fn node(&self) -> Option<&str> {
        None
    }
}

/// Orders resource versions, which the API server gives as decimal numbers of any length.
pub(crate) fn compare_versions(a: &str, b: &str) -> Ordering {
    a.len().cmp(&b.len()).then_with(|| a.cmp(b))
}

/// Where the server keeps one kind of object, and what RBAC calls each request for it.
pub(crate) struct Resource {
    /// The URL path of the kind's API group and version, such as `/api/v1`.
    pub(super) root: &'static str,
    pub(super) plural: &'static str,
    /// Names the RBAC permission that a verb needs, such as `patch pods/status`. The `bool` says
    /// whether the request is for the object's status.
    pub(super) permission: fn(Verb, bool) -> &'static str,
}

/// Builds a `Resource`. This is a macro, since `Obstacle::NotPermitted` names its permission by a
/// `&'static str`.
macro_rules! resource {
    ($root:literal, $plural:literal) => {
        Resource {
            root: $root,
            plural: $plural,
            permission: |verb, of_status| match (verb, of_status) {
                (Verb::Get, _) => concat!("get ", $plural),
                (Verb::List, _) => concat!("list ", $plural),
                (Verb::Watch, _) => concat!("watch ", $plural),
                (Verb::Delete, _) => concat!("delete ", $plural),
                (Verb::Create, _) => concat!("create ", $plural),
                (Verb::Put, false) => concat!("update ", $plural),
                (Verb::Put, true) => concat!("update ", $plural, "/status"),
                (_, false) => concat!("patch ", $plural),
                (_, true) => concat!("patch ", $plural, "/status"),
            },
        }
    };
}

impl Resource {
    pub(crate) const PODS: Self = resource!("/api/v1", "pods");
    pub(crate) const NODES: Self = resource!("/api/v1", "nodes");
    pub(crate) const EVENTS: Self = resource!("/api/v1", "events");
    pub(crate) const LEASES: Self = resource!("/apis/coordination.k8s.io/v1", "leases");
}

/// Implements [`Object`] for one of k8s-openapi's types.
macro_rules! whole_object {
    ($kind:ty, $resource:expr) => {
        impl Object for $kind {
            const RESOURCE: &'static Resource = &$resource;

            fn namespace(&self) -> &str {
                self.metadata.namespace.as_deref().unwrap_or_default()
            }

            fn name(&self) -> &str {
                self.metadata.name.as_deref().unwrap_or_default()
            }

            fn uid(&self) -> &str {
                self.metadata.uid.as_deref().unwrap_or_default()
            }

            fn version(&self) -> &str {
                self.metadata.resource_version.as_deref().unwrap_or_default()
            }
        }
    };
}

whole_object!(k8s_openapi::api::core::v1::Node, Resource::NODES);
whole_object!(k8s_openapi::api::core::v1::Event, Resource::EVENTS);
whole_object!(k8s_openapi::api::coordination::v1::Lease, Resource::LEASES);
