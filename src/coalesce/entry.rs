//! What the consumer knows of one slot. Times are in microseconds.
//!
//! A slot holds the latest value of one key. A slot that has changed waits in a wait list, in the
//! *band* for its level of urgency. The consumer then takes a *claim*, which is the sole right to
//! serve the slot. A claim is *unfinished* if it ends without the value having been served.

use super::activity::RecentActivity;
use super::rank::{Rank, WaitStart, micros};
use super::wait_list::{Band, WaitList};
use super::{Cell, Claim, Level, Placement, Slot, Version};

pub(crate) struct Entry<V, T, C> {
    pub(crate) slot: Slot<V, T, C>,
    /// The consumer's number for the wait list that the slot belongs in.
    pub(crate) list: u32,
    /// The slot's version when it was last claimed.
    claimed_version: Version,
    /// When the oldest change that is waiting was first seen.
    queued_since: u64,
    /// What `queued_since` was at the last claim. If that claim comes back unfinished, the slot's
    /// wait continues from this time.
    claimed_since: u64,
    /// Adjusts `queued_since` for the slot's rank, as after a claim or for a fixed first position.
    wait_start: WaitStart,
    activity: RecentActivity,
    priority: i32,
    /// A copy of the field `queued` of the slot's state word, which only the consumer changes.
    queued: Option<Level>,
    /// The level of the last claim.
    claimed_level: Level,
    /// The level of a notification that arrived after its publish was claimed. If that claim comes
    /// back unfinished, the slot waits at this level or above.
    notified_late: Option<Level>,
    /// Where the slot is in its wait list, or `None` if it is not in the list.
    listed: Option<Listed>,
}

/// The band and the activity that the slot was listed with. They are needed to find the slot in its
/// wait list again.
#[derive(Clone, Copy, PartialEq)]
struct Listed {
    band: Band,
    activity: u8,
}

impl<V, T, C: Cell<V>> Entry<V, T, C> {
    pub(super) fn new(slot: Slot<V, T, C>, list: u32, placement: Placement) -> Self {
        let fixed = placement.first_wait.map(|time| WaitStart::fixed(micros(time)));
        Self {
            slot,
            list,
            claimed_version: Version::default(),
            queued_since: 0,
            claimed_since: 0,
            wait_start: fixed.unwrap_or(WaitStart::not_before(0)),
            activity: RecentActivity::default(),
            priority: placement.priority,
            queued: None,
            claimed_level: Level::Normal,
            notified_late: None,
            listed: None,
        }
    }

    /// Acts on a notification. `notified` is the level of a publish, or `None` if the notification
    /// only asks for another look, as the end of a claim does. Returns the band that the slot
    /// belongs in, if it has something to serve and is not claimed.
    #[inline]
    pub(crate) fn on_notify(&mut self, mut notified: Option<Level>, now: u64) -> Option<Band> {
        let mut state = self.slot.0.state.load();
        // A publisher raises the version first and notifies second, so a claim may have covered
        // this publish already. The publish then needs no new claim, but its level counts if that
        // claim is retried.
        if state.version() == self.claimed_version {
            self.notified_late = self.notified_late.max(notified.take());
        }
        let mut level = self.queued.max(notified).max(state.unfinished())?;
        if self.queued.is_none() {
            self.queued_since = now;
        }
        // From here on, publishes at this level or below send no notification.
        if self.queued < Some(level) {
            state = self.slot.0.state.mark_queued(self.queued, level);
            self.queued = Some(level);
        }
        // The holder of the claim will see `queued` when it ends the claim, and notify us again.
        if state.is_claimed() {
            return None;
        }
        // The last claim came back unfinished, so its level and its wait carry over.
        if let Some(unfinished) = state.unfinished() {
            level = level.max(unfinished).max(self.notified_late.unwrap_or(level));
            if self.listed.is_none() {
                self.queued_since = self.claimed_since;
            }
        }
        Some(Band::of(level, state.is_ending()))
    }

    /// Puts the slot in `band` of the wait list. If the slot is already in that band, it keeps its
    /// rank.
    #[inline]
    pub(crate) fn add_to(&mut self, band: Band, list: &mut WaitList, now: u64) {
        if self.listed.is_none_or(|listed| listed.band != band) {
            self.list_anew(band, list, now);
        }
    }

    /// Puts the slot in `band` with the highest possible activity, so that it goes behind the other
    /// slots of its priority.
    pub(crate) fn add_last_to(&mut self, band: Band, list: &mut WaitList) {
        self.list_as(Listed { band, activity: u8::MAX }, list);
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.listed.is_some()
    }

    pub(crate) fn priority(&self) -> i32 {
        self.priority
    }

    /// Moves a slot in the Critical band if, since it was listed, it has been marked as ending or
    /// has flapped (had more Critical values published). Returns whether the slot moved.
    pub(crate) fn rerank(&mut self, list: &mut WaitList, now: u64) -> bool {
        let flaps = self.slot.take_flaps();
        let ending = self.slot.0.state.load().is_ending();
        let before = self.listed;
        if flaps > 0 || ending {
            self.activity.add(flaps.into(), now);
            self.list_anew(Band::of(Level::Critical, ending), list, now);
        }
        self.listed != before
    }

    fn list_anew(&mut self, band: Band, list: &mut WaitList, now: u64) {
        let activity = self.activity.add(0.0, now);
        self.list_as(Listed { band, activity }, list);
    }

    #[inline]
    fn list_as(&mut self, listed: Listed, list: &mut WaitList) {
        self.remove_from(list);
        self.listed = Some(listed);
        list.insert(listed.band, self.rank(listed.activity));
    }

    #[inline]
    pub(crate) fn remove_from(&mut self, list: &mut WaitList) {
        if let Some(listed) = self.listed.take() {
            list.remove(listed.band, self.rank(listed.activity));
        }
    }

    #[inline]
    fn rank(&self, activity: u8) -> Rank {
        let since = self.wait_start.for_change_at(self.queued_since);
        Rank::new(self.priority, activity, since, self.slot.0.index)
    }

    /// Claims the slot. [`on_notify`](Self::on_notify) must have returned a band for the slot, and
    /// `level` is the level of that band.
    #[inline]
    pub(crate) fn claim(&mut self, level: Level, now: u64) -> Claim<V, T, C> {
        debug_assert!(self.listed.is_none(), "a slot leaves its wait list before it is claimed");
        let claim = Claim::take(self.slot.clone(), level, self.queued_since, self.wait_start);
        self.claimed_version = claim.version();
        self.claimed_since = self.queued_since;
        self.claimed_level = level;
        // A slot that keeps coming back unfinished must not stay the longest waiter.
        self.wait_start = WaitStart::not_before(now);
        self.activity.add(1.0 + f32::from(self.slot.take_flaps()), now);
        self.queued = None;
        self.notified_late = None;
        claim
    }

    /// Ends an unfinished claim, and returns a new claim on the slot's latest value.
    pub(crate) fn renew(&mut self, claim: Claim<V, T, C>, now: u64) -> Claim<V, T, C> {
        let earlier = claim.level();
        claim.defer();
        let level = self.on_notify(None, now).map_or(earlier, Band::level);
        self.claim(level, now)
    }

    /// Undoes what `claim` did to the slot's rank, for a claim that turned out to cost nothing.
    pub(crate) fn refund(&mut self, claim: &Claim<V, T, C>) {
        self.activity.take_one_back();
        self.wait_start = claim.earlier_wait;
    }

    /// The highest level among the changes that are not yet served, including those that are
    /// claimed.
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
