//! A status as the server holds it: JSON when it arrives, and compact bytes once it has been parsed.

use crate::pod::model::{PackedStatus, Phase};
use k8s_openapi::{api::core::v1::PodStatus, jiff::Timestamp};
use serde_json::{Value, value::RawValue};
use std::sync::Arc;

/// Why a status could not be parsed.
type Unreadable = Arc<str>;

#[derive(Clone, Debug)]
pub(crate) struct StoredStatus {
    /// The server's own bytes, with the fields that the typed form does not know.
    json: Option<Box<RawValue>>,
    /// Parsing is put off, since most events repeat what an answer has shown.
    parsed: Option<Result<PackedStatus, Unreadable>>,
}

impl StoredStatus {
    pub(crate) fn from_json(json: Box<RawValue>) -> Self {
        Self { json: Some(json), parsed: None }
    }

    pub(crate) fn from_typed(status: &PodStatus) -> Self {
        Self { json: None, parsed: Some(Ok(PackedStatus::of(status))) }
    }

    pub(crate) fn json(&self) -> Option<&str> {
        self.json.as_deref().map(RawValue::get)
    }

    /// Parses the JSON, if that has not been done, and gives it up.
    pub(crate) fn pack(&mut self) -> Option<Box<RawValue>> {
        self.parsed = Some(self.packed());
        self.json.take()
    }

    /// Takes what was parsed for `earlier`, which had the same JSON.
    pub(crate) fn parse_as(&mut self, earlier: &Self) {
        self.parsed.clone_from(&earlier.parsed);
    }

    /// As [`typed`](Self::typed), and keeps what it parsed.
    pub(crate) fn parse(&mut self) -> Result<PodStatus, Unreadable> {
        let typed = self.typed();
        self.parsed.get_or_insert_with(|| typed.as_ref().map(PackedStatus::of).map_err(Arc::clone));
        typed
    }

    pub(crate) fn typed(&self) -> Result<PodStatus, Unreadable> {
        match &self.parsed {
            Some(parsed) => parsed.as_ref().map(PackedStatus::unpack).map_err(Arc::clone),
            None => parse(self.json().unwrap_or_default()),
        }
    }

    /// Whether the two are the same in every field that the typed form knows.
    pub(crate) fn reads_like(&self, other: &Self) -> bool {
        self.packed() == other.packed()
    }

    pub(crate) fn terminal_phase(&self) -> Option<Phase> {
        self.packed().ok().map(|packed| packed.phase()).filter(Phase::is_terminal)
    }

    fn packed(&self) -> Result<PackedStatus, Unreadable> {
        self.parsed.clone().unwrap_or_else(|| self.typed().map(|typed| PackedStatus::of(&typed)))
    }
}

fn parse(json: &str) -> Result<PodStatus, Unreadable> {
    let typed = serde_json::from_str::<Option<PodStatus>>(json).or_else(|_| {
        // The server takes years that our time type does not. One must not block the pod.
        let mut status = serde_json::from_str(json)?;
        drop_unreadable_times(&mut status);
        serde_json::from_value(status)
    });
    typed.map(Option::unwrap_or_default).map_err(|error| error.to_string().into())
}

pub(crate) fn drop_unreadable_times(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unreadable_times),
        Value::Object(fields) => fields.retain(|name, value| {
            drop_unreadable_times(value);
            let is_time = name.ends_with("Time") || name.ends_with("At");
            !is_time || value.as_str().is_some_and(|text| text.parse::<Timestamp>().is_ok())
        }),
        _ => {}
    }
}
