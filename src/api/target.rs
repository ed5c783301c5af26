//! Which objects a request is about, and the URI that says so.

use super::{Object, Resource, Verb};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::{fmt::Display, time::Duration};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A field selector, as pairs of a field and the value that it must have. The values must pass
/// `is_name`.
pub(crate) type Fields<'a> = [(&'a str, &'a str)];

/// The one object that a request is about. Its name and namespace must pass `is_name`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Target<'a> {
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
    /// Set if the request is about one known object, and not about whichever object has the name.
    pub(super) uid: Option<&'a str>,
    /// For a pod, the node that the pod is known to be bound to.
    pub(super) node: Option<&'a str>,
    pub(super) is_status: bool,
    pub(super) timeout: Option<Duration>,
}

impl<'a> Target<'a> {
    /// `namespace` is empty for a kind that has no namespaces.
    pub(crate) fn named(namespace: &'a str, name: &'a str) -> Self {
        Self { namespace, name, ..Self::default() }
    }

    /// This very object, identified by its UID. If the answer is about a new object with the same
    /// name, the request fails.
    pub(crate) fn of(object: &'a impl Object) -> Self {
        let named = Self::named(object.namespace(), object.name());
        Self { uid: Some(object.uid()), node: object.node(), ..named }
    }

    /// The `status` subresource of the same object.
    pub(crate) fn status(self) -> Self {
        Self { is_status: true, ..self }
    }

    /// Abandons the request after exactly this long, in place of the client's own timeout.
    pub(crate) fn within(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    pub(super) fn is_answered_by(&self, object: &impl Object) -> bool {
        match self.uid {
            Some(uid) => object.uid() == uid,
            None => object.namespace() == self.namespace && object.name() == self.name,
        }
    }

    pub(super) fn uri(&self, resource: &Resource, verb: Verb, field_manager: &str) -> String {
        let mut uri = collection(resource, self.namespace);
        if verb != Verb::Create {
            let part = if self.is_status { "/status" } else { "" };
            uri = format!("{uri}/{}{part}", escape(self.name));
        }
        let option = match verb {
            _ if !verb.writes() => return uri,
            // Validation would parse the body a second time, only to look for repeated keys, and
            // that is a tenth of the server's work. An unknown field is refused with or without
            // validation.
            Verb::Apply => "&force=true&fieldValidation=Ignore",
            // By default an old server silently drops the status fields that it does not know. We
            // need the server to name those fields, as it does for an apply, so that we stop
            // sending them.
            Verb::MergePatch if self.is_status && resource.plural == "pods" => {
                "&fieldValidation=Strict"
            }
            _ => "",
        };
        format!("{uri}?fieldManager={}{option}", escape(field_manager))
    }
}

/// With no `oldest` version, this is a consistent list. That is costly: the server might read every
/// such object in the cluster from etcd. With `oldest`, the server answers from its cache.
pub(super) fn list_uri(
    resource: &Resource,
    namespace: &str,
    fields: &Fields,
    oldest: Option<&str>,
) -> String {
    let terms: Vec<_> = fields.iter().map(|(field, value)| format!("{field}={value}")).collect();
    let uri =
        format!("{}?fieldSelector={}", collection(resource, namespace), escape(&terms.join(",")));
    match oldest.map(escape) {
        Some(oldest) => format!("{uri}&resourceVersion={oldest}&resourceVersionMatch=NotOlderThan"),
        None => uri,
    }
}

/// A watch of all namespaces, which the server is to end after `length`.
pub(super) fn watch_uri(
    resource: &Resource,
    fields: &Fields,
    version: &str,
    length: Duration,
) -> String {
    format!(
        "{}&watch=true&allowWatchBookmarks=true&resourceVersion={}&timeoutSeconds={}",
        list_uri(resource, "", fields, None),
        escape(version),
        length.as_secs(),
    )
}

fn collection(Resource { root, plural, .. }: &Resource, namespace: &str) -> String {
    match namespace {
        "" => format!("{root}/{plural}"),
        _ => format!("{root}/namespaces/{}/{plural}", escape(namespace)),
    }
}

fn escape(text: &str) -> impl Display {
    utf8_percent_encode(text, RESERVED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_has_its_own_path() {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/ns/leases";
        let (lease, node) = (Target::named("ns", "n"), Target::named("", "n"));
        for (target, resource, verb, uri) in [
            (lease, Resource::LEASES, Verb::Get, format!("{leases}/n")),
            (lease, Resource::LEASES, Verb::Create, format!("{leases}?fieldManager=a%26b")),
            (lease, Resource::LEASES, Verb::Put, format!("{leases}/n?fieldManager=a%26b")),
            (node, Resource::NODES, Verb::Delete, "/api/v1/nodes/n".into()),
            (
                node.status(),
                Resource::NODES,
                Verb::Apply,
                "/api/v1/nodes/n/status?fieldManager=a%26b&force=true&fieldValidation=Ignore"
                    .into(),
            ),
        ] {
            assert_eq!(target.uri(&resource, verb, "a&b"), uri);
        }
    }
}
