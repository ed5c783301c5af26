//! Sends requests to the API server and parses the answers. Each request has a deadline. No request
//! is retried here. The callers retry, because they know the limit on the request rate.

use super::answer::{RequestInfo, broken, interpret, unreadable};
use super::listing::read_list;
use super::object::MAX_OBJECT_BYTES;
use super::parse_cache::ParseCache;
use super::position::Change;
use super::target::{list_uri, watch_uri};
use super::warnings::Warnings;
use super::watch::Watch;
use super::write_timeouts::{LONG, WriteTimeouts};
use super::{ApiError, Fields, Object, Obstacle, Target, Verb};
use crate::lock;
use crate::transport::{Body, Transport, next_chunk};
use futures_util::FutureExt;
use http::Request;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use serde_json::{Value, json};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::Instant;

const AGENT: &str = concat!("podstatus/", env!("CARGO_PKG_VERSION"));

/// One node's client for the API server. Clones share the transport, so replacing it in one clone
/// replaces it in all.
#[derive(Clone)]
pub(crate) struct Client {
    /// Each watch subscribes to this channel, and is opened again whenever the channel is notified.
    pub(super) transport: watch::Sender<Transport>,
    field_manager: Arc<str>,
    timeout: Duration,
}

impl Client {
    pub(crate) fn new(transport: Transport, field_manager: &str, timeout: Duration) -> Self {
        Self {
            transport: watch::Sender::new(transport),
            field_manager: field_manager.into(),
            timeout,
        }
    }

    pub(crate) fn for_kind<K: Object>(&self) -> Api<K> {
        Api {
            client: self.clone(),
            write_timeouts: Mutex::default(),
            warnings: Warnings::default(),
            newest_answer: Mutex::default(),
            parse_cache: ParseCache::new(),
        }
    }

    /// Closes this node's watches, of every kind, and opens them again without waiting for their
    /// backoff. A `Retry-After` from the server still applies.
    pub(crate) fn reopen_watches(&self) {
        self.transport.send_modify(|_| {});
    }

    /// Later requests use this transport, and the watches are opened again on it.
    pub(crate) fn replace_transport(&self, transport: Transport) {
        self.transport.send_replace(transport);
    }

    pub(crate) fn default_namespace(&self) -> Arc<str> {
        self.transport.borrow().default_namespace.clone()
    }
}

/// One node's requests about one kind of object.
pub(crate) struct Api<K> {
    pub(super) client: Client,
    write_timeouts: Mutex<WriteTimeouts>,
    warnings: Warnings,
    /// The newest version that we have seen in an answer to a get or a write. A later list must be
    /// at least that new, or it would undo what we know.
    pub(super) newest_answer: Mutex<Change>,
    parse_cache: ParseCache<K>,
}

impl<K: Object> Api<K> {
    pub(crate) fn field_manager(&self) -> &str {
        &self.client.field_manager
    }

    /// Gets whichever object has this name now.
    pub(crate) async fn get(&self, namespace: &str, name: &str) -> Result<K, ApiError> {
        self.request(Verb::Get, Target::named(namespace, name), Vec::new()).await
    }

    /// Like [`get`](Self::get), but uses a list that is narrowed by the name and by `fields`. A
    /// node is allowed to make such a list whether or not the object exists. Its `get` of a missing
    /// pod would be answered with 403.
    pub(crate) async fn find(
        &self,
        namespace: &str,
        name: &str,
        fields: &Fields<'_>,
    ) -> Result<K, ApiError> {
        let object = self.list_one(namespace, name, fields, None).await?.ok_or(ApiError::Gone)?;
        lock(&self.newest_answer).saw(&object);
        Ok(object)
    }

    /// Sends an apply or a patch to the object's status.
    pub(crate) async fn write_status(
        &self,
        verb: Verb,
        object: &K,
        body: Vec<u8>,
    ) -> Result<K, ApiError> {
        self.request(verb, Target::of(object).status(), body).await
    }

    /// Gets, creates, replaces or patches one object, and returns it as the server then holds it.
    pub(crate) async fn request(
        &self,
        verb: Verb,
        target: Target<'_>,
        body: Vec<u8>,
    ) -> Result<K, ApiError> {
        let cache = verb.writes().then(|| self.parse_cache.reader_for_a_write());
        let answer = self.exchange(verb, target, body).await?;
        let json = str::from_utf8(&answer).map_err(unreadable)?.trim_ascii_end();
        let object = cache.map_or_else(|| serde_json::from_str(json), |cache| cache.parse(json));
        let object = object.map_err(unreadable)?;
        if !target.is_answered_by(&object) {
            return Err(unreadable("it is about another object"));
        }
        lock(&self.newest_answer).saw(&object);
        Ok(object)
    }

    /// Deletes the object at once, unless another object has taken its name. Returns true if the
    /// object is gone, and false if a finalizer keeps it.
    pub(crate) async fn delete(&self, object: &K) -> Result<bool, ApiError> {
        let uid = object.uid();
        let options = json!({
            "apiVersion": "v1", "kind": "DeleteOptions",
            "gracePeriodSeconds": 0, "preconditions": {"uid": uid},
        });
        let answer = self.exchange(Verb::Delete, Target::of(object), options.to_string().into());
        let answer: Value = serde_json::from_slice(&answer.await?).map_err(unreadable)?;
        let metadata = &answer["metadata"];
        // The answer is the object, or a `Status` that names it.
        if metadata["uid"] != uid && answer["details"]["uid"] != uid {
            return Err(unreadable("it is about another object"));
        }
        let version = metadata["resourceVersion"].as_str().unwrap_or_default();
        lock(&self.newest_answer).saw_deletion(version);
        Ok(metadata["finalizers"].as_array().is_none_or(Vec::is_empty))
    }

