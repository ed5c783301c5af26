//! What a node may do: the Node authorizer, then the NodeRestriction admission plugin.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use serde_json::Value;

use super::{
    node::restricted_label_changes,
    object::{ObjectKey, PendingWrite, Stored},
    request::{Part, Request, Selectable, Verb},
    resource::Resource,
    status_error::StatusError,
    store::Store,
};

const ONLY_ITS_LEASE: &str = "can only access node lease with the same name as the requesting node";

/// Who sends a request. An administrator may do anything, and a node has a kubelet's permissions.
#[derive(Clone, Debug)]
pub(super) enum Requester {
    Administrator,
    Node(Arc<str>),
}

impl Requester {
    /// The impersonation header that tells another service which node is asking. `None` for an
    /// administrator.
    pub(super) fn as_header(&self) -> Option<(HeaderName, HeaderValue)> {
        let Self::Node(node) = self else { return None };
        let user = format!("system:node:{node}").try_into().ok()?;
        Some((HeaderName::from_static("impersonate-user"), user))
    }

    pub(super) fn authorize(&self, request: &Request, store: &Store) -> Result<(), StatusError> {
        let Self::Node(node) = self else { return Ok(()) };
        match request.key.resource {
            Resource::Pod => authorize_pod(node, request, store),
            Resource::Node => authorize_node(node, request),
            Resource::Lease => authorize_lease(node, request),
            Resource::Event
                if matches!(request.verb, Verb::Create | Verb::Update | Verb::Patch) =>
            {
                Ok(())
            }
            Resource::Event => deny(node, request, &request.key.name, ""),
        }
    }

    /// Admission for a Node, a Lease or an Event. `old` is `None` if the object is being created.
    pub(super) fn admit_plain(
        &self,
        key: &ObjectKey,
        old: Option<&Value>,
        new: &Value,
    ) -> Result<(), StatusError> {
        let Self::Node(node) = self else { return Ok(()) };
        let changes = |path| old.is_some_and(|old| old.pointer(path) != new.pointer(path));
        let labels = restricted_label_changes(old.unwrap_or(&Value::Null), new).join(", ");
        let may_not = |what: &str| format!("node {node:?} is not allowed to {what}");
        let why = match key.resource {
            Resource::Lease if key.name != **node => ONLY_ITS_LEASE.to_owned(),
            Resource::Pod | Resource::Lease | Resource::Event => return Ok(()),
            _ if key.name != **node => may_not(&format!("modify node {:?}", key.name)),
            _ if changes("/spec/taints") => may_not("modify taints"),
            _ if changes("/metadata/ownerReferences") => may_not("modify ownerReferences"),
            _ if labels.is_empty() => return Ok(()),
            _ if old.is_some() => format!("is not allowed to modify labels: {labels}"),
            _ => may_not(&format!("set the following labels: {labels}")),
        };
        Err(StatusError::forbidden(key, why))
    }

    pub(super) fn admit_create(
        &self,
        key: &ObjectKey,
        metadata: &Value,
    ) -> Result<(), StatusError> {
        const MIRROR: &str = "kubernetes.io/config.mirror";
        let Self::Node(node) = self else { return Ok(()) };
        if !metadata["annotations"][MIRROR].is_null() {
            return Err(StatusError::unsupported("the creation of mirror pods by a node"));
        }
        let why = format!(
            "pod does not have {MIRROR:?} annotation, node {node:?} can only create mirror pods"
        );
        Err(StatusError::forbidden(key, why))
    }

    pub(super) fn admit_delete(&self, pod: &Stored) -> Result<(), StatusError> {
        match self {
            Self::Node(node) if pod.node() != &**node => {
                let why =
                    format!("node {node:?} can only delete pods with spec.nodeName set to itself");
                Err(StatusError::forbidden(pod.key(), why))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn admit_update(&self, old: &Stored, new: &PendingWrite) -> Result<(), StatusError> {
        let Self::Node(node) = self else { return Ok(()) };
        let changes = |field: &str| old.status[field] != new.status[field];
        let why = if old.node() != &**node {
            "can only update pod status for pods with spec.nodeName set to itself"
        } else if old.metadata["labels"] != new.metadata["labels"] {
            "cannot update labels through pod status"
        } else if changes("resourceClaimStatuses") {
            // The real server misspells this too.
            "cannot update resource claim statues"
        } else if changes("extendedResourceClaimStatus") {
            "cannot update extended resource claim status"
        } else {
            return Ok(());
        };
        Err(StatusError::forbidden(old.key(), format!("node {node:?} {why}")))
    }
}

fn authorize_pod(node: &str, request: &Request, store: &Store) -> Result<(), StatusError> {
    let require_own = |name: &str| match store.get(&request.key.named(name)) {
        Ok(pod) if pod.node() == node => Ok(()),
        _ => deny(
            node,
            request,
            name,
            &format!("no relationship found between node '{node}' and this object"),
        ),
    };
    match (request.verb, request.part) {
        (Verb::Update | Verb::Patch, Part::Status) | (Verb::Create | Verb::Delete, Part::Whole) => {
            Ok(())
        }
        (Verb::Get, Part::Whole) => require_own(&request.key.name),
        (Verb::List | Verb::Watch, _) => {
            let selector = request.selector()?;
            match selector.required_value(Selectable::Name) {
                _ if selector.node() == Some(node) => Ok(()),
                Some(name) => require_own(name),
                None => deny(
                    node,
                    request,
                    "",
                    "can only list/watch pods with spec.nodeName field selector",
                ),
            }
        }
        _ => deny(node, request, &request.key.name, ""),
    }
}

fn authorize_node(node: &str, request: &Request) -> Result<(), StatusError> {
    let selector = request.selector()?;
    let name = selector.node().unwrap_or(&request.key.name);
    match (request.verb, request.part) {
        (Verb::Create | Verb::Update | Verb::Patch, _) => Ok(()),
        (Verb::Delete, _) | (_, Part::Status) => deny(node, request, name, ""),
        _ if name == node => Ok(()),
        _ => {
            let what = if name.is_empty() { "all nodes".to_owned() } else { format!("'{name}'") };
            deny(
                node,
                request,
                name,
                &format!("node '{node}' cannot read {what}, only its own Node object"),
            )
        }
    }
}

fn authorize_lease(node: &str, request: &Request) -> Result<(), StatusError> {
    let why = match request.verb {
        Verb::List | Verb::Watch => "can only get, create, update, patch, or delete a node lease",
        _ if request.key.namespace != "kube-node-lease" => {
            "can only access leases in the \"kube-node-lease\" system namespace"
        }
        verb if verb != Verb::Create && request.key.name != node => ONLY_ITS_LEASE,
        _ => return Ok(()),
    };
    deny(node, request, &request.key.name, why)
}

fn deny(node: &str, request: &Request, name: &str, why: &str) -> Result<(), StatusError> {
    let verb = format!("{:?}", request.verb).to_lowercase();
    let ObjectKey { resource, namespace, .. } = &request.key;
    let (group, resource) = (resource.group(), [resource.plural(), request.part.suffix()].concat());
    let scope = match namespace.as_str() {
        "" => "at the cluster scope".to_owned(),
        namespace => format!("in the namespace {namespace:?}"),
    };
    let user = format!("system:node:{node}");
    let message = format!(
        "User {user:?} cannot {verb} resource {resource:?} in API group {group:?} {scope}: {why}"
    );
    Err(StatusError::forbidden(&request.key.named(name), message.trim_end_matches(": ")))
}
