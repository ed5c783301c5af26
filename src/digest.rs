//! A hash that stands in for a large value.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// For remembering a value when all that we will ask is whether a later one equals it. The result
/// is stable only within one process, so it is never stored.
pub(crate) fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
