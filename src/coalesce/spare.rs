//! A publish that reuses the memory of a value that was replaced before the consumer took it.
//!
//! The atomic exchange that stores a value also returns the value that it replaces. So each buffer
//! has one owner at a time: a publisher's `Spare`, a slot's cell, or the consumer's claim.

use super::{Closed, Level, Slot, TakeOnly, Version};
use std::fmt;

/// A publisher's own buffer, for [`Slot::publish_reusing`]. One spare can be used with any number
/// of slots.
///
/// A spare keeps the value that its last publish replaced, until it is used again or dropped.
pub struct Spare<V>(Option<Box<V>>);

impl<V> Spare<V> {
    /// An empty spare, which has allocated nothing.
    pub const fn new() -> Self {
        Self(None)
    }

    #[inline]
    fn fill(&mut self, make: impl FnOnce(Option<V>) -> V) -> Box<V> {
        let Some(mut buffer) = self.0.take() else {
            return Box::new(make(None));
        };
        *buffer = make(Some(*buffer));
        buffer
    }
}

impl<V: Send + Sync + 'static, T> Slot<V, T, TakeOnly<V>> {
    /// As [`publish`](Self::publish), but allocates nothing if the last publish with `spare`
    /// replaced a value that was still waiting.
    ///
    /// `make` gets that value, and can reuse the memory that the value owns. The value might have
    /// come from another slot.
    ///
    /// ```
    /// use podstatus::coalesce::{Level, Placement, ReadyQueue, Spare};
    ///
    /// let mut queue = ReadyQueue::take_only(|| ());
    /// let (slot, mut spare) = (queue.insert((), Placement::default()), Spare::new());
    /// for word in ["one", "two", "six"] {
    ///     slot.publish_reusing(&mut spare, Level::Normal, |old: Option<String>| {
    ///         let mut text = old.unwrap_or_default();
    ///         word.clone_into(&mut text);
    ///         text
    ///     })?;
    /// }
    /// assert_eq!(queue.claim(Default::default()).unwrap().value().unwrap(), "six");
    /// # Ok::<(), podstatus::coalesce::Closed>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As `publish`.
    #[inline]
    pub fn publish_reusing(
        &self,
        spare: &mut Spare<V>,
        level: Level,
        make: impl FnOnce(Option<V>) -> V,
    ) -> Result<Version, Closed> {
        self.check_open()?;
        spare.0 = self.0.cell.exchange(spare.fill(make));
        self.announce(level, level == Level::Critical)
    }
}

impl<V> Default for Spare<V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<V> fmt::Debug for Spare<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spare").field("has_buffer", &self.0.is_some()).finish()
    }
}
