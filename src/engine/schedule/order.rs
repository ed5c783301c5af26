//! The order of the keys within a group: fair queuing among flows, with adaptive LIFO (Maurer, "Fail
//! at Scale").
//!
//! A flow whose last write failed ranks last within its level, and is served newest first: of all
//! its changes, the newest is the least likely to be part of what failed.
//!
//! The keys form a tree of scopes and flows. Each branch tells its parent only its [`Heads`], so
//! the next key is found without a scan, and a branch that may not go is passed over whole.

use crate::coalesce::{Lane, Level, Pick, Rank, Section};
use std::collections::BTreeSet;
use std::time::Duration;

/// One of the orders that keys are kept in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    /// First attempts, as [`Pick`] has them.
    Urgent,
    Ending,
    Oldest,
    /// First attempts, newest first.
    Newest,
    /// Retries by level, priority and wait, with the flows that still fail last.
    UrgentRetry,
    /// Retries when few can be afforded, so each should be likely to succeed. Scopes and their flows
    /// take turns, and within a flow the key with the fewest failures goes first, and then the newest.
    LikelyRetry,
    /// Retries with the flows in turn, and within one the key that was tried longest ago.
    OldestRetry,
}

impl Order {
    const ALL: [Self; 7] = [
        Self::Urgent,
        Self::Ending,
        Self::Oldest,
        Self::Newest,
        Self::UrgentRetry,
        Self::LikelyRetry,
        Self::OldestRetry,
    ];

    pub(super) fn of(pick: Pick) -> Self {
        Self::ALL[pick as usize]
    }
}

/// A key's position in one order, least first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Head {
    class: u64,
    rank: Rank,
    pub(super) lane: Lane,
    pub(super) is_failing: bool,
}

impl Head {
    pub(super) fn key(self) -> u32 {
        self.rank.index()
    }

    /// When its wait began, for a head of [`Order::Newest`].
    pub(super) fn changed_at(self) -> Duration {
        self.rank.newest_first().since()
    }

    /// A head of [`Order::Newest`], as it ranks in another order: last within its level.
    pub(super) fn standing_in(self) -> Self {
        let failing = Self { is_failing: true, ..self };
        Self { class: failing.urgency().into(), ..failing }
    }

    /// A flow's head as its scope's. Scopes take turns at retries as the flows within one do.
    pub(super) fn in_turn(self, order: Order, last_retry: u64) -> Self {
        match order {
            Order::LikelyRetry | Order::OldestRetry => {
                Self { class: last_retry << u8::BITS | self.class & u64::from(u8::MAX), ..self }
            }
            _ => self,
        }
    }

    /// Least for the most urgent level, and within that for a flow that is not failing.
    pub(super) fn urgency(self) -> u8 {
        level_class(self.lane.level()) << 1 | u8::from(self.is_failing)
    }

    pub(super) fn level_of(urgency: u8) -> Level {
        Level::ALL[usize::from(urgency >> 1)]
    }
}

fn level_class(level: Level) -> u8 {
    Level::Critical as u8 - level as u8
}

/// The first key of a branch in each order.
#[derive(Clone, Copy, Default)]
pub(super) struct Heads([Option<Head>; 7]);

/// What a flow's order depends on, beside its keys.
#[derive(Clone, Copy, Default)]
pub(super) struct Record {
    pub(super) is_failing: bool,
    /// The id of its latest retry. Ids rise with time.
    pub(super) last_retry: u64,
}

impl Heads {
    pub(super) fn from_fn(head: impl FnMut(Order) -> Option<Head>) -> Self {
        Self(Order::ALL.map(head))
    }

