//! What the consumer knows of one slot. Times are in microseconds.

use super::activity::Activity;
use super::rank::{Rank, WaitStart, micros};
use super::section::{Lane, Section};
use super::{Cell, Claim, Level, Placement, Slot, Version};

pub(super) struct Entry<V, T, C> {
    pub(super) slot: Slot<V, T, C>,
    /// The number of the section that it waits in.
    pub(super) section: u32,
    claimed_version: Version,
    /// When the oldest change that is waiting was first seen.
    queued_since: u64,
    /// The same for the last claim, whose wait goes on if it comes back unfinished.
    claimed_since: u64,
    wait_start: WaitStart,
    activity: Activity,
    priority: i32,
    /// Our own copy of that field of the state word.
    queued: Option<Level>,
    claimed_level: Level,
    /// A ring that came after its version was claimed. It counts if that claim comes back.
    rung_late: Option<Level>,
    filed: Option<Filed>,
}

/// What it takes to find the slot in its section again.
#[derive(Clone, Copy, PartialEq)]
struct Filed {
    lane: Lane,
    activity: u8,
}

impl<V, T, C: Cell<V>> Entry<V, T, C> {
    pub(super) fn new(slot: Slot<V, T, C>, section: u32, placement: Placement) -> Self {
        let fixed = placement.first_wait.map(|time| WaitStart::fixed(micros(time)));
        Self {
            slot,
            section,
            claimed_version: Version::default(),
            queued_since: 0,
            claimed_since: 0,
            wait_start: fixed.unwrap_or(WaitStart::not_before(0)),
            activity: Activity::default(),
            priority: placement.priority,
            queued: None,
            claimed_level: Level::Normal,
            rung_late: None,
            filed: None,
        }
    }

    /// Acts on a ring of the slot's bell. `rung` is the level of a publish, or `None` if the ring
    /// only asks for another look, as the end of a claim does.
    pub(super) fn on_ring(&mut self, mut rung: Option<Level>, section: &mut Section, now: u64) {
        let mut state = self.slot.0.state.load();
        // A publisher counts first and rings second, so a claim may have covered this publish
        // already. It then needs no new claim, but its level counts if that claim is retried.
        if state.version() == self.claimed_version {
            self.rung_late = self.rung_late.max(rung.take());
        }
        let Some(mut level) = self.queued.max(rung).max(state.unfinished()) else {
            return;
        };
        if self.queued.is_none() {
            self.queued_since = now;
        }
        // From here on, publishes at this level or below skip the bell.
        if self.queued < Some(level) {
            state = self.slot.0.state.mark_queued(self.queued, level);
            self.queued = Some(level);
        }
        // The holder will find the mark when it ends the claim, and ring again.
        if state.is_claimed() {
            return;
        }
        // The last claim came back unfinished, so its level and its wait carry over.
        if let Some(unfinished) = state.unfinished() {
            level = level.max(unfinished).max(self.rung_late.unwrap_or(level));
            if self.filed.is_none() {
                self.queued_since = self.claimed_since;
            }
        }
        let lane = Lane::of(level, state.is_ending());
        if self.filed.is_none_or(|filed| filed.lane != lane) {
            self.file(lane, section, now);
        }
    }

    /// Moves a slot in the Critical lane that has flapped or begun to end since it was filed.
    /// Returns whether it moved.
    pub(super) fn rerank(&mut self, section: &mut Section, now: u64) -> bool {
        let flaps = self.slot.take_flaps();
        let ending = self.slot.0.state.load().is_ending();
        let before = self.filed;
        if flaps > 0 || ending {
            self.activity.add(flaps.into(), now);
            self.file(Lane::of(Level::Critical, ending), section, now);
        }
        self.filed != before
    }

    fn file(&mut self, lane: Lane, section: &mut Section, now: u64) {
        self.unfile(section);
        let activity = self.activity.add(0.0, now);
        self.filed = Some(Filed { lane, activity });
        section.insert(lane, self.rank(activity));
    }

    pub(super) fn unfile(&mut self, section: &mut Section) -> Option<Level> {
        let filed = self.filed.take()?;
        section.remove(filed.lane, self.rank(filed.activity));
        Some(filed.lane.level())
    }

    /// Keeps the slot's rank, if it is waiting.
    pub(super) fn move_to(&mut self, number: u32, sections: &mut [Section]) {
        if let Some(Filed { lane, activity }) = self.filed {
            sections[self.section as usize].remove(lane, self.rank(activity));
            sections[number as usize].insert(lane, self.rank(activity));
        }
        self.section = number;
    }

    fn rank(&self, activity: u8) -> Rank {
        let since = self.wait_start.for_change_at(self.queued_since);
        Rank::new(self.priority, activity, since, self.slot.0.index)
    }

    pub(super) fn claim(&mut self, section: &mut Section, now: u64) -> Option<Claim<V, T, C>> {
        let level = self.unfile(section)?;
        let claim = Claim::take(self.slot.clone(), level, self.queued_since, self.wait_start);
        self.claimed_version = claim.version();
        self.claimed_since = self.queued_since;
        self.claimed_level = level;
        // A slot that keeps coming back unfinished must not stay the longest waiter.
        self.wait_start = WaitStart::not_before(now);
        self.activity.add(1.0 + f32::from(self.slot.take_flaps()), now);
        self.queued = None;
        self.rung_late = None;
        Some(claim)
    }

    /// Has the claim that is out not count against the slot's rank.
    pub(super) fn refund(&mut self, claim: &Claim<V, T, C>) {
        self.activity.take_one_back();
        self.wait_start = claim.earlier_wait;
    }

    /// The level of what is not yet served, and whether the slot is waiting in its section.
    pub(super) fn unserved_level(&self) -> Option<(Level, bool)> {
        let state = self.slot.0.state.load();
        let claimed = state.is_claimed().then_some(self.claimed_level);
        Some((self.queued.max(claimed).max(state.unfinished())?, self.filed.is_some()))
    }

    /// When the oldest change that is not yet served was first seen.
    pub(super) fn unserved_since(&self) -> Option<u64> {
        let state = self.slot.0.state.load();
        if state.is_claimed() || state.unfinished().is_some() {
            return Some(self.claimed_since);
        }
        self.queued.map(|_| self.queued_since)
    }
}
