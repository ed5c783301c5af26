//! A hash that stands in for a large value.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// Hashes `value`, for a caller that only needs to know whether a later value equals it. The result
/// is stable only within one process, so it must not be kept beyond that process.
pub(crate) fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
