//! The queue of the tasks that wait for a permit. A permit is one token of the request budget, for
//! a request that the engine's owner makes itself.
//!
//! Each permit has a level, which is how urgent it is, and a group, such as the node that it is
//! for. Within a level, groups take turns by start-time fair queuing (Goyal, Vin and Cheng). Each
//! permit is given a round number, a group gets one permit in each round, and the lowest round goes
//! first. A group's failures and pauses have no effect on its permits.

use crate::Level;
use std::collections::BTreeSet;

/// Identifies one wait for a permit. Within a level, the smallest id is granted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) struct PermitId {
    round: u64,
    serial: u64,
    level: Level,
    pub(super) group: u32,
}

/// The permits that wait at one level.
#[derive(Default)]
struct LevelQueue {
    /// In `Permits`, this is the round that is being served. In `GroupPermits`, it is the round
    /// that the group's next permit gets.
    round: u64,
    waiting: BTreeSet<PermitId>,
}

/// One group's waiting permits, by level. They are listed here as well as in `Permits`, so that a
/// group can be removed without a search through the permits of other groups.
#[derive(Default)]
pub(super) struct GroupPermits([LevelQueue; 3]);

/// The permits of all groups.
#[derive(Default)]
pub(super) struct Permits([LevelQueue; 3]);

fn index(level: Level) -> usize {
    level as usize - 1
}

impl Permits {
    /// The levels at which a permit waits.
    #[inline]
    pub(super) fn levels(&self) -> impl Iterator<Item = Level> + Clone + use<> {
        let is_waiting = self.0.each_ref().map(|queue| !queue.waiting.is_empty());
        Level::ALL.iter().copied().filter(move |level| is_waiting[index(*level)])
    }

    /// Adds a permit of the group with the number `group`. `serial` must rise with each call.
    pub(super) fn request(
        &mut self,
        group: u32,
        of_group: &mut GroupPermits,
        level: Level,
        serial: u64,
    ) -> PermitId {
        let (all, own) = (&mut self.0[index(level)], &mut of_group.0[index(level)]);
        if own.waiting.is_empty() {
            // The group may have cancelled many permits, each of which advanced `own.round`. Those
            // rounds must not delay the new permit.
            own.round = own.round.min(all.round + 1);
        }
        let id = PermitId { round: own.round.max(all.round), serial, level, group };
        own.round = id.round + 1;
        own.waiting.insert(id);
        all.waiting.insert(id);
        id
    }

    /// The next permit to grant at this level. Its round becomes the one that is being served.
    pub(super) fn next(&mut self, level: Level) -> Option<PermitId> {
        let all = &mut self.0[index(level)];
        let id = *all.waiting.first()?;
        all.round = id.round;
        Some(id)
    }

    pub(super) fn remove(&mut self, id: PermitId, of_group: &mut GroupPermits) {
        self.0[index(id.level)].waiting.remove(&id);
        of_group.0[index(id.level)].waiting.remove(&id);
    }

    /// Removes and returns all permits of one group.
    pub(super) fn remove_group(&mut self, of_group: GroupPermits) -> Vec<PermitId> {
        let removed: Vec<_> = of_group.0.into_iter().flat_map(|own| own.waiting).collect();
        for id in &removed {
            self.0[index(id.level)].waiting.remove(id);
        }
        removed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct ThreeGroups {
        permits: Permits,
        groups: [GroupPermits; 3],
        last_serial: u64,
    }

    impl ThreeGroups {
        fn request(&mut self, group: u32) -> PermitId {
            self.last_serial += 1;
            let of_group = &mut self.groups[group as usize];
            self.permits.request(group, of_group, Level::High, self.last_serial)
        }

        /// Grants all waiting permits, and returns their groups in the order of the grants.
        fn grant_all(&mut self) -> Vec<u32> {
            let mut served = Vec::new();
            while let Some(id) = self.permits.next(Level::High) {
                self.permits.remove(id, &mut self.groups[id.group as usize]);
                served.push(id.group);
            }
            served
        }
    }

    #[test]
    fn groups_take_turns_and_permits_that_were_given_up_do_not_count() {
        let mut all = ThreeGroups::default();
        for id in [2; 50].map(|group| all.request(group)) {
            all.permits.remove(id, &mut all.groups[2]);
        }
        for group in [0, 0, 0, 0, 1, 1, 2] {
            all.request(group);
        }
        assert_eq!(all.grant_all(), [0, 1, 0, 1, 2, 0, 0]);
    }

    #[test]
    fn removing_a_group_removes_its_permits_and_no_others() {
        let mut all = ThreeGroups::default();
        let ids = [0, 1, 1, 2].map(|group| all.request(group));
        let removed = all.permits.remove_group(std::mem::take(&mut all.groups[1]));
        assert!(removed == ids[1..3]);
        assert_eq!(all.grant_all(), [0, 2]);
    }
}