    pub(super) fn get(&self, order: Order) -> Option<Head> {
        self.0[order as usize]
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// Those of one key that is ready for a retry. `since` is the time of its oldest change that is
    /// not stored, and `tried` that of its last failure, both in microseconds.
    pub(super) fn of_retry(
        key: u32,
        (level, priority): (Level, i32),
        failures: u8,
        (since, tried): (u64, u64),
    ) -> Self {
        let head = |class: u8, rank| {
            Some(Head {
                class: class.into(),
                rank,
                lane: Lane::of(level, false),
                is_failing: false,
            })
        };
        Self::from_fn(|order| match order {
            Order::UrgentRetry => head(level_class(level), Rank::new(priority, 0, tried, key)),
            Order::LikelyRetry => head(failures, Rank::new(0, 0, since, key).newest_first()),
            Order::OldestRetry => head(0, Rank::new(0, 0, tried, key)),
            _ => None,
        })
    }

    /// Those of a flow with these first attempts and retries.
    pub(super) fn of_flow(first: &Section, retries: &Ranking, record: Record) -> Self {
        let is_failing = record.is_failing;
        let head = |(lane, rank)| Head { class: 0, rank, lane, is_failing };
        let newest = |lane| Some(head((lane, first.newest(lane)?.newest_first())));
        let by_level = |pick| {
            let best = head(first.head(pick)?);
            let best = if is_failing { newest(best.lane)? } else { best };
            Some(Head { class: best.urgency().into(), ..best })
        };
        let retry = |order, before: u64| {
            let (best, _) = retries.iter(order).next()?;
            Some(Head { class: before << u8::BITS | best.class, is_failing, ..best })
        };
        Self::from_fn(|order| match order {
            Order::Urgent => by_level(Pick::Urgent),
            Order::Ending => by_level(Pick::Ending),
            Order::Oldest => first.head(Pick::Oldest).map(head),
            Order::Newest => Lane::ALL.into_iter().filter_map(newest).min(),
            Order::UrgentRetry => retry(order, is_failing.into()),
            Order::LikelyRetry | Order::OldestRetry => retry(order, record.last_retry),
        })
    }
}

/// The children of one branch, sorted by their heads in each order.
#[derive(Default)]
pub(super) struct Ranking(BTreeSet<(Order, Head, u32)>);

impl Ranking {
    /// `filed` is what this has for `child`, and becomes `new`.
    pub(super) fn refile(&mut self, child: u32, filed: &mut Heads, new: Heads) {
        for order in Order::ALL.into_iter().filter(|order| filed.get(*order) != new.get(*order)) {
            if let Some(head) = filed.get(order) {
                self.0.remove(&(order, head, child));
            }
            self.0.extend(new.get(order).map(|head| (order, head, child)));
        }
        *filed = new;
        if self.0.is_empty() {
            // An emptied tree keeps a node, and most branches are idle most of the time.
            self.0.clear();
        }
    }

    pub(super) fn iter(&self, order: Order) -> impl Iterator<Item = (Head, u32)> {
        let from = self.0.range((order, Head::default(), 0)..);
        from.take_while(move |found| found.0 == order).map(|&(_, head, child)| (head, child))
    }

    pub(super) fn first(&self, order: Order) -> Option<Head> {
        self.iter(order).next().map(|(head, _)| head)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAILING: Record = Record { is_failing: true, last_retry: 0 };

    /// The heads of a flow whose key `n` changed at time `n`, at the `n`th of these levels.
    fn flow(levels: &[Level], record: Record) -> Heads {
        let mut section = Section::default();
        for (key, level) in (0..).zip(levels) {
            section.insert(Lane::of(*level, false), Rank::new(0, 0, key.into(), key));
        }
        Heads::of_flow(&section, &Ranking::default(), record)
    }

    fn sorted(order: Order, children: impl IntoIterator<Item = Heads>) -> (Ranking, Vec<u32>) {
        let mut ranking = Ranking::default();
        (0..).zip(children).for_each(|(n, new)| ranking.refile(n, &mut Heads::default(), new));
        let children = ranking.iter(order).map(|(_, child)| child).collect();
        (ranking, children)
    }

    #[test]
    fn a_failing_flow_is_served_newest_first_and_last_within_its_level() {
        let levels = [Level::Normal, Level::High, Level::High, Level::Normal];
        let keys = |heads: Heads| {
            [Order::Urgent, Order::Oldest, Order::Newest]
                .map(|order| heads.get(order).unwrap().key())
        };
        assert_eq!(keys(flow(&levels, Record::default())), [1, 0, 3]);
        assert_eq!(keys(flow(&levels, FAILING)), [2, 0, 3]);

        let healthy = |level| flow(&[level], Record::default());
        let flows = [healthy(Level::Normal), flow(&levels, FAILING), healthy(Level::High)];
        assert_eq!(sorted(Order::Urgent, flows).1, [2, 1, 0]);
    }

    #[test]
    fn scarce_retries_go_to_the_key_with_the_fewest_failures_and_to_the_flows_in_turn() {
        let keys = [(Level::Critical, 2, 9), (Level::Normal, 1, 1), (Level::High, 1, 5)];
        let keys = || {
            (0..).zip(keys).map(|(key, (level, failures, since))| {
                Heads::of_retry(key, (level, 0), failures, (since, 0))
            })
        };
        assert_eq!(sorted(Order::UrgentRetry, keys()).1, [0, 2, 1]);
        let (retries, likely) = sorted(Order::LikelyRetry, keys());
        assert_eq!(likely, [2, 1, 0]);

        let flows = [7, 0, 3].map(|last_retry| {
            Heads::of_flow(&Section::default(), &retries, Record { last_retry, ..FAILING })
        });
        assert_eq!(sorted(Order::LikelyRetry, flows).1, [1, 2, 0]);
    }
}
