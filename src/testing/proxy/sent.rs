use bytes::Bytes;
use http::request::Parts;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use crate::testing::Resource;
use crate::testing::request::{Request, Verb};

/// What a request asks.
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
    /// When, by tokio's clock.
    pub at: Instant,
    /// What it asks of pods: [`Kind::Other`] if it is about anything else.
    pub kind: Kind,
    /// What it is about, if the stand-in serves that.
    pub resource: Option<Resource>,
    /// What it asks of that resource.
    pub verb: Kind,
    /// The HTTP method.
    pub method: http::Method,
    /// The namespace in a path about pods, or empty.
    pub namespace: String,
    /// The pod in the path, or empty.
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

    /// Whether it applies to, patches or replaces a pod.
    pub fn is_write(&self) -> bool {
        matches!(self.kind, Kind::Apply | Kind::Patch | Kind::Replace)
    }

    /// The body as JSON, or null if it is not.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The UID that a write is meant for, or else its name. Pods of one name are different pods.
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
