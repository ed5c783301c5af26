//! Round robin among the groups that have one kind of attempt to make.

use super::thresholds::Limit;
use crate::coalesce::FAIR_SHARE;
use std::collections::{BTreeMap, BTreeSet};

/// A group's position, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Bid {
    /// As [`Head::urgency`](super::order::Head::urgency).
    pub(super) urgency: u8,
    /// The id of its latest grant. Ids rise with time.
    pub(super) last_served: u64,
    pub(super) group: u32,
}

/// Where a group stands in a [`Rotation`].
#[derive(Default)]
pub(super) enum Standing {
    #[default]
    Out,
    Ready(Bid),
    /// It found no place, and waits for one of these limits to allow it, or for a change of its own.
    Aside(Bid, Vec<Limit>),
}

/// Groups, sorted by their bids and by their waits alone.
#[derive(Default)]
struct Line {
    by_urgency: BTreeSet<Bid>,
    by_wait: BTreeSet<(u64, Bid)>,
}

impl Line {
    fn insert(&mut self, bid: Bid) {
        self.by_urgency.insert(bid);
        self.by_wait.insert((bid.last_served, bid));
    }

    fn remove(&mut self, bid: Bid) {
        self.by_urgency.remove(&bid);
        self.by_wait.remove(&(bid.last_served, bid));
    }

    fn first(&self, by_wait: bool) -> Option<Bid> {
        match by_wait {
            true => self.by_wait.first().map(|(_, bid)| *bid),
            false => self.by_urgency.first().copied(),
        }
    }
}

/// The most urgent group goes first, and among equals the one that was served longest ago. Every
/// eighth grant goes by that alone.
#[derive(Default)]
pub(super) struct Rotation {
    ready: Line,
    /// Set aside, so that no later grant has to pass over them again.
    aside: BTreeMap<Limit, Line>,
    since_fair_share: u8,
}

impl Rotation {
    /// `standing` is what this has for the group, and becomes `new`.
    pub(super) fn set(&mut self, standing: &mut Standing, new: Standing) {
        match std::mem::replace(standing, new) {
            Standing::Out => {}
            Standing::Ready(bid) => self.ready.remove(bid),
            Standing::Aside(bid, limits) => {
                for limit in limits {
                    let line = self.aside.entry(limit).or_default();
                    line.remove(bid);
                    if line.by_urgency.is_empty() {
                        self.aside.remove(&limit);
                    }
                }
            }
        }
        match standing {
            Standing::Out => {}
            Standing::Ready(bid) => self.ready.insert(*bid),
            Standing::Aside(bid, limits) => {
                limits.iter().for_each(|limit| self.aside.entry(*limit).or_default().insert(*bid));
            }
        }
    }

    /// For each limit that has opened, the next group among those that wait for it. A limit closes
    /// only on writes in flight, so their cap bounds the number of limits here.
    pub(super) fn reopened(&self, allows: impl Fn(Limit) -> bool) -> Vec<Bid> {
        let open = self.aside.iter().filter(|(limit, _)| allows(**limit));
        open.filter_map(|(_, line)| line.first(self.is_fair_share_next())).collect()
    }

    pub(super) fn most_urgent(&self) -> Option<Bid> {
        self.ready.first(false)
    }

    pub(super) fn next(&self) -> Option<u32> {
        self.ready.first(self.is_fair_share_next()).map(|bid| bid.group)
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
    use super::super::thresholds::Among::All;
    use super::*;

    #[test]
    fn equals_take_turns_and_every_eighth_grant_goes_to_the_longest_waiter() {
        let (mut rotation, mut standings) = (Rotation::default(), [(); 3].map(|()| Standing::Out));
        let mut bid = |rotation: &mut Rotation, group: u32, last_served| {
            let bid = Bid { urgency: u8::from(group == 2), last_served, group };
            rotation.set(&mut standings[group as usize], Standing::Ready(bid));
        };
        (0..3).for_each(|group| bid(&mut rotation, group, 0));
        let served = (1..10).map(|id| {
            let group = rotation.next().unwrap();
            rotation.served();
            bid(&mut rotation, group, id);
            group
        });
        assert_eq!(served.collect::<Vec<_>>(), [0, 1, 0, 1, 0, 1, 0, 2, 1]);
    }

    #[test]
    fn a_group_that_is_set_aside_comes_back_with_any_of_its_limits() {
        let (mut rotation, mut standing) = (Rotation::default(), Standing::Out);
        let bid = Bid { urgency: 0, last_served: 0, group: 5 };
        let limits = vec![Limit::Flow(All, 2, 1), Limit::Scope(All, 2)];
        rotation.set(&mut standing, Standing::Aside(bid, limits));
        assert!(rotation.next().is_none() && rotation.reopened(|_| false).is_empty());
        assert!(rotation.reopened(|limit| limit == Limit::Scope(All, 2)) == [bid]);
        rotation.set(&mut standing, Standing::Ready(bid));
        assert_eq!((rotation.next(), rotation.aside.len()), (Some(5), 0));
    }
}
