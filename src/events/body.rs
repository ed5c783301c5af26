//! An Event's name and text, and the bodies of its requests.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

/// The limits of `events.k8s.io`, through which the same Events can be read.
const MAX_REASON_BYTES: usize = 128;
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 253;
const COMBINED: &str = "(combined from similar events): ";

/// Whether an Event is a cause for concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventType {
    /// Things are going as they should.
    Normal,
    /// Something went wrong, or may.
    Warning,
}

/// What an Event is about, and on which node.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) kind: &'static str,
    /// Empty for a Node.
    pub(crate) namespace: &'a str,
    pub(crate) name: &'a str,
    pub(crate) uid: &'a str,
    pub(crate) host: &'a str,
}

impl Subject<'_> {
    pub(super) fn event_namespace(&self) -> &str {
        if self.namespace.is_empty() { "default" } else { self.namespace }
    }

    /// As client-go names one, so that a list is in the order of time.
    pub(super) fn event_name(&self, nanoseconds: u64) -> String {
        let suffix = format!(".{nanoseconds:x}");
        let name = cut(self.name, MAX_NAME_BYTES - suffix.len());
        name.trim_end_matches(['.', '-']).to_owned() + &suffix
    }

    /// What a new Event has, short of its `Repeat`.
    pub(super) fn event(
        &self,
        name: &str,
        component: &str,
        type_: EventType,
        reason: &str,
        first: Timestamp,
    ) -> Box<str> {
        let Self { kind, namespace, uid, host, .. } = self;
        let event = json!({
            "apiVersion": "v1", "kind": "Event",
            "metadata": {"namespace": self.event_namespace(), "name": name},
            "involvedObject": {"apiVersion": "v1", "kind": kind, "namespace": namespace, "name": self.name, "uid": uid},
            "source": {"component": component, "host": host},
            "reportingComponent": component, "reportingInstance": host,
            "type": format!("{type_:?}"), "reason": reason, "firstTimestamp": first,
        });
        event.to_string().into()
    }
}

/// What changes when an Event is recorded again, apart from its count.
pub(super) struct Repeat {
    pub(super) message: String,
    pub(super) at: Timestamp,
}

impl Repeat {
    /// The body that creates `event`, or with `None`, the patch of one that exists.
    pub(super) fn body(&self, event: Option<&str>, count: i32) -> Vec<u8> {
        let mut body: Value =
            event.and_then(|event| serde_json::from_str(event).ok()).unwrap_or_default();
        body["count"] = json!(count);
        body["message"] = json!(self.message);
        body["lastTimestamp"] = json!(self.at);
        body.to_string().into()
    }
}

pub(super) fn reason(text: &str) -> &str {
    cut(text, MAX_REASON_BYTES)
}

pub(super) fn message(text: &str) -> &str {
    cut(text, MAX_MESSAGE_BYTES)
}

pub(super) fn combined(text: &str) -> String {
    [COMBINED, cut(text, MAX_MESSAGE_BYTES - COMBINED.len())].concat()
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
