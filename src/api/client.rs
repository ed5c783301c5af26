//! The requests. Each has a deadline, and none is retried here.

use super::answer::interpret;
use super::watch::Watch;
use super::{Fault, Obstacle, Verb, View};
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{Method, Request};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use std::{error::Error, fmt::Display, time::Duration};

const AGENT: &str = concat!("podstatus/", env!("CARGO_PKG_VERSION"));
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// Several times the largest pod that a server stores, escapes included.
pub(super) const MAX_POD_BYTES: usize = 16 << 20;
const MAX_LIST_BYTES: usize = 1 << 30;
/// A list may take this many times as long as a write.
const LIST_PATIENCE: u32 = 3;

pub(crate) struct Api {
    pub(crate) client: kube::Client,
    pub(crate) field_manager: String,
    pub(crate) timeout: Duration,
}

#[derive(Deserialize)]
pub(crate) struct Listing {
    pub(crate) metadata: Versioned,
    pub(crate) items: Option<Vec<View>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Versioned {
    pub(crate) resource_version: String,
}

/// Whether `text` can name a pod, a namespace or a node. Escaping alone would not keep any other
/// text to one segment of a path or one term of a selector, since the server decodes first.
pub(crate) fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    !matches!(text, "" | "." | "..") && text.len() <= 253 && text.bytes().all(is_allowed)
}

fn escape(text: &str) -> impl Display {
    utf8_percent_encode(text, RESERVED)
}

fn pod_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", escape(namespace), escape(name))
}

fn selector(fields: &[(&str, &str)]) -> String {
    let terms: Vec<_> = fields.iter().map(|(field, name)| format!("{field}={name}")).collect();
    format!("fieldSelector={}", escape(&terms.join(",")))
}

impl Api {
    /// Sends an apply or a patch to the pod's status.
    pub(crate) async fn write(&self, verb: Verb, pod: &View, body: Vec<u8>) -> Result<View, Fault> {
        let force = if verb == Verb::Apply { "&force=true" } else { "" };
        let path = pod_path(&pod.namespace, &pod.name);
        let uri = format!("{path}/status?fieldManager={}{force}", escape(&self.field_manager));
        let stored: View = self.call(verb, uri, body).await?;
        match stored.uid == pod.uid {
            true => Ok(stored),
            false => Err(Obstacle::unavailable("the answer is about another pod").into()),
        }
    }

    pub(crate) async fn get(&self, namespace: &str, name: &str) -> Result<View, Fault> {
        self.call(Verb::Get, pod_path(namespace, name), Vec::new()).await
    }

    /// As `get`, by a list, which a node may make whether or not the pod exists.
    pub(crate) async fn find(
        &self,
        namespace: &str,
        name: &str,
        node: Option<&str>,
    ) -> Result<View, Fault> {
        let mut fields = vec![("metadata.name", name)];
        fields.extend(node.map(|node| ("spec.nodeName", node)));
        let uri = format!("/api/v1/namespaces/{}/pods?{}", escape(namespace), selector(&fields));
        let listing: Listing = self.call(Verb::List, uri, Vec::new()).await?;
        listing.items.into_iter().flatten().find(|pod| pod.name == name).ok_or(Fault::Gone)
    }

    /// Deletes the pod at once, unless another has taken its name. Returns whether it is gone, and
    /// not held by a finalizer.
    pub(crate) async fn delete(&self, pod: &View) -> Result<bool, Fault> {
        let options = json!({
            "apiVersion": "v1", "kind": "DeleteOptions",
            "gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid},
        });
        let uri = pod_path(&pod.namespace, &pod.name);
        let answer: serde_json::Value =
            self.call(Verb::Delete, uri, options.to_string().into()).await?;
        Ok(answer["metadata"]["finalizers"].as_array().is_none_or(Vec::is_empty))
    }

    /// Lists the node's pods as of now, never from a cache that lags.
    pub(crate) async fn list(&self, node: &str) -> Result<Listing, Fault> {
        let uri = format!("/api/v1/pods?{}", selector(&[("spec.nodeName", node)]));
        self.call(Verb::List, uri, Vec::new()).await
    }

    /// Opens a watch that the server is to end after `length`.
    pub(crate) async fn watch(
        &self,
        node: &str,
        version: &str,
        length: Duration,
    ) -> Result<Watch, Fault> {
        let uri = format!(
            "/api/v1/pods?{}&watch=true&allowWatchBookmarks=true&resourceVersion={}&timeoutSeconds={}",
            selector(&[("spec.nodeName", node)]),
            escape(version),
            length.as_secs().max(1),
        );
        self.send(Verb::Watch, uri, Vec::new()).await.map(Watch::new)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        verb: Verb,
        uri: String,
        body: Vec<u8>,
    ) -> Result<T, Fault> {
        let (limit, timeout) = match verb {
            Verb::List => (MAX_LIST_BYTES, self.timeout.saturating_mul(LIST_PATIENCE)),
            _ => (MAX_POD_BYTES, self.timeout),
        };
        let exchange = async {
            let answer = read(self.send(verb, uri, body).await?, limit).await?;
            serde_json::from_slice(answer.as_ref()).map_err(unreadable)
        };
        let late =
            || Err(Obstacle::unavailable(format_args!("no answer within {timeout:?}")).into());
        tokio::time::timeout(timeout, exchange).await.unwrap_or_else(|_| late())
    }

    async fn send(&self, verb: Verb, uri: String, body: Vec<u8>) -> Result<Body, Fault> {
        let (method, content_type) = match verb {
            Verb::Apply => (Method::PATCH, Some("application/apply-patch+yaml")),
            Verb::Patch => (Method::PATCH, Some("application/json-patch+json")),
            Verb::Delete => (Method::DELETE, Some("application/json")),
            Verb::Get | Verb::List | Verb::Watch => (Method::GET, None),
        };
        let mut request = Request::builder()
            .method(method)
            .uri(uri)
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, AGENT);
        if let Some(content_type) = content_type {
            request = request.header(CONTENT_TYPE, content_type);
        }
        let request = request.body(Body::from(body)).map_err(|error| transport(&error))?;
        // Only `send` shows the headers, where `Retry-After` is.
        let (head, body) =
            self.client.send(request).await.map_err(|error| transport(&error))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let retry_after = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        // The code and the header count even if the body is cut off.
        let body = read(body, MAX_POD_BYTES).await.ok();
        Err(interpret(
            verb,
            head.status.as_u16(),
            retry_after,
            body.as_ref().map_or(&[], AsRef::as_ref),
        ))
    }
}

async fn read(body: Body, limit: usize) -> Result<impl AsRef<[u8]>, Fault> {
    match Limited::new(body, limit).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) => Err(transport(&*error)),
    }
}

pub(super) fn unreadable(error: impl Display) -> Fault {
    Obstacle::unavailable(format_args!("unreadable answer: {error}")).into()
}

/// The innermost error is the one that says what to mend, such as "connection refused".
pub(super) fn transport(error: &(dyn Error + 'static)) -> Fault {
    let innermost = std::iter::successors(Some(error), |&error| error.source()).last();
    Obstacle::unavailable(innermost.unwrap_or(error)).into()
}
