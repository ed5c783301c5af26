//! The fields that are left out of a status, so that the server takes the rest.
//!
//! A field that the server named as invalid is left out for as long as it has the refused value.
//! The fields that say how the pod is doing are never left out: the phase, readiness, and each
//! container's state.

use crate::digest::digest;
use crate::pod::model::Refusal;
use crate::pod::model::conditions::READINESS;
use k8s_openapi::api::core::v1::PodStatus;
use serde_json::Value;
use std::{fmt, sync::Arc};

const CONDITIONS: &str = "conditions";
const CONTAINER_LISTS: [&str; 3] =
    ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
/// The fields of a container's status that are never left out. All others are optional details.
const CORE_OF_A_CONTAINER: [&str; 9] = [
    "name",
    "image",
    "imageID",
    "containerID",
    "state",
    "lastState",
    "ready",
    "started",
    "restartCount",
];
/// The two fields of each pair give the same address, and so are left out together.
const ADDRESSES: [[&str; 2]; 2] = [["podIPs", "podIP"], ["hostIPs", "hostIP"]];
/// The fields of the pod itself that hold free-form names and amounts.
const DETAILS_OF_A_POD: [&str; 3] = ["allocatedResources", "resources", "volumeHealth"];
/// How many refused values are remembered for one pod.
const KEPT: usize = 256;

/// A part of a status. Its text is `field`, `list[key]` or `list[key].field`.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum FieldPath {
    Field(String),
    Condition { type_: String },
    InItem { list: String, key: String, field: String },
}

impl FieldPath {
    /// The parts of `sent` to leave out because the server rejected `path`, which looks like
    /// `status.containerStatuses[0].user.linux.uid`. `complaint` is the text of the server's error.
    fn blamed(path: &str, complaint: &str, sent: &Value) -> Vec<Self> {
        let mut steps = path.strip_prefix("status.").unwrap_or(path).split('.').map(|step| {
            let (name, index) = step.split_once('[').unwrap_or((step, ""));
            (name, index.trim_end_matches(']').parse::<usize>().ok())
        });
        let ((name, index), inner) = (steps.next().unwrap_or_default(), steps.next());
        // The server's index counts all of the pod's conditions, including other owners'. So it
        // does not tell which of the conditions that we sent is meant.
        let types = || items(sent, name).map(|item| key_of(name, item));
        match (name, inner.map(|(field, _)| field)) {
            (CONDITIONS, Some("Type" | "type")) => types()
                .filter(|type_| complaint.contains(&format!("{type_:?}")))
                .filter(|type_| !READINESS.contains(type_))
                .map(|type_| Self::Condition { type_: type_.to_owned() })
                .collect(),
            (CONDITIONS, Some("status") | None) | ("phase", _) => Vec::new(),
            (CONDITIONS, Some(field)) => {
                types().map(|key| Self::in_item(name, key, field)).collect()
            }
            (list, field) if CONTAINER_LISTS.contains(&list) => {
                let key = index.map(|index| key_of(list, &sent[list][index]));
                let field = field.filter(|field| !CORE_OF_A_CONTAINER.contains(field));
                key.zip(field)
                    .map(|(key, field)| Self::in_item(list, key, field))
                    .into_iter()
                    .collect()
            }
            _ => vec![Self::Field(with_paired_field(name)[0].to_owned())],
        }
    }

    /// The optional details in `status`. They are left out when the server refuses the status and
    /// names no field.
    pub(super) fn details_of(status: &Value) -> Vec<Self> {
        let of_the_pod = DETAILS_OF_A_POD.into_iter().filter(|field| status.get(field).is_some());
        let mut details: Vec<_> = of_the_pod.map(|field| Self::Field(field.to_owned())).collect();
        for list in CONTAINER_LISTS {
            for item in items(status, list) {
                let fields = item.as_object().into_iter().flatten();
                let fields = fields.filter(|(field, value)| {
                    let is_empty = value.as_object().is_some_and(|value| value.is_empty());
                    !is_empty && !CORE_OF_A_CONTAINER.contains(&field.as_str())
                });
                details.extend(
                    fields.map(|(field, _)| Self::in_item(list, key_of(list, item), field)),
                );
            }
        }
        details
    }

    fn in_item(list: &str, key: &str, field: &str) -> Self {
        Self::InItem { list: list.to_owned(), key: key.to_owned(), field: field.to_owned() }
    }

