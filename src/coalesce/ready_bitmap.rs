//! How producers tell the consumer which slots to look at: a three-level atomic bitmap.
//!
//! A slot holds the latest value of one key, and a *page* covers 1024 slots. The page's *leaves*
//! are words with four bits for each slot. The page's *summary* has a bit for each leaf, and the
//! *root* has a bit for each page. So the consumer finds the set bits without a scan.
//!
//! To *notify* the consumer, a producer sets its leaf bit, then the summary's and the root's bits
//! if they are clear, and then wakes the consumer if the consumer is *parked* (has asked to be
//! woken). Each producer checks every step itself, so a producer that stalls half-way holds up no
//! other producer. The consumer clears from the root down.

use super::Level;
use crate::sync::{AtomicU64, CachePadded};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// A slot has one bit for each level of urgency. Its bit 0 asks the consumer to look at the slot
/// again, and gives no level.
const BITS_PER_SLOT: usize = 4;
const SLOTS_PER_LEAF: usize = 64 / BITS_PER_SLOT;
const LEAVES: usize = 64;
pub(super) const SLOTS_PER_PAGE: usize = SLOTS_PER_LEAF * LEAVES;

/// Pages share the root's bits: page `n` has bit `n % ROOT_BITS`.
pub(super) const ROOT_BITS: usize = 63;
/// The root's top bit. While it is set, producers call `wake`.
const PARKED: u64 = 1 << ROOT_BITS;

struct Root {
    word: CachePadded<AtomicU64>,
    wake: Box<dyn Fn() + Send + Sync>,
}

/// The consumer's side of the bitmap.
pub(super) struct ReadyBitmap {
    root: Arc<Root>,
    parked: bool,
}

impl ReadyBitmap {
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
        let notified = self.root.word.load(Relaxed) & !PARKED;
        if notified != 0 {
            // Acquire: sees the summaries that were set before these bits.
            self.root.word.fetch_sub(notified, AcqRel);
        }
        set_bits(notified)
    }

    /// Asks to be woken by the next notification. Returns false if a notification has come since
    /// `take`.
    pub(super) fn park(&mut self) -> bool {
        let flag = if self.parked { 0 } else { PARKED };
        self.parked = true;
        // A notification changes the root either before this step or after it. If before, we see
        // its bit. If after, it sees `PARKED`. The step is Release, so that `wake` sees what the
        // consumer set up beforehand, such as a waker.
        self.root.word.fetch_add(flag, Release) & !PARKED == 0
    }

    pub(super) fn unpark(&mut self) {
        if std::mem::take(&mut self.parked) {
            // Relaxed: a producer that sees this late only wakes the consumer needlessly.
            self.root.word.fetch_sub(PARKED, Relaxed);
        }
    }
}

/// The bits of [`SLOTS_PER_PAGE`] slots. Each slot points at its page, so adding pages never moves
/// a slot's bits.
pub(super) struct Page {
    root: Arc<Root>,
    root_bit: u64,
    summary: CachePadded<AtomicU64>,
    leaves: [AtomicU64; LEAVES],
}

impl Page {
    /// Tells the consumer to look at the slot with this index.
    ///
    /// A bit of the summary or the root that we read as set need not be set again. The danger would
    /// be a stale read, where the consumer has already cleared that bit and emptied the word below.
    /// But then our own write to the word below, which is Acquire, would have shown us the
    /// clearing.
    #[inline]
    pub(super) fn notify(&self, index: u32, level: Option<Level>) {
        let offset = index as usize % SLOTS_PER_PAGE;
        let leaf = offset / SLOTS_PER_LEAF;
        let bit = (offset % SLOTS_PER_LEAF * BITS_PER_SLOT) as u64 + Level::encode(level);
        // The writes to the leaf, the summary and the root are all Release. So the consumer that
        // takes a bit sees what was written before that bit was set.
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

    /// Clears the bits of a slot that is removed, so that the next slot at this offset does not
    /// inherit its level. A notification that is under way still arrives. At worst, that gets the
    /// new slot served sooner.
    pub(super) fn forget(&self, offset: usize) {
        let bits = 0b1111 << (offset % SLOTS_PER_LEAF * BITS_PER_SLOT);
        // Relaxed: nobody acts on the bits that this clears.
        self.leaves[offset / SLOTS_PER_LEAF].fetch_and(!bits, Relaxed);
    }

    /// Clears the page, and visits the offset of each notified slot with its highest level.
    pub(super) fn take(&self, mut visit: impl FnMut(usize, Option<Level>)) {
        // Always swap these words, and never just load them. `notify` relies on the Release of each
        // swap.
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