    /// Passes each selected object to `show` as it arrives, and returns the list's version. An
    /// empty `namespace` means all namespaces. With `oldest`, the server answers from its cache, at
    /// that version or a newer one.
    pub(super) async fn list(
        &self,
        namespace: &str,
        fields: &Fields<'_>,
        oldest: Option<&str>,
        show: impl FnMut(K, &str),
    ) -> Result<String, ApiError> {
        let uri = list_uri(K::RESOURCE, namespace, fields, oldest);
        let sent = self.send(RequestInfo::for_collection(Verb::List, K::RESOURCE), uri, Vec::new());
        let exchange = async { read_list(sent.await?, show).await };
        self.within(self.client.timeout.saturating_mul(LONG), exchange).await
    }

    /// The object of this name, if `fields` select it.
    pub(super) async fn list_one(
        &self,
        namespace: &str,
        name: &str,
        fields: &Fields<'_>,
        oldest: Option<&str>,
    ) -> Result<Option<K>, ApiError> {
        let mut narrowed = vec![("metadata.name", name)];
        narrowed.extend(fields.iter().filter(|term| **term != ("metadata.name", name)));
        let mut found = None;
        let keep = |object: K, _: &str| {
            if object.name() == name {
                found = Some(object);
            }
        };
        self.list(namespace, &narrowed, oldest, keep).await?;
        Ok(found)
    }

    /// Opens a watch that the server is to end after `length`. The caller sets the deadline.
    pub(super) async fn watch(
        &self,
        fields: &Fields<'_>,
        version: &str,
        length: Duration,
    ) -> Result<Watch<'_, K>, ApiError> {
        let uri = watch_uri(K::RESOURCE, fields, version, length);
        let body = self
            .send(RequestInfo::for_collection(Verb::Watch, K::RESOURCE), uri, Vec::new())
            .await?;
        Ok(Watch::new(body, self.parse_cache.reader_for_the_watch()))
    }

    /// Abandons `exchange` after `timeout`, and tells the transport that a request has timed out.
    pub(super) async fn within<T>(
        &self,
        timeout: Duration,
        exchange: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let began = Instant::now();
        tokio::time::timeout(timeout, exchange).await.unwrap_or_else(|_| {
            let http = self.client.transport.borrow().http.clone();
            http.timed_out(began);
            Err(Obstacle::unavailable(format_args!("no answer within {timeout:?}")).into())
        })
    }

    /// Sends a request about one object, and reads its whole answer.
    async fn exchange(
        &self,
        verb: Verb,
        target: Target<'_>,
        body: Vec<u8>,
    ) -> Result<Vec<u8>, ApiError> {
        let request = RequestInfo {
            verb,
            resource: K::RESOURCE,
            is_status: target.is_status,
            node: target.node,
        };
        let uri = target.uri(K::RESOURCE, verb, &self.client.field_manager);
        // A change goes through admission, where a webhook may be slow. `write_timeouts` gives a
        // longer timeout to an object whose last write timed out.
        let object = target.uid.or((verb == Verb::Create).then_some(target.name));
        let may_be_slow = object.filter(|_| verb != Verb::Get && target.timeout.is_none());
        let timeout = match may_be_slow {
            Some(object) => lock(&self.write_timeouts).timeout(object, self.client.timeout),
            None => target.timeout.unwrap_or(self.client.timeout),
        };
        let began = Instant::now();
        let answer = async { read(self.send(request, uri, body).await?).await };
        let answer = self.within(timeout, answer).await;
        if let Some(object) = may_be_slow {
            lock(&self.write_timeouts).record(object, self.client.timeout, began, Instant::now());
        }
        answer
    }

    async fn send(
        &self,
        request: RequestInfo<'_>,
        uri: String,
        body: Vec<u8>,
    ) -> Result<Body, ApiError> {
        let http = self.client.transport.borrow().http.clone();
        let sent = http.send(http_request(request.verb, uri, body)?);
        let (head, body) = sent.await.map_err(broken)?.into_parts();
        self.warnings.log(&head.headers);
        if head.status.is_success() {
            return Ok(body);
        }
        let retry_after = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        // The code and the header count even if the body is cut off.
        let body = read(body).await.unwrap_or_default();
        Err(interpret(request, head.status.as_u16(), retry_after, &body))
    }
}

/// Turns a panic in `requests` into an obstacle. The transport is the application's code, and a
/// panic there must not end one of our tasks.
pub(crate) fn catch_transport_panic<T>(
    requests: impl Future<Output = Result<T, ApiError>>,
) -> impl Future<Output = Result<T, ApiError>> {
    let panicked = |_| Err(Obstacle::unavailable("the client panicked").into());
    AssertUnwindSafe(requests).catch_unwind().map(move |ended| ended.unwrap_or_else(panicked))
}

fn http_request(verb: Verb, uri: String, body: Vec<u8>) -> Result<Request<Vec<u8>>, ApiError> {
    let (method, content_type) = verb.method_and_content_type();
    let mut request = Request::builder()
        .method(method)
        .uri(uri)
        .header(ACCEPT, "application/json")
        .header(USER_AGENT, AGENT);
    if let Some(content_type) = content_type {
        request = request.header(CONTENT_TYPE, content_type);
    }
    request.body(body).map_err(|error| broken(error.into()))
}

async fn read(mut body: Body) -> Result<Vec<u8>, ApiError> {
    let mut whole = Vec::new();
    while let Some(chunk) = next_chunk(&mut body).await.map_err(broken)? {
        if whole.len() + chunk.len() > MAX_OBJECT_BYTES {
            return Err(unreadable("it has no end"));
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(whole)
}
