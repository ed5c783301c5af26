//! A set of waiting slots, sorted in the ways that a consumer takes them.
//!
//! A slot holds the latest value of one key, and its level is how urgent its change is. A slot is
//! *ending* if its key was marked as about to go, as a pod that is being deleted is.

use super::Level;
use super::rank::Rank;
use super::rank_set::RankSet;

/// A priority band: a level, with Critical split into the slots that are ending and the rest. Those
/// two bands take turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Band {
    #[default]
    Critical,
    Ending,
    High,
    Normal,
}

impl Band {
    pub(crate) const ALL: [Band; 4] = [Band::Critical, Band::Ending, Band::High, Band::Normal];

    pub(crate) fn of(level: Level, ending: bool) -> Self {
        match level {
            Level::Critical if ending => Band::Ending,
            Level::Critical => Band::Critical,
            Level::High => Band::High,
            Level::Normal => Band::Normal,
        }
    }

    pub(crate) fn level(self) -> Level {
        match self {
            Band::Critical | Band::Ending => Level::Critical,
            Band::High => Level::High,
            Band::Normal => Level::Normal,
        }
    }
}

/// Each waiting slot is in one band, where it is sorted both by its rank and by its wait alone.
#[derive(Default)]
pub(crate) struct WaitList {
    by_rank: [RankSet; 4],
    by_wait: [RankSet; 4],
    len: usize,
}

impl WaitList {
    #[inline]
    pub(crate) fn insert(&mut self, band: Band, rank: Rank) {
        self.by_rank[band as usize].insert(rank);
        self.by_wait[band as usize].insert(rank.by_wait_alone());
        self.len += 1;
    }

    #[inline]
    pub(super) fn remove(&mut self, band: Band, rank: Rank) {
        self.by_rank[band as usize].remove(rank);
        self.by_wait[band as usize].remove(rank.by_wait_alone());
        self.len -= 1;
    }

    #[inline]
    pub(crate) fn first(&self, band: Band) -> Option<Rank> {
        self.by_rank[band as usize].first()
    }

    pub(crate) fn newest(&self, band: Band) -> Option<Rank> {
        self.by_wait[band as usize].last()
    }

    /// The slot that goes first when chosen by `pick`, if there is such a slot.
    #[inline]
    pub(crate) fn head(&self, pick: Pick) -> Option<(Band, Rank)> {
        let first = |band| Some((band, self.first(band)?));
        match pick {
            Pick::Urgent => [Band::Critical, Band::High, Band::Normal].into_iter().find_map(first),
            Pick::Ending => first(Band::Ending),
            Pick::Oldest => {
                let oldest = |band| Some((band, self.by_wait[band as usize].first()?));
                Band::ALL.into_iter().filter_map(oldest).min_by_key(|(_, rank)| *rank)
            }
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn len_at(&self, level: Level) -> usize {
        let bands = Band::ALL.into_iter().filter(|band| band.level() == level);
        bands.map(|band| self.by_rank[band as usize].len()).sum()
    }
}

/// A way to choose among waiting slots.
#[derive(Clone, Copy)]
pub(crate) enum Pick {
    /// By level and then by rank. The slots in the `Ending` band are left out.
    Urgent,
    /// By rank, in the ending band.
    Ending,
    /// By wait alone.
    Oldest,
}

/// One turn in this many goes to the longest waiter of any level, so that no slot starves.
pub(crate) const FAIR_SHARE: u8 = 8;

/// Which [`Pick`] has the next turn.
#[derive(Default)]
pub(crate) struct Turns {
    /// Counts the turns modulo `FAIR_SHARE`.
    since_fair_share: u8,
    /// Whether the `Ending` band goes ahead of the `Critical` band at the next turn.
    endings_next: bool,
}

impl Turns {
    /// Chooses the next slot to serve. `head` returns the first slot for a given `Pick`.
    #[inline]
    pub(crate) fn choose<T>(
        &self,
        mut head: impl FnMut(Pick) -> Option<(Band, T)>,
    ) -> Option<(Band, T)> {
        if self.since_fair_share + 1 == FAIR_SHARE {
            return head(Pick::Oldest);
        }
        match head(Pick::Urgent) {
            urgent @ Some((Band::Critical, _)) if !self.endings_next => urgent,
            urgent => head(Pick::Ending).or(urgent),
        }
    }

    /// Moves on to the next turn, after a slot from `band` was taken to be served.
    #[inline]
    pub(crate) fn served(&mut self, band: Band) {
        self.since_fair_share = (self.since_fair_share + 1) % FAIR_SHARE;
        if self.since_fair_share != 0 && band.level() == Level::Critical {
            self.endings_next = band == Band::Critical;
        }
    }
}