    fn value_in<'a>(&self, status: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Field(field) => status.get(field),
            Self::Condition { type_ } => item(status, CONDITIONS, type_)?.get("type"),
            Self::InItem { list, key, field } => item(status, list, key)?.get(field),
        }
    }

    fn digest_in(&self, status: &Value) -> Option<u64> {
        self.value_in(status).map(digest)
    }

    /// Takes this part out of `status`. A container's field or a whole condition is removed. A
    /// field of the pod or of a condition is set back to its `stored` value.
    fn leave_out(&self, status: &mut Value, stored: &Value) {
        match self {
            Self::Field(field) => {
                for name in with_paired_field(field) {
                    status[name] = stored[name].clone();
                }
            }
            Self::Condition { type_ } => {
                if let Some(all) = status[CONDITIONS].as_array_mut() {
                    all.retain(|item| key_of(CONDITIONS, item) != type_);
                }
            }
            Self::InItem { list, key, field } => {
                let kept = self.value_in(stored).filter(|_| list == CONDITIONS);
                let all = status[list].as_array_mut().into_iter().flatten();
                for item in all.filter(|item| key_of(list, item) == key) {
                    item[field] = kept.cloned().unwrap_or_default();
                }
            }
        }
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Field(field) => f.write_str(field),
            Self::Condition { type_ } => write!(f, "{CONDITIONS}[{type_}]"),
            Self::InItem { list, key, field } => write!(f, "{list}[{key}].{field}"),
        }
    }
}

fn items<'a>(status: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    status[list].as_array().into_iter().flatten()
}

fn item<'a>(status: &'a Value, list: &str, key: &str) -> Option<&'a Value> {
    items(status, list).find(|item| key_of(list, item) == key)
}

fn key_of<'a>(list: &str, item: &'a Value) -> &'a str {
    item[if list == CONDITIONS { "type" } else { "name" }].as_str().unwrap_or_default()
}

fn with_paired_field(field: &str) -> [&str; 2] {
    ADDRESSES.into_iter().find(|pair| pair.contains(&field)).unwrap_or([field; 2])
}

/// The field values that the server has refused for one pod.
#[derive(Default)]
pub(super) struct Omissions(Vec<Omission>);

struct Omission {
    path: FieldPath,
    /// A hash of the value that was refused.
    digest: u64,
    why: Arc<Refusal>,
}

/// The fields that were taken out of one status.
#[derive(Default)]
pub(super) struct LeftOut {
    pub(super) fields: Vec<FieldPath>,
    /// The refusal that named the first of them, if one did.
    pub(super) why: Option<Refusal>,
}

impl Omissions {
    /// Remembers that the server named `paths` when it refused `sent`. Returns whether the next
    /// write can leave out a field that was not in `left_out` already.
    pub(super) fn learn(
        &mut self,
        paths: &[String],
        why: &Refusal,
        sent: &Value,
        left_out: &[FieldPath],
    ) -> bool {
        let (complaint, why) = (why.to_string(), Arc::new(why.clone()));
        let blamed = paths.iter().flat_map(|path| FieldPath::blamed(path, &complaint, sent));
        let mut helps = false;
        for path in blamed.filter(|path| !left_out.contains(path)) {
            let Some(digest) = path.digest_in(sent) else { continue };
            // One earlier value is remembered too, in case the agent goes back and forth.
            let is_other = |old: &&Omission| old.path == path && old.digest != digest;
            let other = self.0.iter().rfind(is_other).map(|old| old.digest);
            self.0.retain(|old| old.path != path || Some(old.digest) == other);
            if self.0.len() < KEPT {
                self.0.push(Omission { path, digest, why: why.clone() });
                helps = true;
            }
        }
        helps
    }

    /// Takes the refused values out of `status`. If `with_details` is set, the optional details are
    /// taken out too.
    pub(super) fn apply(
        &self,
        status: &mut PodStatus,
        stored: &PodStatus,
        with_details: bool,
    ) -> LeftOut {
        if self.0.is_empty() && !with_details {
            return LeftOut::default();
        }
        let [mut json, stored] =
            [&*status, stored].map(|it| serde_json::to_value(it).unwrap_or_default());
        let refused = || self.0.iter().filter(|it| it.path.digest_in(&json) == Some(it.digest));
        let why = refused().next().map(|first| Refusal::clone(&first.why));
        let mut fields: Vec<_> = refused().map(|it| it.path.clone()).collect();
        if with_details {
            let mut details = FieldPath::details_of(&json);
            details.retain(|detail| !fields.contains(detail));
            fields.extend(details);
        }
        for path in &fields {
            path.leave_out(&mut json, &stored);
        }
        match serde_json::from_value(json) {
            Ok(rest) => *status = rest,
            Err(_) => return LeftOut::default(),
        }
        LeftOut { fields, why }
    }
}
