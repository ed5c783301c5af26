//! How producers tell the consumer which slots to look at: a three-level atomic bitmap.
//!
//! A producer sets its leaf bit, then makes sure of each bit above it, then wakes a parked
//! consumer. It checks every step itself, so one that stalls half-way holds up nobody. The
//! consumer clears from the root down.

use super::Level;
use crate::sync::{AtomicU64, CachePadded};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// One bit for each level, and bit 0 for "look again" with no level.
const BITS_PER_SLOT: usize = 4;
const SLOTS_PER_LEAF: usize = 64 / BITS_PER_SLOT;
const LEAVES: usize = 64;
pub(super) const SLOTS_PER_PAGE: usize = SLOTS_PER_LEAF * LEAVES;

/// Pages share the root's bits: page `n` has bit `n % ROOT_BITS`.
pub(super) const ROOT_BITS: usize = 63;
const PARKED: u64 = 1 << ROOT_BITS;

struct Root {
    word: CachePadded<AtomicU64>,
    wake: Box<dyn Fn() + Send + Sync>,
}

/// The consumer's end.
pub(super) struct Bell {
    root: Arc<Root>,
    parked: bool,
}

impl Bell {
    pub(super) fn new(wake: Box<dyn Fn() + Send + Sync>) -> Self {
        let word = CachePadded::new(AtomicU64::new(0));
        Self { root: Arc::new(Root { word, wake }), parked: false }
    }

    pub(super) fn page(&self, number: usize) -> Arc<Page> {
        Arc::new(Page {
            root: self.root.clone(),
            root_bit: 1 << (number % ROOT_BITS),
            summary: CachePadded::new(AtomicU64::new(0)),
            leaves: std::array::from_fn(|_| AtomicU64::new(0)),
        })
    }

    /// Clears the root and returns the bits that were set.
    pub(super) fn take(&mut self) -> impl Iterator<Item = usize> + use<> {
        // Relaxed: a bit missed here is seen by `park`.
        let rung = self.root.word.load(Relaxed) & !PARKED;
        if rung != 0 {
            // Acquire: sees the summaries that were set before these bits.
            self.root.word.fetch_sub(rung, AcqRel);
        }
        set_bits(rung)
    }

    /// Asks to be woken by the next ring. Returns false if one came since `take`.
    pub(super) fn park(&mut self) -> bool {
        let flag = if self.parked { 0 } else { PARKED };
        self.parked = true;
        // A ring falls before or after this in the word's own order. Before, we see its bit;
        // after, it sees the flag. Release: `wake` sees what was set up for it, such as a waker.
        self.root.word.fetch_add(flag, Release) & !PARKED == 0
    }

    pub(super) fn unpark(&mut self) {
        if std::mem::take(&mut self.parked) {
            // Relaxed: seen late, it only costs a needless wake.
            self.root.word.fetch_sub(PARKED, Relaxed);
        }
    }
}

/// The bits of [`SLOTS_PER_PAGE`] slots. Each slot points at its page, so growth moves nothing.
pub(super) struct Page {
    root: Arc<Root>,
    root_bit: u64,
    summary: CachePadded<AtomicU64>,
    leaves: [AtomicU64; LEAVES],
}

impl Page {
    /// Reading an upper bit as set is enough. Had the consumer cleared it and then emptied the word
    /// below before our write there, that write's Acquire would have shown us the clearing.
    #[inline]
    pub(super) fn ring(&self, index: u32, level: Option<Level>) {
        let offset = index as usize % SLOTS_PER_PAGE;
        let leaf = offset / SLOTS_PER_LEAF;
        let bit = (offset % SLOTS_PER_LEAF * BITS_PER_SLOT) as u64 + Level::encode(level);
        // Release, here and above: the consumer that takes a bit sees what was written below it.
        self.leaves[leaf].fetch_or(1 << bit, AcqRel);
        if self.summary.load(Acquire) & (1 << leaf) == 0 {
            self.summary.fetch_or(1 << leaf, AcqRel);
        }
        let mut root = self.root.word.load(Acquire);
        if root & self.root_bit == 0 {
            // Using this call's result would turn it into a compare-and-swap loop on x86.
            self.root.word.fetch_or(self.root_bit, AcqRel);
            root = self.root.word.load(Acquire);
        }
        if root & PARKED != 0 {
            (self.root.wake)();
        }
    }

    /// Drops the rings of a slot that is removed, or the next at its offset would take its level.
    /// One that is under way still arrives, and can only bring that slot forward.
    pub(super) fn forget(&self, offset: usize) {
        let bits = 0b1111 << (offset % SLOTS_PER_LEAF * BITS_PER_SLOT);
        // Relaxed: it takes no bit that anyone acts on.
        self.leaves[offset / SLOTS_PER_LEAF].fetch_and(!bits, Relaxed);
    }

    /// Clears the page, and visits each rung slot's offset with the highest level rung.
    pub(super) fn take(&self, mut visit: impl FnMut(usize, Option<Level>)) {
        // Always exchanges, never only loads: `ring` relies on their Release.
        for leaf in set_bits(self.summary.swap(0, AcqRel)) {
            let mut word = self.leaves[leaf].swap(0, AcqRel);
            while word != 0 {
                let slot = word.trailing_zeros() as usize / BITS_PER_SLOT;
                let bits = word >> (slot * BITS_PER_SLOT) & 0b1111;
                word ^= bits << (slot * BITS_PER_SLOT);
                visit(leaf * SLOTS_PER_LEAF + slot, Level::decode(bits.ilog2().into()));
            }
        }
    }
}

fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}
