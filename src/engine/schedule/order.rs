//! The order of the keys within a group: fair queuing among flows, with adaptive LIFO (Maurer,
//! "Fail at Scale").
//!
//! A group is a set of keys such as one node's pods, a scope is one namespace in a group, and a
//! flow is one workload's pods in a scope. A key's level is how urgent its change is: Critical,
//! High or Normal. A key is *ending* if it was marked as about to go, as a pod that is being
//! deleted is.
//!
//! A flow whose last write failed ranks last within its level, and its keys are served newest
//! first. The newest change is the least likely to have the same problem as the writes that failed.
//!
//! The keys are kept in several [`Order`]s at once. Each flow or scope tells its parent only its
//! [`Heads`], which are its first key in each order. So the next key is found without a scan, and a
//! flow or scope that is not allowed a write now is skipped as a whole.

use crate::coalesce::{Band, Level, Pick, Rank, WaitList, micros};
use std::collections::BTreeSet;
use std::time::Duration;

/// One of the orders that keys are kept in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    /// First attempts by level and then by rank. The keys in `Ending` are left out.
    Urgent,
    /// Critical first attempts of the keys that are ending.
    Ending,
    /// First attempts, the longest waiter first.
    Oldest,
    /// First attempts, newest first.
    Newest,
    /// Retries by level, then priority, then time since the failure. The retries of flows that are
    /// still failing go after all others.
    UrgentRetry,
    /// Retries with the most likely to succeed first, for when the group can afford only a few.
    /// Scopes take turns, and so do the flows of a scope. Within a flow, the key with the fewest
    /// failures goes first, and among equals the key with the newest change.
    LikelyRetry,
    /// Retries with the flows taking turns. Within a flow, the key that was tried longest ago goes
    /// first.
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
        match pick {
            Pick::Urgent => Self::Urgent,
            Pick::Ending => Self::Ending,
            Pick::Oldest => Self::Oldest,
        }
    }
}

/// A key's position in one order. The smallest `Head` goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Head {
    /// The first thing that heads are sorted by, ahead of `rank`. The low byte stands for the key's
    /// level or its count of failures, depending on the order. For a retry, the higher bits say
    /// whether the key's flow is failing, or when its flow or scope last had a retry.
    class: u64,
    rank: Rank,
    /// The key's level, and at Critical also whether the key is ending.
    pub(super) band: Band,
    pub(super) is_failing: bool,
}

impl Head {
    pub(super) fn key(self) -> u32 {
        self.rank.index()
    }

    /// When the key began to wait. This is valid only for a head of [`Order::Newest`].
    pub(super) fn changed_at(self) -> Duration {
        self.rank.newest_first().since()
    }

    /// Converts a head of [`Order::Newest`] for use in another order. It ranks there as the head of
    /// a failing flow does, which is last within its level.
    pub(super) fn as_failing(self) -> Self {
        let failing = Self { is_failing: true, ..self };
        Self { class: failing.urgency().into(), ..failing }
    }

    /// Converts a flow's head into a head of the flow's scope. In the orders where flows take
    /// turns, scopes take turns too. So the id of the flow's last retry, which is in `class`, is
    /// replaced by `last_retry`, the id of the scope's last retry.
    pub(super) fn in_turn(self, order: Order, last_retry: u64) -> Self {
        match order {
            Order::LikelyRetry | Order::OldestRetry => {
                Self { class: last_retry << u8::BITS | self.class & u64::from(u8::MAX), ..self }
            }
            _ => self,
        }
    }

    /// A number that sorts by level, most urgent first. Within a level, a failing flow comes last.
    pub(super) fn urgency(self) -> u8 {
        level_class(self.band.level()) << 1 | u8::from(self.is_failing)
    }

    /// The level that a result of `urgency` stands for.
    pub(super) fn level_of(urgency: u8) -> Level {
        Level::ALL[usize::from(urgency >> 1)]
    }
}

/// 0 for Critical, 1 for High and 2 for Normal, so that the most urgent level sorts first.
fn level_class(level: Level) -> u8 {
    Level::Critical as u8 - level as u8
}

/// The first key of a flow or a scope in each order.
#[derive(Clone, Copy, Default)]
pub(super) struct Heads([Option<Head>; 7]);

/// What a flow's position depends on, apart from its keys.
#[derive(Clone, Copy, Default)]
pub(super) struct FlowHealth {
    /// Whether the flow's last write failed.
    pub(super) is_failing: bool,
    /// The id of the flow's latest retry. A later write has a higher id.
    pub(super) last_retry: u64,
}

/// What the position of a key among its flow's retries depends on.
#[derive(Clone, Copy)]
pub(super) struct RetryRank {
    pub(super) key: u32,
    pub(super) level: Level,
    pub(super) priority: i32,
    pub(super) failures: u8,
    /// Whether the key's last failure was an answer of "slow down", such as an HTTP 429.
    pub(super) was_throttled: bool,
    /// The time of the key's oldest change that is not yet stored.
    pub(super) changed_at: Duration,
    pub(super) failed_at: Duration,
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

