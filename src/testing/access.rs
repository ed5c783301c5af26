//! What a node may do: the Node authorizer, then the NodeRestriction admission plugin.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use serde_json::Value;

use super::{
    json::text,
    pod::{Draft, PodKey, StoredPod},
    refusal::Refusal,
    request::{Request, Resource, Selectable, Verb},
    store::Store,
};

#[derive(Clone, Debug)]
pub(super) enum Identity {
    Administrator,
    Node(Arc<str>),
}

impl Identity {
    /// Tells another service which node is asking.
    pub(super) fn as_header(&self) -> Option<(HeaderName, HeaderValue)> {
        let Self::Node(node) = self else { return None };
        let user = format!("system:node:{node}").try_into().ok()?;
        Some((HeaderName::from_static("impersonate-user"), user))
    }

    pub(super) fn authorize(&self, request: &Request, store: &Store) -> Result<(), Refusal> {
        let Self::Node(node) = self else { return Ok(()) };
        let deny = |name: &str, why: &str| Err(denial(node, request, name, why));
        let require_own_pod = |key: &PodKey| match store.get(key) {
            Ok(pod) if pod.node() == &**node => Ok(()),
            _ => deny(
                &key.name,
                &format!(": no relationship found between node '{node}' and this object"),
            ),
        };
        match (request.verb, request.resource) {
            (Verb::Update | Verb::Patch, Resource::Status)
            | (Verb::Create | Verb::Delete, Resource::Pod) => Ok(()),
            (Verb::Get, Resource::Pod) => require_own_pod(&request.key),
            (Verb::List | Verb::Watch, _) => {
                let selector = request.selector()?;
                if selector.required_value(Selectable::Node) == Some(node) {
                    Ok(())
                } else if let Some(name) = selector.required_value(Selectable::Name) {
                    require_own_pod(&PodKey::new(&request.key.namespace, name))
                } else {
                    deny("", ": can only list/watch pods with spec.nodeName field selector")
                }
            }
            _ => deny(&request.key.name, ""),
        }
    }

    pub(super) fn admit_create(&self, metadata: &Value) -> Result<(), Refusal> {
        const MIRROR: &str = "kubernetes.io/config.mirror";
        let Self::Node(node) = self else { return Ok(()) };
        if !metadata["annotations"][MIRROR].is_null() {
            return Err(Refusal::unsupported("the creation of mirror pods by a node"));
        }
        let why = format!(
            "pod does not have {MIRROR:?} annotation, node {node:?} can only create mirror pods"
        );
        Err(Refusal::forbidden(text(&metadata["name"]), why))
    }

    pub(super) fn admit_delete(&self, pod: &StoredPod) -> Result<(), Refusal> {
        match self {
            Self::Node(node) if pod.node() != &**node => {
                let why =
                    format!("node {node:?} can only delete pods with spec.nodeName set to itself");
                Err(Refusal::forbidden(&pod.key().name, why))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn admit_update(&self, old: &StoredPod, new: &Draft) -> Result<(), Refusal> {
        let Self::Node(node) = self else { return Ok(()) };
        let changes = |field: &str| old.status[field] != new.status[field];
        let why = if old.node() != &**node {
            "can only update pod status for pods with spec.nodeName set to itself"
        } else if old.metadata["labels"] != new.metadata["labels"] {
            "cannot update labels through pod status"
        } else if changes("resourceClaimStatuses") {
            // The real server's spelling.
            "cannot update resource claim statues"
        } else if changes("extendedResourceClaimStatus") {
            "cannot update extended resource claim status"
        } else {
            return Ok(());
        };
        Err(Refusal::forbidden(&old.key().name, format!("node {node:?} {why}")))
    }
}

fn denial(node: &str, request: &Request, name: &str, why: &str) -> Refusal {
    let verb = format!("{:?}", request.verb).to_lowercase();
    let resource = request.resource.name();
    let scope = match request.key.namespace.as_str() {
        "" => "at the cluster scope".to_owned(),
        namespace => format!("in the namespace {namespace:?}"),
    };
    let user = format!("system:node:{node}");
    Refusal::forbidden(
        name,
        format!("User {user:?} cannot {verb} resource {resource:?} in API group \"\" {scope}{why}"),
    )
}
