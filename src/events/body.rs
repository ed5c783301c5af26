//! An Event's name and text, and the bodies of its requests.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use std::sync::Arc;

/// The reason, the message and the name are cut to the limits of the API `events.k8s.io`, because
/// clients can read the same Events through that API.
const MAX_REASON_BYTES: usize = 128;
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 253;
const COMBINED: &str = "(combined from similar events): ";

/// Whether an Event is a cause for concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventType {
    /// Things are going as they should.
    Normal,
    /// Something went wrong, or may. Warnings are sent before Normal Events, and dropped after
    /// them.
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
    /// The name of the node that reports the Event.
    pub(crate) host: &'a str,
}

/// What an Event about a pod can have beyond its [`Subject`].
#[derive(Default)]
pub(crate) struct PodDetails {
    /// The container that the Event is about, such as `spec.containers{app}`. This must name a
    /// container of the pod's spec, because each distinct value gets its own record of recent
    /// Events, which is kept for as long as the pod.
    pub(crate) field_path: Option<String>,
    /// `Some` only for a static pod.
    pub(crate) mirror_uid: Option<MirrorUid>,
}

/// Returns the annotation `kubernetes.io/config.mirror` of a static pod's mirror, which is the
/// pod's copy on the API server. Returns `None` while no mirror is known. `kubectl describe` takes
/// that annotation as the UID under which to look for the mirror's Events. The closure is called
/// before each request, with no lock held.
pub(crate) type MirrorUid = Arc<dyn Fn() -> Option<String> + Send + Sync>;

impl Subject<'_> {
    pub(super) fn event_namespace(&self) -> &str {
        if self.namespace.is_empty() { "default" } else { self.namespace }
    }

    /// An Event's name is the object's name followed by a time, as in client-go. So an object's
    /// Events are in the order of time when they are sorted by name.
    pub(super) fn event_name(&self, nanoseconds: u64) -> String {
        let suffix = format!(".{nanoseconds:x}");
        let name = cut(self.name, MAX_NAME_BYTES - suffix.len());
        name.trim_end_matches(['.', '-']).to_owned() + &suffix
    }

    /// The JSON of a new Event, without the fields that a [`Repeat`] sets.
    pub(super) fn event(
        &self,
        name: &str,
        field_path: Option<&str>,
        component: &str,
        (type_, reason): (EventType, &str),
        first: Timestamp,
    ) -> Box<str> {
        let Self { kind, namespace, uid, host, .. } = self;
        let mut event = json!({
            "apiVersion": "v1", "kind": "Event",
            "metadata": {"namespace": self.event_namespace(), "name": name},
            "involvedObject": {"apiVersion": "v1", "kind": kind, "namespace": namespace, "name": self.name, "uid": uid},
            "source": {"component": component, "host": host},
            "reportingComponent": component, "reportingInstance": host,
            "type": format!("{type_:?}"), "reason": reason, "firstTimestamp": first,
        });
        if let Some(field_path) = field_path {
            event["involvedObject"]["fieldPath"] = json!(field_path);
        }
        event.to_string().into()
    }
}

/// What changes when an Event is recorded again, apart from its count.
pub(super) struct Repeat {
    pub(super) message: String,
    pub(super) at: Timestamp,
}

impl Repeat {
    /// The body that creates `event`. If `event` is `None`, the body is a patch for an Event that
    /// exists.
    ///
    /// A patch has the `mirror_uid` too, since the Event might have been created before the mirror
    /// pod existed.
    pub(super) fn body(
        &self,
        event: Option<&str>,
        count: i32,
        mirror_uid: Option<&str>,
    ) -> Vec<u8> {
        let mut body: Value =
            event.and_then(|event| serde_json::from_str(event).ok()).unwrap_or_default();
        body["count"] = json!(count);
        body["message"] = json!(self.message);
        body["lastTimestamp"] = json!(self.at);
        if let Some(uid) = mirror_uid {
            body["involvedObject"]["uid"] = json!(uid);
        }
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
