//! Version skew: the status fields that this server is too old to know.
//!
//! An apply with such a field fails every time, with an error that names the field. We remember
//! those names, and leave the fields out of later writes.

use serde::Serialize;
use serde_json::Value;
use std::{collections::BTreeSet, sync::Arc, time::Duration};

const UNDECLARED: &str = ": field not declared in schema";
/// After this long the fields are sent again, in case the server was upgraded.
const FORGET_AFTER: Duration = Duration::from_secs(3600);
const MAX_FIELDS: usize = 256;

/// The names that lead from the status to a field, without list indices. For example,
/// `["conditions", "observedGeneration"]` means that field in every condition.
pub(crate) type Path = Vec<String>;

/// Remembers which fields the server does not know, until `FORGET_AFTER` after its last complaint.
#[derive(Debug, Default)]
pub(crate) struct Skew {
    unknown: UnknownFields,
    learned_at: Duration,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct UnknownFields(Arc<BTreeSet<Path>>);

impl UnknownFields {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `field`, a top-level field of the status, is unknown or has an unknown field in it.
    pub(crate) fn touch(&self, field: &str) -> bool {
        self.0.iter().any(|path| path.first().is_some_and(|first| first == field))
    }

    /// `status` as JSON, without these fields.
    pub(crate) fn strip(&self, status: &impl Serialize) -> Value {
        // A status has only string keys and times that format, so it always has a JSON form.
        let mut json = serde_json::to_value(status).unwrap_or_default();
        for path in self.0.iter() {
            remove(&mut json, path);
        }
        json
    }
}

impl Skew {
    /// Remembers the fields that the server complained of, if they are in the status that we
    /// `sent`. Returns false if `sent` has none of those fields. Leaving the fields out would then
    /// change nothing, so the caller should not send the status again.
    pub(crate) fn learn(&mut self, paths: &[Path], mut sent: Value, now: Duration) -> bool {
        self.learned_at = now;
        let mut helps = false;
        for path in paths {
            if self.unknown.0.len() < MAX_FIELDS && remove(&mut sent, path) {
                Arc::make_mut(&mut self.unknown.0).insert(path.clone());
                helps = true;
            }
        }
        helps
    }

    pub(crate) fn unknown_fields(&mut self, now: Duration) -> UnknownFields {
        if !self.unknown.is_empty() && now.saturating_sub(self.learned_at) > FORGET_AFTER {
            self.unknown = UnknownFields::default();
        }
        self.unknown.clone()
    }
}

fn remove(value: &mut Value, path: &[String]) -> bool {
    match (value, path) {
        (Value::Array(items), _) => {
            items.iter_mut().fold(false, |any, item| remove(item, path) | any)
        }
        (Value::Object(fields), [name]) => fields.remove(name).is_some(),
        (Value::Object(fields), [name, rest @ ..]) => {
            fields.get_mut(name).is_some_and(|field| remove(field, rest))
        }
        _ => false,
    }
}

/// The paths in a message such as `.status.conditions[type="Ready"].x: field not declared in
/// schema`.
pub(super) fn undeclared_fields(message: &str) -> Vec<Path> {
    let lines = message.lines().filter_map(|line| line.strip_suffix(UNDECLARED));
    let path = |line: &str| {
        let (_, path) = line.split_once(" .status.")?;
        Some(without_selectors(path).split('.').map(str::to_owned).collect())
    };
    lines.filter_map(path).collect()
}

/// The paths in a message such as `strict decoding error: unknown field "status.conditions[0].x"`.
///
/// The message also quotes the patch, but with every quotation mark escaped.
pub(super) fn unknown_fields(message: &str) -> Vec<Path> {
    let path = |rest: &str| {
        let (path, _) = rest.split_once('"')?;
        Some(without_selectors(path).split('.').map(str::to_owned).collect())
    };
    message.split("unknown field \"status.").skip(1).filter_map(path).collect()
}

/// Removes each part in brackets, such as `[0]` or `[type="Ready"]`.
fn without_selectors(path: &str) -> String {
    let (mut in_brackets, mut in_quotes, mut escaped) = (false, false, false);
    let keep = |c: &char| {
        let kept = !in_brackets && *c != '[';
        match c {
            _ if escaped => escaped = false,
            '\\' if in_quotes => escaped = true,
            '"' if in_brackets => in_quotes = !in_quotes,
            '[' | ']' if !in_quotes => in_brackets = *c == '[',
            _ => {}
        }
        kept
    };
    path.chars().filter(keep).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_in_a_list_selector_is_not_part_of_the_path() {
        let message = "failed to create typed patch object (a/b; /v1, Kind=Pod): errors:\n  \
            .status.conditions[type=\"a.b/]\\\".c\"].observedGeneration: field not declared in schema\n  \
            .status.containerStatuses[0].stopSignal: field not declared in schema";
        assert_eq!(
            undeclared_fields(message),
            [["conditions", "observedGeneration"], ["containerStatuses", "stopSignal"]]
        );
    }

    #[test]
    fn text_in_a_quoted_patch_names_no_field() {
        let message = r#"patch: Invalid value: "map[message:unknown field \"status.phase\"]": strict decoding error: unknown field "status.conditions[1].observedGeneration""#;
        assert_eq!(unknown_fields(message), [["conditions", "observedGeneration"]]);
    }

    #[test]
    fn a_field_is_tried_again_after_an_hour() {
        let sent = serde_json::json!({"a": 1});
        let mut skew = Skew::default();
        assert!(!skew.learn(&[vec!["b".into()]], sent.clone(), Duration::ZERO));
        assert!(skew.learn(&[vec!["a".into()]], sent.clone(), Duration::ZERO));
        for (now, kept) in [(FORGET_AFTER, false), (FORGET_AFTER * 2, true)] {
            assert_eq!(skew.unknown_fields(now).strip(&sent) == sent, kept);
        }
    }
}
