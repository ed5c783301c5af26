//! The write strategy that this run tests: `PODSTATUS_WRITE` is `apply`, the default, or `patch`.

use super::Kind;
use podstatus::WriteStrategy;

pub(crate) fn strategy() -> WriteStrategy {
    match std::env::var("PODSTATUS_WRITE").as_deref() {
        Err(_) | Ok("apply") => WriteStrategy::Apply,
        Ok("patch") => WriteStrategy::Patch,
        Ok(other) => panic!("PODSTATUS_WRITE is {other:?}; use apply or patch"),
    }
}

/// What a test expects where the strategies differ.
pub(crate) fn by_strategy<T>(apply: T, patch: T) -> T {
    if strategy() == WriteStrategy::Apply { apply } else { patch }
}

pub(crate) fn usual_write() -> Kind {
    by_strategy(Kind::Apply, Kind::Patch)
}

/// The end of its query.
pub(crate) fn usual_option() -> &'static str {
    by_strategy("force=true", "fieldValidation=Strict")
}
