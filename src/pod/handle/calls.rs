//! The steps that every call on a `PodHandle` goes through, all with no lock. The call is applied
//! to the pod's desired status, and is given a level, which is the priority of its write. The new
//! status is then stored in the pod's slot, from which the engine takes it to write it.
//!
//! Each value in the slot has a version. The caller gets a ticket, which is a future that waits for
//! that version, or a later one, to be stored on the server.

use super::ticket::Ticket;
use crate::coalesce::Version;
use crate::pod::desired::{ContainerProbe, DesiredStatus, PackedDesired, PodCall, PodContext};
use crate::pod::error::{Error, Unconfirmed};
use crate::pod::kubelet::ending::PendingTermination;
use crate::pod::kubelet::gates;
use crate::pod::kubelet::implied_phase::awaits_its_sidecars;
use crate::pod::model::change::outline;
use crate::pod::model::phase::is_terminal;
use crate::pod::model::probe::Probe;
use crate::pod::model::{Change, PackedStatus};
use crate::pod::registry::{PodSlot, replay_early_calls};
use crate::pod::settings::PodSettings;
use crate::{Level, engine};
use k8s_openapi::api::core::v1::PodStatus;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

pub(super) struct Calls<'a>(pub(super) &'a PodSlot);

/// Why a call stored no new value.
enum Declined {
    Unchanged,
    Error(Error),
}

impl From<engine::Error> for Declined {
    fn from(error: engine::Error) -> Self {
        Self::Error(Error::from_engine(error))
    }
}

/// What is noted of the desired status before a call, to tell afterwards how urgent the call is.
struct Previous {
    /// The whole status if a classifier or readiness gates need it, and otherwise only the parts
    /// that decide the default level.
    status: PodStatus,
    has_start_time: bool,
    is_failed: bool,
    is_finished: bool,
    only_sidecars_run: bool,
}

