//! The order in which waiting slots are served. Private to the consumer.

use super::Level;
use super::line::Line;

/// One claim in this many goes to the longest waiter of any level.
const FAIR_SHARE: u8 = 8;
const SINCE_BITS: u32 = 55;
/// Below the heat: the start of the wait, the index, and the bit that strikes a rank out.
const HEAT_SHIFT: u32 = SINCE_BITS + 33;

/// A level, with Critical split in two halves that take turns.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lane {
    Critical,
    Ending,
    High,
    Normal,
}

impl Lane {
    pub(super) fn of(level: Level, ending: bool) -> Self {
        match level {
            Level::Critical if ending => Lane::Ending,
            Level::Critical => Lane::Critical,
            Level::High => Lane::High,
            Level::Normal => Lane::Normal,
        }
    }

    pub(super) fn level(self) -> Level {
        match self {
            Lane::Critical | Lane::Ending => Level::Critical,
            Lane::High => Level::High,
            Lane::Normal => Level::Normal,
        }
    }
}

/// A place in a lane, least first: higher priority, less heat, longer wait, lower index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(u128);

impl Rank {
    pub(super) fn new(priority: i32, heat: u8, since: u64, index: u32) -> Self {
        let since = since.min((1 << SINCE_BITS) - 1);
        let high = u128::from(i32::MAX.abs_diff(priority)) << 8 | u128::from(heat);
        Self(high << HEAT_SHIFT | u128::from(since) << 33 | u128::from(index) << 1)
    }

    pub(super) fn index(self) -> u32 {
        (self.0 >> 1) as u32
    }

    /// Sorts where it did, but equals no slot's rank.
    pub(super) fn struck_out(self) -> Self {
        Self(self.0 | 1)
    }

    pub(super) fn is_struck_out(self) -> bool {
        self.0 & 1 != 0
    }

    fn by_wait_alone(self) -> Self {
        Self(self.0 & ((1 << HEAT_SHIFT) - 1))
    }

    fn heat(self) -> u8 {
        (self.0 >> HEAT_SHIFT) as u8
    }

    /// The least rank of any lower priority.
    fn next_priority(self) -> Option<Self> {
        (self.0 | ((1 << (HEAT_SHIFT + 8)) - 1)).checked_add(1).map(Self)
    }
}

/// The waiting slots of one queue. Each is in one lane, and in the line of all by wait.
#[derive(Default)]
pub(super) struct Lines {
    lanes: [Line; 4],
    by_wait: Line,
}

impl Lines {
    pub(super) fn insert(&mut self, lane: Lane, rank: Rank) {
        self.lanes[lane as usize].insert(rank);
        self.by_wait.insert(rank.by_wait_alone());
    }

    pub(super) fn remove(&mut self, lane: Lane, rank: Rank) {
        self.lanes[lane as usize].remove(rank);
        self.by_wait.remove(rank.by_wait_alone());
    }

    pub(super) fn first(&self, lane: Lane) -> Option<Rank> {
        self.lanes[lane as usize].first()
    }

    /// The first of each priority in each lane, most urgent first.
    fn firsts(&self) -> impl Iterator<Item = Rank> {
        self.lanes.iter().flat_map(|line| {
            std::iter::successors(line.first(), |rank| line.first_from(rank.next_priority()?))
        })
    }

    pub(super) fn len(&self) -> usize {
        self.by_wait.len()
    }

    pub(super) fn len_at(&self, level: Level) -> usize {
        let len = |lane| self.lanes[lane as usize].len();
        match level {
            Level::Critical => len(Lane::Critical) + len(Lane::Ending),
            _ => len(Lane::of(level, false)),
        }
    }
}

/// Which rule chooses the next slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pick {
    /// The documented order.
    InOrder,
    /// The slot with the fewest recent claims, whatever its level and priority.
    Quietest,
}

/// Whose turn it is, across one or more queues.
#[derive(Debug, Default)]
pub(crate) struct Turns {
    claims: u8,
    endings_next: bool,
}

impl Turns {
    /// Returns the position of a queue among `queues`, and the index of its slot to serve.
    pub(super) fn choose<'a>(
        &mut self,
        queues: impl Iterator<Item = &'a Lines> + Clone,
        pick: Pick,
    ) -> Option<(usize, u32)> {
        let least = |first: &dyn Fn(&Lines) -> Option<Rank>| {
            let heads = queues.clone().enumerate();
            heads.filter_map(|(queue, lines)| Some((first(lines)?, queue))).min()
        };
        let lanes = match self.endings_next {
            true => [Lane::Ending, Lane::Critical, Lane::High, Lane::Normal],
            false => [Lane::Critical, Lane::Ending, Lane::High, Lane::Normal],
        };
        let mut heads =
            lanes.into_iter().filter_map(|lane| Some((lane, least(&|lines| lines.first(lane))?)));

        let (rank, queue) = if pick == Pick::Quietest {
            let all = queues.clone().enumerate();
            let firsts =
                all.flat_map(|(queue, lines)| lines.firsts().map(move |rank| (rank, queue)));
            firsts.min_by_key(|(rank, _)| rank.heat())?
        } else if self.claims + 1 == FAIR_SHARE {
            least(&|lines| lines.by_wait.first())?
        } else {
            let (lane, head) = heads.next()?;
            if lane.level() == Level::Critical {
                self.endings_next = lane == Lane::Critical;
            }
            head
        };
        if pick == Pick::InOrder {
            self.claims = (self.claims + 1) % FAIR_SHARE;
        }
        Some((queue, rank.index()))
    }
}
