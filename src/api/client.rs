//! The requests. Each has a deadline, and none is retried here.

use super::answer::{Asked, broken, interpret, unreadable};
use super::echo::Echoes;
use super::listing::read_list;
use super::object::MAX_OBJECT_BYTES;
use super::patience::{LONG, Patience};
use super::position::Change;
use super::target::{list_uri, watch_uri};
use super::warnings::Warnings;
use super::watch::Watch;
use super::{Fault, Fields, Object, Obstacle, Target, Verb, View};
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

/// One node's client for one kind of object.
pub(crate) struct Api<K = View> {
    pub(super) transport: watch::Sender<Transport>,
    field_manager: Arc<str>,
    timeout: Duration,
    patience: Mutex<Patience>,
    warnings: Warnings,
    /// The newest change in any answer about one object. A list must be no older.
    pub(super) newest_answer: Mutex<Change>,
    echoes: Echoes<K>,
}

impl<K: Object> Api<K> {
    pub(crate) fn new(transport: Transport, field_manager: String, timeout: Duration) -> Self {
        Self {
            transport: watch::Sender::new(transport),
            field_manager: field_manager.into(),
            timeout,
            patience: Mutex::default(),
            warnings: Warnings::default(),
            newest_answer: Mutex::default(),
            echoes: Echoes::new(),
        }
    }

    /// A client for another kind, which shares this one's transport and any that replaces it.
    pub(crate) fn for_kind<L: Object>(&self) -> Api<L> {
        Api {
            transport: self.transport.clone(),
            field_manager: self.field_manager.clone(),
            timeout: self.timeout,
            patience: Mutex::default(),
            warnings: Warnings::default(),
            newest_answer: Mutex::default(),
            echoes: Echoes::new(),
        }
    }

    /// Has this node's watches, of every kind, try again as soon as the server allows, be they
    /// broken, silent or sound.
    pub(crate) fn reopen_watches(&self) {
        self.transport.send_modify(|_| {});
    }

    pub(crate) fn field_manager(&self) -> &str {
        &self.field_manager
    }

    /// Later requests take this transport, and the watch is opened again on it.
    pub(crate) fn replace_transport(&self, transport: Transport) {
        self.transport.send_replace(transport);
    }

    pub(crate) fn default_namespace(&self) -> Arc<str> {
        self.transport.borrow().default_namespace.clone()
    }

    /// Gets, creates, replaces or patches one object, and returns it as the server then holds it.
    pub(crate) async fn request(
        &self,
        verb: Verb,
        target: Target<'_>,
        body: Vec<u8>,
    ) -> Result<K, Fault> {
        let echo = verb.writes().then(|| self.echoes.of_a_write());
        let answer = self.exchange(verb, target, body).await?;
        let json = str::from_utf8(&answer).map_err(unreadable)?.trim_ascii_end();
        let object = echo.map_or_else(|| serde_json::from_str(json), |echo| echo.parse(json));
        let object = object.map_err(unreadable)?;
        if !target.is_answered_by(&object) {
            return Err(unreadable("it is about another object"));
        }
        lock(&self.newest_answer).saw(&object);
        Ok(object)
    }

    /// Deletes the object at once, unless another has taken its name. Returns whether it is gone,
    /// and not held by a finalizer.
    pub(crate) async fn delete(&self, object: &K) -> Result<bool, Fault> {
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

    /// Shows each selected object as it arrives, and returns the list's version. An empty
    /// `namespace` means all of them.
    pub(super) async fn list(
        &self,
        namespace: &str,
        fields: &Fields<'_>,
        oldest: Option<&str>,
        show: impl FnMut(K, &str),
    ) -> Result<String, Fault> {
        let uri = list_uri(K::RESOURCE, namespace, fields, oldest);
        let sent = self.send(Asked::for_many(Verb::List, K::RESOURCE), uri, Vec::new());
        let exchange = async { read_list(sent.await?, show).await };
        self.within(self.timeout.saturating_mul(LONG), exchange).await
    }

    /// The object of this name, if `fields` select it.
    pub(super) async fn list_one(
        &self,
        namespace: &str,
        name: &str,
        fields: &Fields<'_>,
        oldest: Option<&str>,
    ) -> Result<Option<K>, Fault> {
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
    ) -> Result<Watch<'_, K>, Fault> {
        let uri = watch_uri(K::RESOURCE, fields, version, length);
        let body = self.send(Asked::for_many(Verb::Watch, K::RESOURCE), uri, Vec::new()).await?;
        Ok(Watch::new(body, self.echoes.of_the_watch()))
    }

    /// Gives `exchange` up after `timeout`, and tells the transport so.
    pub(super) async fn within<T>(
        &self,
        timeout: Duration,
        exchange: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let began = Instant::now();
        tokio::time::timeout(timeout, exchange).await.unwrap_or_else(|_| {
            let carrier = self.transport.borrow().carrier.clone();
            carrier.timed_out(began);
            Err(Obstacle::unavailable(format_args!("no answer within {timeout:?}")).into())
        })
    }

    /// A request about one object, up to the end of its answer.
    async fn exchange(
        &self,
        verb: Verb,
        target: Target<'_>,
        body: Vec<u8>,
    ) -> Result<Vec<u8>, Fault> {
        let asked =
            Asked { verb, resource: K::RESOURCE, is_status: target.is_status, node: target.node };
        let uri = target.uri(K::RESOURCE, verb, &self.field_manager);
        // A change goes through admission, where a webhook may take its time.
        let object = target.uid.or((verb == Verb::Create).then_some(target.name));
        let may_be_slow = object.filter(|_| verb != Verb::Get && target.timeout.is_none());
        let timeout = match may_be_slow {
            Some(object) => lock(&self.patience).timeout(object, self.timeout),
            None => target.timeout.unwrap_or(self.timeout),
        };
        let began = Instant::now();
        let answer = async { read(self.send(asked, uri, body).await?).await };
        let answer = self.within(timeout, answer).await;
        if let Some(object) = may_be_slow {
            lock(&self.patience).record(object, self.timeout, began, Instant::now());
        }
        answer
    }

    async fn send(&self, asked: Asked<'_>, uri: String, body: Vec<u8>) -> Result<Body, Fault> {
        let carrier = self.transport.borrow().carrier.clone();
        let sent = carrier.send(http_request(asked.verb, uri, body)?);
        let (head, body) = sent.await.map_err(broken)?.into_parts();
        self.warnings.log(&head.headers);
        if head.status.is_success() {
            return Ok(body);
        }
        let retry_after = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        // The code and the header count even if the body is cut off.
        let body = read(body).await.unwrap_or_default();
        Err(interpret(asked, head.status.as_u16(), retry_after, &body))
    }
}

/// Turns a panic in `requests` into an obstacle. The transport is the application's code, and must
/// not end a task of ours.
pub(crate) fn contained<T>(
    requests: impl Future<Output = Result<T, Fault>>,
) -> impl Future<Output = Result<T, Fault>> {
    let panicked = |_| Err(Obstacle::unavailable("the client panicked").into());
    AssertUnwindSafe(requests).catch_unwind().map(move |ended| ended.unwrap_or_else(panicked))
}

fn http_request(verb: Verb, uri: String, body: Vec<u8>) -> Result<Request<Vec<u8>>, Fault> {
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

async fn read(mut body: Body) -> Result<Vec<u8>, Fault> {
    let mut whole = Vec::new();
    while let Some(chunk) = next_chunk(&mut body).await.map_err(broken)? {
        if whole.len() + chunk.len() > MAX_OBJECT_BYTES {
            return Err(unreadable("it has no end"));
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(whole)
}
