use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// Stands for a value where only its equality matters. It holds within one process.
pub(crate) fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
