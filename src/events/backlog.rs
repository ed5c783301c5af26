//! The Events of a whole writer that wait to be sent, and which one to drop when there are too
//! many.
//!
//! The oldest Normal Event is dropped first. A Warning is dropped only if Warnings alone fill the
//! backlog.

use super::body::EventType;
use std::collections::BTreeMap;

const CAPACITY: usize = 4096;
/// There is always room for this many Normal Events, even if that exceeds `CAPACITY`. Otherwise the
/// Warnings of nodes that cannot reach the server could fill the backlog, and every healthy node
/// would lose all of its Normal Events.
const NORMAL_MINIMUM: usize = 256;

/// An Event's position in the [`Backlog`].
#[derive(Clone, Copy)]
pub(super) struct BacklogPosition {
    type_: EventType,
    /// A later Event has a higher serial number.
    serial: u64,
}

/// `T` is the caller's record of an Event.
pub(super) struct Backlog<T> {
    normal: BTreeMap<u64, T>,
    warnings: BTreeMap<u64, T>,
    last_serial: u64,
    /// How many Events were dropped since the backlog was last empty.
    dropped_in_a_row: u64,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self {
            normal: BTreeMap::new(),
            warnings: BTreeMap::new(),
            last_serial: 0,
            dropped_in_a_row: 0,
        }
    }
}

impl<T> Backlog<T> {
    /// Returns the position for a new Event. The Event keeps that position through all attempts to
    /// write it.
    pub(super) fn next_position(&mut self, type_: EventType) -> BacklogPosition {
        self.last_serial += 1;
        BacklogPosition { type_, serial: self.last_serial }
    }

    pub(super) fn insert(&mut self, position: BacklogPosition, event: T) {
        self.of_type(position.type_).insert(position.serial, event);
    }

    pub(super) fn remove(&mut self, position: BacklogPosition) {
        self.of_type(position.type_).remove(&position.serial);
        if self.normal.is_empty() && self.warnings.is_empty() {
            self.dropped_in_a_row = 0;
        }
    }

    /// Takes out the Event to drop, if too many wait.
    pub(super) fn pop_excess(&mut self) -> Option<T> {
        let room_for_normal = CAPACITY.saturating_sub(self.warnings.len()).max(NORMAL_MINIMUM);
        let too_long = if self.normal.len() > room_for_normal {
            &mut self.normal
        } else if self.warnings.len() > CAPACITY {
            &mut self.warnings
        } else {
            return None;
        };
        self.dropped_in_a_row += 1;
        too_long.pop_first().map(|(_, oldest)| oldest)
    }

    pub(super) fn dropped_in_a_row(&self) -> u64 {
        self.dropped_in_a_row
    }

    fn of_type(&mut self, type_: EventType) -> &mut BTreeMap<u64, T> {
        match type_ {
            EventType::Normal => &mut self.normal,
            EventType::Warning => &mut self.warnings,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_is_bounded_and_warnings_are_dropped_last_in_any_mix() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut backlog, share_of_warnings) = (Backlog::default(), random.f64());
            let (mut warnings, mut last_dropped) = (0, [0, 0]);
            for number in 1..=3 * CAPACITY {
                let is_warning = random.f64() < share_of_warnings;
                let type_ = if is_warning { EventType::Warning } else { EventType::Normal };
                warnings += usize::from(is_warning);
                let position = backlog.next_position(type_);
                backlog.insert(position, (type_, number));
                while let Some((type_, number)) = backlog.pop_excess() {
                    assert!(type_ == EventType::Normal || warnings > CAPACITY, "seed {seed}");
                    assert!(number > last_dropped[type_ as usize], "the oldest goes first");
                    last_dropped[type_ as usize] = number;
                }
                let waiting = backlog.normal.len() + backlog.warnings.len();
                assert!((number.min(CAPACITY)..=CAPACITY + NORMAL_MINIMUM).contains(&waiting));
            }
        }
    }
}
