//! Times as the API server stores them.

use k8s_openapi::jiff::Timestamp;

/// Rounds down, as the server does with every time in a status.
pub(crate) fn whole_seconds(time: Timestamp) -> Timestamp {
    match time.subsec_nanosecond() {
        0 => time,
        nanos => Timestamp::from_second(time.as_second() - i64::from(nanos < 0)).unwrap_or(time),
    }
}