impl Calls<'_> {
    pub(super) fn status(&self) -> PodStatus {
        self.read(|desired, pod| desired.shown(pod).into_owned())
    }

    pub(super) fn pending_termination(&self) -> PendingTermination {
        self.read(DesiredStatus::pending_termination)
    }

    pub(super) fn call(&self, call: PodCall) -> Result<Ticket, Error> {
        let mut call = Some(call);
        self.apply(|_, _| call.take())
    }

    pub(super) fn update(&self, mut edit: impl FnMut(&mut PodStatus)) -> Result<Ticket, Error> {
        let mut edited_after = None;
        self.apply(|desired, pod| {
            // On a repeated attempt, run `edit` again only if another call has changed the status.
            // Otherwise return `None`, so that the previous attempt's changes are reused.
            if edited_after.replace(desired.tally.calls) == Some(desired.tally.calls) {
                return None;
            }
            let before = desired.shown(pod);
            let mut after = PodStatus::clone(&before);
            edit(&mut after);
            Some(PodCall::update(&before, after))
        })
    }

    pub(super) fn probe(&self, container: &str, probe: Probe) -> Ticket {
        let ignored = |desired: &PackedDesired| {
            desired.ignores(container, probe).then_some(desired.tally.calls)
        };
        let ticket = match self.0.read(ignored).flatten() {
            Some(calls) => self.check_tracked().and_then(|()| self.ticket_for_no_change(calls)),
            None => {
                self.call(PodCall::Probe(ContainerProbe { container: container.to_owned(), probe }))
            }
        };
        ticket.unwrap_or_else(Ticket::failed)
    }

    fn settings(&self) -> &PodSettings {
        &self.0.pod().node_pods.settings
    }

    fn read<T: Default>(&self, read: impl FnOnce(&DesiredStatus, &PodContext<'_>) -> T) -> T {
        let unpack = |packed: &PackedDesired| {
            self.0.pod().with_context(|pod| read(&packed.unpack(pod), pod))
        };
        self.0.read(unpack).unwrap_or_default()
    }

    fn check_tracked(&self) -> Result<(), Error> {
        match self.0.pod().removal.get() {
            Some(removal) => Err(Error::from_engine(removal.error())),
            None if !self.0.is_registered() => Err(Error::ShutDown),
            None => Ok(()),
        }
    }

    /// Applies the call that `make_call` gives. If another thread changes the status meanwhile, the
    /// whole attempt is repeated. `make_call` may then return `None` to reuse its previous call.
    fn apply(
        &self,
        mut make_call: impl FnMut(&DesiredStatus, &PodContext<'_>) -> Option<PodCall>,
    ) -> Result<Ticket, Error> {
        self.check_tracked()?;
        let tracked = self.0.pod();
        // `PackedDesired::apply` consumes the call, so we keep a copy for a second attempt. Packing
        // the call is cheaper than cloning it.
        let mut kept_call: Option<PodCall<PackedStatus>> = None;
        // Each attempt sets these variables, and the last attempt counts. `calls` is the number of
        // calls that the ticket must cover. `was_observed` says that the server's status was known.
        let (mut calls, mut outcome, mut was_observed) = (0, Ok(()), false);
        // A new pod's first write waits a moment for the pod to turn Ready. This ends that wait, if
        // another client may need to see the status before it sets a readiness gate.
        let mut ends_first_wait = false;

        let stored = self.0.change(|packed| {
            tracked.with_context(|pod| {
                let mut desired = packed.unpack(pod);
                let (call, kept_call) = match (make_call(&desired, pod), &mut kept_call) {
                    (Some(call), kept) => {
                        let kept = kept.insert(call.pack());
                        (call, kept)
                    }
                    (None, Some(kept)) => (kept.unpack(), kept),
                    (None, None) => unreachable!("the first attempt always makes a call"),
                };
                let previous = self.note_previous(&desired, pod);
                let mut next;
                (next, outcome) = packed.apply(&mut desired, call, kept_call, pod);
                (calls, was_observed) = (packed.tally.calls, pod.stored.is_some());

                if next == *packed {
                    if outcome.is_err() || matches!(kept_call, PodCall::Probe(_)) {
                        return Err(Declined::Unchanged);
                    }
                    if self.settings().suppress_unchanged && self.is_stored(calls) {
                        tracked.node_pods.count_call(true);
                        return Err(Declined::Unchanged);
                    }
                }
                calls += 1;
                next.tally.calls = calls;
                next.tally.forced += u64::from(!self.settings().suppress_unchanged);
                if is_terminal(&desired.status) {
                    self.0.mark_ending();
                }
                ends_first_wait = tracked.looks_new.load(Relaxed)
                    && gates::may_depend_on(&desired.status, pod.spec, pod.ownership);
                Ok((next, self.level(&previous, &desired, pod)))
            })
        });

        match stored {
            Ok(version) => {
                tracked.node_pods.count_call(false);
                // Release ordering: a thread that reads this count also reads a version that
                // includes these calls.
                tracked.counted_calls.fetch_max(calls, AcqRel);
                if ends_first_wait {
                    self.0.hurry(version);
                }
                self.correct_level(was_observed, version);
                outcome?;
                Ok(Ticket::new(self.0.ticket(version)))
            }
            Err(Declined::Unchanged) => {
                outcome?;
                self.ticket_for_no_change(calls)
            }
            Err(Declined::Error(error)) => Err(error),
        }
    }

    /// The ticket for a call that changed nothing, made after this many `calls`. The pod is not
    /// queued for such a call, so `confirmed` still succeeds if it did before.
    fn ticket_for_no_change(&self, calls: u64) -> Result<Ticket, Error> {
        let version = if self.is_counted(calls) {
            self.0.version()
        } else {
            // Another thread has stored its status, but may not have raised the version yet. The
            // ticket must wait for that status too, so take a new version.
            self.0.touch(Level::Normal).map_err(Error::from_engine)?
        };
        Ok(Ticket::new(self.0.ticket(version)))
    }

    /// Whether the slot's present version is known to include this many calls.
    fn is_counted(&self, calls: u64) -> bool {
        self.0.pod().counted_calls.load(Acquire) >= calls
    }

    /// Whether the server holds the result of this many calls.
    fn is_stored(&self, calls: u64) -> bool {
        self.is_counted(calls) && self.0.version() <= self.0.stored_version()
    }

    fn note_previous(&self, desired: &DesiredStatus, pod: &PodContext<'_>) -> Previous {
        let needs_all =
            self.settings().classifier.is_some() || !pod.spec.readiness_gates.is_empty();
        Previous {
            status: if needs_all {
                desired.shown(pod).into_owned()
            } else {
                outline(&desired.status)
            },
            has_start_time: !desired.is_untouched() || desired.status.start_time.is_some(),
            is_failed: desired.notes.is_failed,
            is_finished: desired.notes.is_finished,
            only_sidecars_run: awaits_its_sidecars(pod.spec, &desired.status),
        }
    }

    fn level(&self, previous: &Previous, next: &DesiredStatus, pod: &PodContext<'_>) -> Level {
        if pod.stored.is_none() && self.0.pod().node_pods.awaits_first_list() {
            // The node's pods have not been listed yet. After the agent restarts, most first
            // statuses equal what the server holds, and the list will show which ones are urgent.
            return Level::Normal;
        }
        let ends = next.notes.is_failed != previous.is_failed
            || next.notes.is_finished != previous.is_finished
            || (!previous.only_sidecars_run && awaits_its_sidecars(pod.spec, &next.status));
        let shown = next.shown(pod);
        let change = Change::new(&previous.status, &shown);
        self.settings().classify(&change.acknowledging(!previous.has_start_time).or_ending(ends))
    }

    /// A call gets its level from a comparison with the previous desired status. This corrects the
    /// urgency in the cases where the server may hold something other than that status.
    fn correct_level(&self, was_observed: bool, version: Version) {
        let tracked = self.0.pod();
        let snapshot = tracked.snapshot.load();
        if !snapshot.has_recent_status() {
            // We have not read the pod yet. The server may show it as Ready while this call makes
            // it unready, and only a read can tell. So do not wait for later changes.
            if tracked.identity.may_be_ready && !tracked.node_pods.awaits_first_list() {
                self.0.hurry(version);
            }
        } else if !was_observed || tracked.is_refused() {
            // The pod was first read during the call, or the server has refused the previous
            // status. So the level must come from a comparison with what the server holds.
            replay_early_calls(self.0);
            let (stored, shown) = (snapshot.stored_status(), self.status());
            let change = Change::new(&stored, &shown).acknowledging(stored.start_time.is_none());
            _ = self.0.touch(self.settings().classify(&change));
        }
    }
}

/// Adds to `report` each of `pods` whose terminal phase is held back because containers still run.
/// `report` ends up sorted by pod.
///
/// The tickets of such a pod have resolved, so it would not be listed otherwise. But only this
/// process knows its terminal phase, which is lost at a shutdown.
pub(crate) fn add_held(report: &mut Vec<Unconfirmed>, pods: &[PodSlot]) {
    let held = pods.iter().filter(|slot| slot.pod().counts_as_held()).filter_map(|slot| {
        let pod = slot.pod();
        Some(Unconfirmed {
            error: Error::PhaseHeld(Calls(slot).pending_termination().held?),
            pod: pod.identity.id.clone(),
            node: pod.node_pods.context.added_name().map(str::to_owned),
        })
    });
    report.extend(held);
    // The sort is stable, so a pod that was listed already keeps that reason.
    report.sort_by(|a, b| a.pod.cmp(&b.pod));
    report.dedup_by(|a, b| a.pod == b.pod);
}
