//! What the consumer knows of one slot.

use super::order::{Lane, Lines, Rank};
use super::{Cell, Claim, Level, Slot, Version};
use std::time::Duration;

/// How long a claim takes to count half as much against its slot.
const HEAT_HALF_LIFE_MICROS: f32 = 30e6;

/// Where a slot stands among others of its level.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Placement {
    priority: i32,
    first_wait: Option<Duration>,
}

impl Placement {
    /// Higher goes first. The default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.priority = priority;
        self
    }

    /// Until its first claim, the slot ranks as if it had waited since `time`, on the consumer's
    /// clock. This fixes the order of slots that are inserted together.
    pub fn first_wait_from(mut self, time: Duration) -> Self {
        self.first_wait = Some(time);
        self
    }
}

pub(super) fn micros(time: Duration) -> u64 {
    let whole = time.as_secs().saturating_mul(1_000_000);
    whole.saturating_add(time.subsec_micros().into())
}

const NO_FIRST_WAIT: u64 = u64::MAX;

pub(super) struct Entry<V, T, C> {
    pub(super) slot: Slot<V, T, C>,
    claimed_version: Version,
    /// When the change that is noted now was first seen.
    noted_since: u64,
    /// The same for the last claim, whose wait goes on if it comes back unfinished.
    claimed_since: u64,
    first_wait: u64,
    claimed_at: u64,
    /// Recent claims and coalesced critical changes, as of `claimed_at`.
    heat: f32,
    priority: i32,
    claims: u8,
    /// The last claim was refunded, and so does not start a new wait.
    refunded: bool,
    noted: Option<Level>,
    /// A ring that came after its version was claimed. It counts if that claim comes back.
    rung_late: Option<Level>,
    filed: Option<Filed>,
}

#[derive(Clone, Copy, PartialEq)]
struct Filed {
    lane: Lane,
    heat: u8,
}

impl<V, T, C: Cell<V>> Entry<V, T, C> {
    pub(super) fn new(slot: Slot<V, T, C>, placement: Placement) -> Self {
        Self {
            slot,
            claimed_version: Version::default(),
            noted_since: 0,
            claimed_since: 0,
            first_wait: placement.first_wait.map_or(NO_FIRST_WAIT, micros),
            claimed_at: 0,
            heat: 0.0,
            priority: placement.priority,
            claims: 0,
            refunded: false,
            noted: None,
            rung_late: None,
            filed: None,
        }
    }

    /// Acts on a ring of the slot's bell.
    pub(super) fn answer(&mut self, mut rung: Option<Level>, lines: &mut Lines, now: u64) {
        let mut state = self.slot.0.state.load();
        if state.version() == self.claimed_version {
            self.rung_late = self.rung_late.max(rung.take());
        }
        let Some(mut level) = self.noted.max(rung).max(state.owed()) else {
            return;
        };
        if self.noted.is_none() {
            self.noted_since = now;
        }
        if self.noted < Some(level) {
            state = self.slot.0.state.note(self.noted, level);
            self.noted = Some(level);
        }
        if state.is_claimed() {
            return;
        }
        if let Some(owed) = state.owed() {
            level = level.max(self.rung_late.map_or(owed, |late| late.max(owed)));
            if self.filed.is_none() {
                self.noted_since = self.claimed_since;
            }
        }
        let lane = Lane::of(level, state.is_ending());
        if self.filed.is_none_or(|filed| filed.lane != lane) {
            self.file(lane, lines, now);
        }
    }

    /// Moves a slot in the Critical lane that has flapped or begun to end since it was filed.
    /// Returns whether it moved.
    pub(super) fn rerank(&mut self, lines: &mut Lines, now: u64) -> bool {
        let (flaps, ending) = (self.slot.take_flaps(), self.slot.0.state.load().is_ending());
        let before = self.filed;
        if flaps > 0 || ending {
            self.heat = (self.heat + f32::from(flaps) / self.cooling(now).max(1e-9)).min(f32::MAX);
            self.file(Lane::of(Level::Critical, ending), lines, now);
        }
        self.filed != before
    }

    fn file(&mut self, lane: Lane, lines: &mut Lines, now: u64) {
        self.unfile(lines);
        // Rounded, so that slots with like histories go by their wait.
        let heat = (self.heat * self.cooling(now) + 0.5) as u8;
        self.filed = Some(Filed { lane, heat });
        lines.insert(lane, self.rank(heat));
    }

    /// What is left at `now` of each unit of heat.
    fn cooling(&self, now: u64) -> f32 {
        (-(now.saturating_sub(self.claimed_at) as f32) / HEAT_HALF_LIFE_MICROS).exp2()
    }

    pub(super) fn unfile(&mut self, lines: &mut Lines) -> Option<Level> {
        let filed = self.filed.take()?;
        lines.remove(filed.lane, self.rank(filed.heat));
        Some(filed.lane.level())
    }

    fn rank(&self, heat: u8) -> Rank {
        let since = match self.claims {
            0 if self.first_wait != NO_FIRST_WAIT => self.first_wait,
            _ if self.refunded => self.noted_since,
            // A slot that keeps coming back unfinished must not stay the longest waiter.
            _ => self.noted_since.max(self.claimed_at),
        };
        Rank::new(self.priority, heat, since, self.slot.0.index)
    }

    pub(super) fn claim(&mut self, lines: &mut Lines, now: u64) -> Option<Claim<V, T, C>> {
        let level = self.unfile(lines)?;
        let claim = Claim::take(self.slot.clone(), level, self.noted_since);
        self.claimed_version = claim.version();
        self.claimed_since = self.noted_since;
        let heat = self.heat * self.cooling(now) + 1.0 + f32::from(self.slot.take_flaps());
        (self.heat, self.claimed_at, self.refunded) = (heat.min(u8::MAX.into()), now, false);
        self.claims = self.claims.saturating_add(1);
        (self.noted, self.rung_late) = (None, None);
        Some(claim)
    }

    /// Takes back the count of the claim that is out.
    pub(super) fn refund(&mut self) {
        self.heat = (self.heat - 1.0).max(0.0);
        self.claims = self.claims.saturating_sub(1);
        self.refunded = true;
    }

    /// When the oldest change that is not yet served was first seen.
    pub(super) fn unserved_since(&self) -> Option<u64> {
        let state = self.slot.0.state.load();
        if state.is_claimed() || state.owed().is_some() {
            return Some(self.claimed_since);
        }
        self.noted.map(|_| self.noted_since)
    }
}
