//! What the consumer knows of one slot. Times are in microseconds.

use super::activity::Activity;
use super::rank::{Rank, WaitStart, micros};
use super::section::{Lane, Section};
use super::{Cell, Claim, Level, Placement, Slot, Version};

pub(crate) struct Entry<V, T, C> {
    pub(crate) slot: Slot<V, T, C>,
    /// The consumer's number for the section that it waits in.
    pub(crate) section: u32,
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
    /// only asks for another look, as the end of a claim does. Returns the lane that the slot
    /// belongs in, if it has something to serve and is not claimed.
    #[inline]
    pub(crate) fn on_ring(&mut self, mut rung: Option<Level>, now: u64) -> Option<Lane> {
        let mut state = self.slot.0.state.load();
        // A publisher counts first and rings second, so a claim may have covered this publish
        // already. It then needs no new claim, but its level counts if that claim is retried.
        if state.version() == self.claimed_version {
            self.rung_late = self.rung_late.max(rung.take());
        }
        let mut level = self.queued.max(rung).max(state.unfinished())?;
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
            return None;
        }
        // The last claim came back unfinished, so its level and its wait carry over.
        if let Some(unfinished) = state.unfinished() {
            level = level.max(unfinished).max(self.rung_late.unwrap_or(level));
            if self.filed.is_none() {
                self.queued_since = self.claimed_since;
            }
        }
        Some(Lane::of(level, state.is_ending()))
    }

    /// Has the slot wait in `lane`. If it does already, it keeps its rank.
    #[inline]
    pub(crate) fn file(&mut self, lane: Lane, section: &mut Section, now: u64) {
        if self.filed.is_none_or(|filed| filed.lane != lane) {
            self.file_anew(lane, section, now);
        }
    }

    /// Has the slot wait in `lane` as if it were the busiest, and so behind the others of its priority.
    pub(crate) fn file_last(&mut self, lane: Lane, section: &mut Section) {
        self.file_as(Filed { lane, activity: u8::MAX }, section);
    }

    pub(crate) fn is_filed(&self) -> bool {
        self.filed.is_some()
    }

    pub(crate) fn priority(&self) -> i32 {
        self.priority
    }

    /// Moves a slot in the Critical lane that has flapped or begun to end since it was filed.
    /// Returns whether it moved.
    pub(crate) fn rerank(&mut self, section: &mut Section, now: u64) -> bool {
        let flaps = self.slot.take_flaps();
        let ending = self.slot.0.state.load().is_ending();
        let before = self.filed;
        if flaps > 0 || ending {
            self.activity.add(flaps.into(), now);
            self.file_anew(Lane::of(Level::Critical, ending), section, now);
        }
        self.filed != before
    }

    fn file_anew(&mut self, lane: Lane, section: &mut Section, now: u64) {
        let activity = self.activity.add(0.0, now);
        self.file_as(Filed { lane, activity }, section);
    }

    #[inline]
    fn file_as(&mut self, filed: Filed, section: &mut Section) {
        self.unfile(section);
        self.filed = Some(filed);
        section.insert(filed.lane, self.rank(filed.activity));
    }

    #[inline]
    pub(crate) fn unfile(&mut self, section: &mut Section) {
        if let Some(filed) = self.filed.take() {
            section.remove(filed.lane, self.rank(filed.activity));
        }
    }

    #[inline]
    fn rank(&self, activity: u8) -> Rank {
        let since = self.wait_start.for_change_at(self.queued_since);
        Rank::new(self.priority, activity, since, self.slot.0.index)
    }

    /// For a slot that [`on_ring`](Self::on_ring) gave a lane of this level.
    #[inline]
    pub(crate) fn claim(&mut self, level: Level, now: u64) -> Claim<V, T, C> {
        debug_assert!(self.filed.is_none(), "a slot leaves its section before it is claimed");
        let claim = Claim::take(self.slot.clone(), level, self.queued_since, self.wait_start);
        self.claimed_version = claim.version();
        self.claimed_since = self.queued_since;
        self.claimed_level = level;
        // A slot that keeps coming back unfinished must not stay the longest waiter.
        self.wait_start = WaitStart::not_before(now);
        self.activity.add(1.0 + f32::from(self.slot.take_flaps()), now);
        self.queued = None;
        self.rung_late = None;
        claim
    }

    /// Trades an unfinished claim for one on the latest value.
    pub(crate) fn renew(&mut self, claim: Claim<V, T, C>, now: u64) -> Claim<V, T, C> {
        let earlier = claim.level();
        claim.defer();
        let level = self.on_ring(None, now).map_or(earlier, Lane::level);
        self.claim(level, now)
    }

    /// Has the claim that is out not count against the slot's rank.
    pub(crate) fn refund(&mut self, claim: &Claim<V, T, C>) {
        self.activity.take_one_back();
        self.wait_start = claim.earlier_wait;
    }

    /// The level of what is not yet served.
    pub(crate) fn unserved_level(&self) -> Option<Level> {
        let state = self.slot.0.state.load();
        let claimed = state.is_claimed().then_some(self.claimed_level);
        self.queued.max(claimed).max(state.unfinished())
    }

    /// When the oldest change that is not yet served was first seen.
    pub(crate) fn unserved_since(&self) -> Option<u64> {
        let state = self.slot.0.state.load();
        if state.is_claimed() || state.unfinished().is_some() {
            return Some(self.claimed_since);
        }
        self.queued.map(|_| self.queued_since)
    }
}
