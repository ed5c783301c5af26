//! Round robin among the groups that have one kind of attempt to make.
//!
//! A group is a set of keys such as one node's pods. The kinds of attempt are a first attempt and
//! two kinds of retry, and each kind has its own `Rotation`. A grant is the scheduler's go-ahead
//! for one write.

use super::thresholds::Limit;
use crate::coalesce::FAIR_SHARE;
use std::collections::{BTreeMap, BTreeSet};

/// A group's position in a [`Rotation`]. The smallest rank goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupRank {
    /// The [`Head::urgency`](super::order::Head::urgency) of the group's most urgent key. A lower
    /// number is more urgent.
    pub(super) urgency: u8,
    /// The id of the group's latest grant. A later grant has a higher id.
    pub(super) last_served: u64,
    pub(super) group: u32,
}

/// Where a group stands in a [`Rotation`].
#[derive(Default)]
pub(super) enum RotationState {
    /// The group has no attempt of this kind to make.
    #[default]
    Out,
    /// The group waits for its turn.
    Ready(GroupRank),
    /// The limits on writes in flight allowed none of the group's keys. The group waits until one
    /// of the listed limits has room, or until something changes within the group.
    Parked(GroupRank, Vec<Limit>),
}

/// A set of groups, sorted in two ways: by `GroupRank`, and by when they were last served.
#[derive(Default)]
struct GroupQueue {
    by_urgency: BTreeSet<GroupRank>,
    by_wait: BTreeSet<(u64, GroupRank)>,
}

impl GroupQueue {
    fn insert(&mut self, rank: GroupRank) {
        self.by_urgency.insert(rank);
        self.by_wait.insert((rank.last_served, rank));
    }

    fn remove(&mut self, rank: GroupRank) {
        self.by_urgency.remove(&rank);
        self.by_wait.remove(&(rank.last_served, rank));
    }

    fn first(&self, by_wait: bool) -> Option<GroupRank> {
        if by_wait {
            self.by_wait.first().map(|(_, rank)| *rank)
        } else {
            self.by_urgency.first().copied()
        }
    }
}

/// The most urgent group goes first, and among equals the group that was served longest ago. Every
/// eighth grant goes to the group that was served longest ago, however urgent the others are.
#[derive(Default)]
pub(super) struct Rotation {
    ready: GroupQueue,
    /// The parked groups, by the limit that they wait for. Keeping them out of `ready` means that
    /// no later grant has to pass over them again.
    parked: BTreeMap<Limit, GroupQueue>,
    /// Counts the grants modulo `FAIR_SHARE`, to find every eighth grant.
    since_fair_share: u8,
}

impl Rotation {
    /// Moves a group to the state `new`. `state` is the group's own record of where it is, and is
    /// set to `new`.
    pub(super) fn set(&mut self, state: &mut RotationState, new: RotationState) {
        match std::mem::replace(state, new) {
            RotationState::Out => {}
            RotationState::Ready(rank) => self.ready.remove(rank),
            RotationState::Parked(rank, limits) => {
                for limit in limits {
                    let queue = self.parked.entry(limit).or_default();
                    queue.remove(rank);
                    if queue.by_urgency.is_empty() {
                        self.parked.remove(&limit);
                    }
                }
            }
        }
        match state {
            RotationState::Out => {}
            RotationState::Ready(rank) => self.ready.insert(*rank),
            RotationState::Parked(rank, limits) => {
                for limit in limits {
                    self.parked.entry(*limit).or_default().insert(*rank);
                }
            }
        }
    }

    /// For each limit that now `allows` a write, returns the next group among those that wait for
    /// that limit. A limit can only be reached through writes in flight, so the cap on those writes
    /// bounds the number of limits to visit.
    pub(super) fn next_to_unpark(&self, allows: impl Fn(Limit) -> bool) -> Vec<GroupRank> {
        let open = self.parked.iter().filter(|(limit, _)| allows(**limit));
        open.filter_map(|(_, queue)| queue.first(self.is_fair_share_next())).collect()
    }

    pub(super) fn most_urgent(&self) -> Option<GroupRank> {
        self.ready.first(false)
    }

    pub(super) fn next(&self) -> Option<u32> {
        self.ready.first(self.is_fair_share_next()).map(|rank| rank.group)
    }

    #[inline]
    pub(super) fn served(&mut self) {
        self.since_fair_share = (self.since_fair_share + 1) % FAIR_SHARE;
    }

    fn is_fair_share_next(&self) -> bool {
        self.since_fair_share + 1 == FAIR_SHARE
    }
}

#[cfg(test)]
mod tests {
    use super::super::thresholds::Counted::All;
    use super::*;

    #[test]
    fn equals_take_turns_and_every_eighth_grant_goes_to_the_longest_waiter() {
        let (mut rotation, mut states) =
            (Rotation::default(), [(); 3].map(|()| RotationState::Out));
        let mut rank = |rotation: &mut Rotation, group: u32, last_served| {
            let rank = GroupRank { urgency: u8::from(group == 2), last_served, group };
            rotation.set(&mut states[group as usize], RotationState::Ready(rank));
        };
        for group in 0..3 {
            rank(&mut rotation, group, 0);
        }
        let served = (1..10).map(|id| {
            let group = rotation.next().unwrap();
            rotation.served();
            rank(&mut rotation, group, id);
            group
        });
        assert_eq!(served.collect::<Vec<_>>(), [0, 1, 0, 1, 0, 1, 0, 2, 1]);
    }

    #[test]
    fn a_group_that_is_parked_comes_back_with_any_of_its_limits() {
        let (mut rotation, mut state) = (Rotation::default(), RotationState::Out);
        let rank = GroupRank { urgency: 0, last_served: 0, group: 5 };
        let limits = vec![Limit::Flow(All, 2, 1), Limit::Scope(All, 2)];
        rotation.set(&mut state, RotationState::Parked(rank, limits));
        assert!(rotation.next().is_none() && rotation.next_to_unpark(|_| false).is_empty());
        assert!(rotation.next_to_unpark(|limit| limit == Limit::Scope(All, 2)) == [rank]);
        rotation.set(&mut state, RotationState::Ready(rank));
        assert_eq!((rotation.next(), rotation.parked.len()), (Some(5), 0));
    }
}
