use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// Two 16-bit hashes of what a key has in common with others: a broad one and a narrow one.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traits(pub(super) u32);

impl Traits {
    pub(super) fn of(broad: impl Hash, narrow: impl Hash) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        Self((hasher.hash_one(broad) as u32) << 16 | u32::from(hasher.hash_one(narrow) as u16))
    }

    /// Each in a range of its own, so that one set can hold both.
    pub(super) fn both(self) -> [u32; 2] {
        [self.0 >> 16, self.0 | 0xffff_0000]
    }
}