    /// The heads of one key that is ready for a retry.
    pub(super) fn of_retry(retry: RetryRank) -> Self {
        let RetryRank { key, level, priority, .. } = retry;
        let (changed_at, failed_at) = (micros(retry.changed_at), micros(retry.failed_at));
        // A key that was throttled many times may only have been unlucky, so its count of failures
        // is not used. It ranks as if it had failed two, three or four times, from Critical to
        // Normal.
        let failures = if retry.was_throttled { 2 + level_class(level) } else { retry.failures };
        let head = |class: u8, rank| {
            let band = Band::of(level, false);
            Some(Head { class: class.into(), rank, band, is_failing: false })
        };
        Self::from_fn(|order| match order {
            Order::UrgentRetry => head(level_class(level), Rank::new(priority, 0, failed_at, key)),
            Order::LikelyRetry => head(failures, Rank::new(0, 0, changed_at, key).newest_first()),
            Order::OldestRetry => head(0, Rank::new(0, 0, failed_at, key)),
            _ => None,
        })
    }

    /// The heads of a flow with these first attempts and retries.
    pub(super) fn of_flow(first: &WaitList, retries: &Ranking, health: FlowHealth) -> Self {
        let is_failing = health.is_failing;
        let head = |(band, rank)| Head { class: 0, rank, band, is_failing };
        let newest = |band| Some(head((band, first.newest(band)?.newest_first())));
        let by_level = |pick| {
            let best = head(first.head(pick)?);
            let best = if is_failing { newest(best.band)? } else { best };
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
            Order::Newest => Band::ALL.into_iter().filter_map(newest).min(),
            Order::UrgentRetry => retry(order, is_failing.into()),
            Order::LikelyRetry | Order::OldestRetry => retry(order, health.last_retry),
        })
    }
}

/// The children of one node of the tree, sorted by their heads in each order. The children are the
/// scopes of a group, the flows of a scope, or the keys of a flow that are ready for a retry.
#[derive(Default)]
pub(super) struct Ranking(BTreeSet<(Order, Head, u32)>);

impl Ranking {
    /// Moves `child` to the positions in `new`. `current` is the child's own record of its heads,
    /// and is set to `new`.
    pub(super) fn update(&mut self, child: u32, current: &mut Heads, new: Heads) {
        for order in Order::ALL.into_iter().filter(|order| current.get(*order) != new.get(*order)) {
            if let Some(head) = current.get(order) {
                self.0.remove(&(order, head, child));
            }
            self.0.extend(new.get(order).map(|head| (order, head, child)));
        }
        *current = new;
        if self.0.is_empty() {
            // A `BTreeSet` that was emptied by removals keeps an allocation, and `clear` frees it.
            // That matters because most rankings are empty most of the time.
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

    const FAILING: FlowHealth = FlowHealth { is_failing: true, last_retry: 0 };

    /// The heads of a flow whose key `n` changed at time `n`, at the `n`th of these levels.
    fn flow(levels: &[Level], health: FlowHealth) -> Heads {
        let mut list = WaitList::default();
        for (key, level) in (0..).zip(levels) {
            list.insert(Band::of(*level, false), Rank::new(0, 0, key.into(), key));
        }
        Heads::of_flow(&list, &Ranking::default(), health)
    }

    fn sorted(order: Order, children: impl IntoIterator<Item = Heads>) -> (Ranking, Vec<u32>) {
        let mut ranking = Ranking::default();
        for (child, heads) in (0..).zip(children) {
            ranking.update(child, &mut Heads::default(), heads);
        }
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
        assert_eq!(keys(flow(&levels, FlowHealth::default())), [1, 0, 3]);
        assert_eq!(keys(flow(&levels, FAILING)), [2, 0, 3]);

        let healthy = |level| flow(&[level], FlowHealth::default());
        let flows = [healthy(Level::Normal), flow(&levels, FAILING), healthy(Level::High)];
        assert_eq!(sorted(Order::Urgent, flows).1, [2, 1, 0]);
    }

    fn retry(key: u32, level: Level, failures: u8) -> RetryRank {
        let (changed_at, failed_at) = (Duration::ZERO, Duration::ZERO);
        RetryRank { key, level, priority: 0, failures, was_throttled: false, changed_at, failed_at }
    }

    #[test]
    fn scarce_retries_of_throttled_keys_go_by_level_however_often_they_were_throttled() {
        let throttled = [retry(0, Level::Normal, 1), retry(1, Level::Critical, 9)]
            .map(|retry| Heads::of_retry(RetryRank { was_throttled: true, ..retry }));
        assert_eq!(sorted(Order::LikelyRetry, throttled).1, [1, 0]);
    }

    #[test]
    fn scarce_retries_go_to_the_key_with_the_fewest_failures_and_to_the_flows_in_turn() {
        let keys = [(Level::Critical, 2, 9), (Level::Normal, 1, 1), (Level::High, 1, 5)];
        let keys = || {
            (0..).zip(keys).map(|(key, (level, failures, since))| {
                Heads::of_retry(RetryRank {
                    changed_at: Duration::from_secs(since),
                    ..retry(key, level, failures)
                })
            })
        };
        assert_eq!(sorted(Order::UrgentRetry, keys()).1, [0, 2, 1]);
        let (retries, likely) = sorted(Order::LikelyRetry, keys());
        assert_eq!(likely, [2, 1, 0]);

        let flows = [7, 0, 3].map(|last_retry| {
            Heads::of_flow(&WaitList::default(), &retries, FlowHealth { last_retry, ..FAILING })
        });
        assert_eq!(sorted(Order::LikelyRetry, flows).1, [1, 2, 0]);
    }
}
