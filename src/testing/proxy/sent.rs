use bytes::Bytes;
use http::request::Parts;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::testing::Resource;
use crate::testing::request::{Request, Verb};

/// The operation that a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A server-side apply.
    Apply,
    /// Any other patch.
    Patch,
    /// A `PUT`.
    Replace,
    /// A new object.
    Create,
    /// A read of one object.
    Get,
    /// A deletion.
    Delete,
    /// A list.
    List,
    /// A watch.
    Watch,
    /// Anything else.
    Other,
}

/// A request that reached a [`Proxy`](super::Proxy).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sent {
    /// When the request reached the proxy, by tokio's clock.
    pub at: Instant,
    /// The same as `verb` for a request about pods, and [`Kind::Other`] for any other request.
    pub kind: Kind,
    /// The resource that the request is about. `None` if the stand-in does not serve that resource.
    pub resource: Option<Resource>,
    /// The operation that the request asks for on `resource`.
    pub verb: Kind,
    /// The HTTP method.
    pub method: http::Method,
    /// The namespace in the path, for a request about pods. Otherwise empty.
    pub namespace: String,
    /// The name of the pod in the path. Empty if the path names no pod.
    pub pod: String,
    /// The path and the query.
    pub uri: String,
    /// The headers, without the credentials that the upstream client adds.
    pub headers: http::HeaderMap,
    /// The body.
    pub body: Bytes,
}

impl Sent {
    pub(super) fn describe(head: &Parts, body: Bytes) -> Self {
        let request = Request::identify(head.clone(), Bytes::new()).ok();
        let verb = request.as_ref().map_or(Kind::Other, |request| match request.verb {
            Verb::Patch if request.media_type().contains("apply") => Kind::Apply,
            Verb::Patch => Kind::Patch,
            Verb::Update => Kind::Replace,
            Verb::Create => Kind::Create,
            Verb::Get => Kind::Get,
            Verb::Delete => Kind::Delete,
            Verb::List => Kind::List,
            Verb::Watch => Kind::Watch,
        });
        let resource = request.as_ref().map(|request| request.key.resource);
        let (kind, namespace, pod) = match request.map(|request| request.key) {
            Some(key) if key.resource == Resource::Pod => (verb, key.namespace, key.name),
            _ => (Kind::Other, String::new(), String::new()),
        };
        Self {
            at: Instant::now(),
            kind,
            resource,
            verb,
            method: head.method.clone(),
            namespace,
            pod,
            uri: head.uri.to_string(),
            headers: head.headers.clone(),
            body,
        }
    }

    /// Whether the request is an apply, a patch or a replacement of a pod.
    pub fn is_write(&self) -> bool {
        matches!(self.kind, Kind::Apply | Kind::Patch | Kind::Replace)
    }

    /// The body as JSON, or null if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// Identifies the pod that a write is meant for: by the UID in the body, or else by namespace
    /// and name. The UID comes first, because a pod that is recreated under the same name is a
    /// different pod.
    pub(super) fn target(&self) -> String {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            uid: String,
        }
        let in_a_json_patch = || {
            let patch = self.json();
            let test = patch.as_array()?.iter().find(|step| step["path"] == "/metadata/uid")?;
            test["value"].as_str().map(str::to_owned)
        };
        let in_an_object = serde_json::from_slice(&self.body).map(|body: Object| body.metadata.uid);
        let uid = in_an_object.ok().or_else(in_a_json_patch);
        uid.unwrap_or_else(|| format!("{}/{}", self.namespace, self.pod))
    }
}
