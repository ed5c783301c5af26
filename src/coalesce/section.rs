//! A set of waiting slots, sorted in the ways that a consumer takes them.

use super::Level;
use super::rank::Rank;
use super::rank_set::RankSet;

/// A level, with Critical split in two halves that alternate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    #[default]
    Critical,
    Ending,
    High,
    Normal,
}

impl Lane {
    pub(crate) const ALL: [Lane; 4] = [Lane::Critical, Lane::Ending, Lane::High, Lane::Normal];

    pub(crate) fn of(level: Level, ending: bool) -> Self {
        match level {
            Level::Critical if ending => Lane::Ending,
            Level::Critical => Lane::Critical,
            Level::High => Lane::High,
            Level::Normal => Lane::Normal,
        }
    }

    pub(crate) fn level(self) -> Level {
        match self {
            Lane::Critical | Lane::Ending => Level::Critical,
            Lane::High => Level::High,
            Lane::Normal => Level::Normal,
        }
    }
}

/// Each waiting slot is in one lane, where it is sorted both by its rank and by its wait alone.
#[derive(Default)]
pub(crate) struct Section {
    by_rank: [RankSet; 4],
    by_wait: [RankSet; 4],
    len: usize,
}

impl Section {
    #[inline]
    pub(crate) fn insert(&mut self, lane: Lane, rank: Rank) {
        self.by_rank[lane as usize].insert(rank);
        self.by_wait[lane as usize].insert(rank.by_wait_alone());
        self.len += 1;
    }

    #[inline]
    pub(super) fn remove(&mut self, lane: Lane, rank: Rank) {
        self.by_rank[lane as usize].remove(rank);
        self.by_wait[lane as usize].remove(rank.by_wait_alone());
        self.len -= 1;
    }

    #[inline]
    pub(crate) fn first(&self, lane: Lane) -> Option<Rank> {
        self.by_rank[lane as usize].first()
    }

    pub(crate) fn newest(&self, lane: Lane) -> Option<Rank> {
        self.by_wait[lane as usize].last()
    }

    /// The slot that `pick` names, if there is one.
    #[inline]
    pub(crate) fn head(&self, pick: Pick) -> Option<(Lane, Rank)> {
        let first = |lane| Some((lane, self.first(lane)?));
        match pick {
            Pick::Urgent => [Lane::Critical, Lane::High, Lane::Normal].into_iter().find_map(first),
            Pick::Ending => first(Lane::Ending),
            Pick::Oldest => {
                let oldest = |lane| Some((lane, self.by_wait[lane as usize].first()?));
                Lane::ALL.into_iter().filter_map(oldest).min_by_key(|(_, rank)| *rank)
            }
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn len_at(&self, level: Level) -> usize {
        let lanes = Lane::ALL.into_iter().filter(|lane| lane.level() == level);
        lanes.map(|lane| self.by_rank[lane as usize].len()).sum()
    }
}

/// A way to choose among waiting slots.
#[derive(Clone, Copy)]
pub(crate) enum Pick {
    /// By level and rank, apart from the ending lane.
    Urgent,
    /// By rank, in the ending lane.
    Ending,
    /// By wait alone.
    Oldest,
}

/// One claim in this many goes to the longest waiter of any level.
pub(crate) const FAIR_SHARE: u8 = 8;

/// Which [`Pick`] has the next turn.
#[derive(Default)]
pub(crate) struct Turns {
    since_fair_share: u8,
    endings_next: bool,
}

impl Turns {
    /// The next to serve, among the heads that `head` names.
    #[inline]
    pub(crate) fn choose<T>(
        &self,
        mut head: impl FnMut(Pick) -> Option<(Lane, T)>,
    ) -> Option<(Lane, T)> {
        if self.since_fair_share + 1 == FAIR_SHARE {
            return head(Pick::Oldest);
        }
        match head(Pick::Urgent) {
            urgent @ Some((Lane::Critical, _)) if !self.endings_next => urgent,
            urgent => head(Pick::Ending).or(urgent),
        }
    }

    /// The slot that was chosen, from `lane`, was claimed.
    #[inline]
    pub(crate) fn served(&mut self, lane: Lane) {
        self.since_fair_share = (self.since_fair_share + 1) % FAIR_SHARE;
        if self.since_fair_share != 0 && lane.level() == Level::Critical {
            self.endings_next = lane == Lane::Critical;
        }
    }
}
