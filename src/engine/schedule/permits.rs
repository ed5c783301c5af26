//! The waits for a permit. Within a level, groups take turns by start-time fair queuing (Goyal, Vin
//! and Cheng): each permit gets a round, and a group has one permit in each.
//!
//! Nothing that befalls a group's keys has any bearing on its permits.

use crate::Level;
use std::collections::BTreeSet;

/// Names one wait, and sorts it among those of its level.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) struct PermitId {
    round: u64,
    serial: u64,
    level: Level,
    pub(super) group: u32,
}

/// One group's part, for each level: the round of its next permit, and how many it has waiting.
#[derive(Default)]
pub(super) struct Rounds([(u64, u32); 3]);

/// For each level: the round that is being served, and the waits.
#[derive(Default)]
pub(super) struct Permits([(u64, BTreeSet<PermitId>); 3]);

fn number(level: Level) -> usize {
    level as usize - 1
}

impl Permits {
    #[inline]
    pub(super) fn levels(&self) -> impl Iterator<Item = Level> {
        Level::ALL.iter().copied().filter(|level| !self.0[number(*level)].1.is_empty())
    }

    /// `serial` rises with time.
    pub(super) fn request(
        &mut self,
        (group, rounds): (u32, &mut Rounds),
        level: Level,
        serial: u64,
    ) -> PermitId {
        let ((current, waits), (next, waiting)) =
            (&mut self.0[number(level)], &mut rounds.0[number(level)]);
        // The rounds of permits that were given up are not held against the group.
        let round = if *waiting == 0 { (*next).min(*current + 1) } else { *next }.max(*current);
        (*next, *waiting) = (round + 1, *waiting + 1);
        let id = PermitId { round, serial, level, group };
        waits.insert(id);
        id
    }

    /// The next to grant at this level. Its round becomes the current one.
    pub(super) fn next(&mut self, level: Level) -> Option<PermitId> {
        let (current, waits) = &mut self.0[number(level)];
        waits.first().copied().inspect(|id| *current = id.round)
    }

    pub(super) fn remove(&mut self, id: PermitId, rounds: &mut Rounds) {
        if self.0[number(id.level)].1.remove(&id) {
            rounds.0[number(id.level)].1 -= 1;
        }
    }

    pub(super) fn remove_group(&mut self, group: u32) -> Vec<PermitId> {
        let waits = self.0.iter_mut().map(|(_, waits)| waits);
        waits.flat_map(|waits| waits.extract_if(.., move |id| id.group == group)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_take_turns_and_permits_that_were_given_up_do_not_count() {
        let (mut permits, mut rounds) = (Permits::default(), [(); 3].map(|()| Rounds::default()));
        let mut serials = 0..;
        let mut request = |permits: &mut Permits, rounds: &mut [Rounds], group: u32| {
            let its_own = (group, &mut rounds[group as usize]);
            permits.request(its_own, Level::High, serials.next().unwrap())
        };
        let given_up = [2; 50].map(|group| request(&mut permits, &mut rounds, group));
        given_up.into_iter().for_each(|id| permits.remove(id, &mut rounds[2]));
        for group in [0, 0, 0, 0, 1, 1, 2] {
            request(&mut permits, &mut rounds, group);
        }
        let served = std::iter::from_fn(|| {
            let id = permits.next(Level::High)?;
            permits.remove(id, &mut rounds[id.group as usize]);
            Some(id.group)
        });
        assert_eq!(served.collect::<Vec<_>>(), [0, 1, 0, 1, 2, 0, 0]);
    }
}
