//! A `PodStatus` as one string of bytes, for keeping.
//!
//! The typed form is mostly empty fields and the spare room of small maps, so this is a fraction
//! of its size. It holds values and no names, so unlike JSON it needs no parsing. The bytes never
//! leave the process.

mod fields;
mod values;

use super::Phase;
use k8s_openapi::api::core::v1::PodStatus;
use std::sync::Arc;
use values::Pack;

/// Enough for most, so that the buffer need not grow.
const USUAL_BYTES: usize = 2048;

/// Two are equal exactly if their statuses are. Clones share the bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PackedStatus(Arc<[u8]>);

impl PackedStatus {
    pub(crate) fn of(status: &PodStatus) -> Self {
        let mut bytes = Vec::with_capacity(USUAL_BYTES);
        status.pack(&mut bytes);
        Self(bytes.into())
    }

    pub(crate) fn unpack(&self) -> PodStatus {
        PodStatus::unpack(&mut &*self.0)
    }

    /// These three fields are packed first, so the rest is not read.
    pub(crate) fn phase(&self) -> Phase {
        let bytes = &mut &*self.0;
        let [phase, reason, message] = std::array::from_fn(|_| Pack::unpack(bytes));
        Phase { phase, reason, message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::compose::field_tests::status_with_every_field;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use k8s_openapi::jiff::Timestamp;
    use serde_json::{from_value, json};

    #[test]
    fn every_field_comes_back() {
        let status = status_with_every_field();
        let packed = PackedStatus::of(&status);
        assert_eq!(packed.unpack(), status);
        assert_eq!(packed.phase(), Phase::of(&status));
    }

    #[test]
    fn values_at_the_edges_come_back_and_stay_distinct() {
        let texts = [0, 1, 127, 128, 20_000].map(|length| json!({"message": "é\0".repeat(length)}));
        let numbers =
            [i64::MIN, -1, 0, 63, 64, i64::MAX].map(|number| json!({"observedGeneration": number}));
        let empties = [json!({}), json!({"conditions": []}), json!({"conditions": [{}]})];
        let before_the_epoch = Timestamp::new(-1, -1).unwrap();
        let times = [Timestamp::MIN, before_the_epoch, Timestamp::UNIX_EPOCH, Timestamp::MAX]
            .map(|time| PodStatus { start_time: Some(Time(time)), ..PodStatus::default() });
        let typed = texts.into_iter().chain(numbers).chain(empties).map(from_value);
        let statuses: Vec<PodStatus> = typed.map(Result::unwrap).chain(times).collect();
        for status in &statuses {
            let packed = PackedStatus::of(status);
            assert_eq!(packed.unpack(), *status);
            let equals = statuses.iter().filter(|other| PackedStatus::of(other) == packed);
            assert_eq!(equals.count(), 1, "{status:?}");
        }
    }
}
