//! What every call on a pod goes through: it is combined with the earlier ones, judged for
//! urgency and handed to the engine, all with no lock.

use super::edit;
use super::ticket::Ticket;
use crate::coalesce::Version;
use crate::pod::admit::{Accepted, Admission, Amendment, Kept};
use crate::pod::compose::{Context, Outlook, read_back};
use crate::pod::kubelet::{implied_phase::awaits_its_sidecars, prepare};
use crate::pod::machine::Known;
use crate::pod::model::{Change, Phase, ProbeKind, Refusal};
use crate::pod::registry::PodSlot;
use crate::pod::{Error, Settings};
use crate::{Level, engine};
use k8s_openapi::api::core::v1::PodStatus;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub(super) struct Calls<'a>(pub(super) &'a PodSlot);

/// Why a call stored no new value.
pub(super) enum Declined {
    Unchanged,
    Error(Error),
}

impl From<engine::Error> for Declined {
    fn from(error: engine::Error) -> Self {
        Self::Error(Error::from_engine(error))
    }
}

impl From<Refusal> for Declined {
    fn from(refusal: Refusal) -> Self {
        Self::Error(refusal.into())
    }
}

impl Calls<'_> {
    pub(super) fn settings(&self) -> &Settings {
        &self.0.pod().link.settings
    }

    fn accepted(&self) -> Accepted {
        self.0.read(Kept::unpack).unwrap_or_default()
    }

    pub(super) fn status(&self) -> PodStatus {
        let (accepted, known) = (self.accepted(), self.0.pod().known.load_full());
        self.shown(&accepted, &known, &known.stored_status())
    }

    pub(super) fn update(&self, edit: impl FnMut(&mut PodStatus)) -> Result<Ticket, Error> {
        let (edit, amendment) = (RefCell::new(edit), RefCell::new(Amendment::default()));
        let ownership = &self.settings().options.ownership;
        self.call_or_doubt(
            |accepted, pod| {
                let known = self.0.pod().known.load_full();
                let shown = self.shown(accepted, &known, &known.stored_status());
                let (made, refusal) =
                    edit::amendment(&mut *edit.borrow_mut(), shown, accepted, &known, ownership);
                amendment.replace(made);
                refusal.map_or_else(|| accepted.amend(&amendment.borrow(), ownership, pod), Err)
            },
            |accepted, why, pod| accepted.doubting(&amendment.borrow().changes, why, pod),
        )
    }

    pub(super) fn prepare(&self, status: PodStatus) -> Arc<PodStatus> {
        let known = self.0.pod().known.load();
        Arc::new(prepare(status, &known.spec, &self.settings().options.ownership))
    }

    /// For a call that ends the pod and brings no status.
    pub(super) fn end(
        &self,
        end: impl Fn(&Accepted, &Admission<'_>) -> Result<Accepted, Refusal>,
    ) -> Result<Ticket, Error> {
        self.call(|accepted, pod| Ok(end(accepted, pod)?)).map(Ticket::for_an_ending)
    }

    /// For `fail` and `evict`, which leave an ending alone even if only the stored exits show it.
    pub(super) fn fail(
        &self,
        fail: impl Fn(&Accepted, &Admission<'_>) -> Result<Accepted, Refusal>,
    ) -> Result<Ticket, Error> {
        self.end(|accepted, pod| {
            let known = self.0.pod().known.load_full();
            let shown = Phase::of(&self.shown(accepted, &known, &known.stored_status()));
            let ending = Some(&shown).filter(|shown| shown.is_terminal() && !pod.is_static);
            fail(accepted, &Admission { stored_end: ending.or(pod.stored_end), ..*pod })
        })
    }

    pub(super) fn probe(&self, container_id: &str, kind: ProbeKind, passed: bool) -> Ticket {
        self.call_unless(
            |kept, pod| kept.foresees(container_id, kind, passed, pod.spec),
            |accepted, pod| {
                accepted.probe(container_id, kind, passed, pod).ok_or(Declined::Unchanged)
            },
        )
        .unwrap_or_else(Ticket::failed)
    }

    pub(super) fn call(
        &self,
        change: impl Fn(&Accepted, &Admission<'_>) -> Result<Accepted, Declined>,
    ) -> Result<Ticket, Error> {
        self.call_unless(|_, _| false, change)
    }

    /// `changes_nothing` is asked first, to spare such a call the unpacking.
    fn call_unless(
        &self,
        changes_nothing: impl Fn(&Kept, &Admission<'_>) -> bool,
        change: impl Fn(&Accepted, &Admission<'_>) -> Result<Accepted, Declined>,
    ) -> Result<Ticket, Error> {
        let (tracked, settings) = (self.0.pod(), self.settings());
        if let Some(removal) = tracked.removal.get() {
            return Err(Error::from_engine(removal.error()));
        }
        let known = tracked.known.load();
        let pod = Admission {
            spec: &known.spec,
            // A mirror's phase may be an earlier static pod's.
            stored_end: known.stored_end.as_deref().filter(|_| !tracked.identity.is_static),
            tracked_at: tracked.identity.tracked_at,
            is_static: tracked.identity.is_static,
            stored: &|| known.best_guess(&tracked.identity),
            now: &|| self.0.pod().link.context.clock.wall_seconds(),
        };
        // How many calls, this one included, its ticket must cover.
        let mut serial = 0;
        let updated = self.0.change(|previous| {
            serial = previous.serial();
            if changes_nothing(previous, &pod) {
                return Err(Declined::Unchanged);
            }
            let previous = &previous.unpack();
            let mut next = change(previous, &pod)?;
            if settings.suppress_unchanged && self.is_stored(serial) && next == *previous {
                tracked.link.count_call(true);
                return Err(Declined::Unchanged);
            }
            serial += 1;
            next.serial = serial;
            next.forced += u64::from(!settings.suppress_unchanged);
            if next.final_phase(&pod).is_some() {
                self.0.mark_ending();
            }
            let level = self.level(previous, &next, &known);
            Ok((Kept::of(next), level))
        });
        let is_new = updated.is_ok();
        let version = match updated {
            Ok(version) => {
                tracked.link.count_call(false);
                // Release: whoever reads this count also reads a version that covers it.
                tracked.counted_serial.fetch_max(serial, AcqRel);
                version
            }
            // Nothing changed, so the pod needs no turn, and stays confirmed if it was.
            Err(Declined::Unchanged) if self.is_counted(serial) => self.0.version(),
            // Another thread has stored its value and not yet counted it. The ticket must cover it.
            Err(Declined::Unchanged) => self.0.touch(Level::Normal).map_err(Error::from_engine)?,
            Err(Declined::Error(error)) => return Err(error),
        };
        if is_new {
            self.reconsider(&known, version);
        }
        Ok(Ticket::new(self.0.ticket(version)))
    }

    /// Whether the engine's version covers this many calls.
    fn is_counted(&self, serial: u64) -> bool {
        self.0.pod().counted_serial.load(Acquire) >= serial
    }

    fn is_stored(&self, serial: u64) -> bool {
        self.is_counted(serial) && self.0.version() <= self.0.stored_version()
    }

    fn level(&self, previous: &Accepted, next: &Accepted, known: &Known) -> Level {
        let spec = &known.spec;
        let only_sidecars_run =
            |it: &Accepted| it.status().is_some_and(|it| awaits_its_sidecars(spec, it));
        let ends =
            next.ends_after(previous) || (only_sidecars_run(next) && !only_sidecars_run(previous));
        let needs_composing = ends
            || !spec.readiness_gates.is_empty()
            || previous.needs_composing()
            || next.needs_composing();
        if let (Some(previous), Some(next), false) =
            (previous.status(), next.status(), needs_composing)
        {
            return self.settings().classify(&Change::new(previous, next));
        }
        if known.view.is_none() && self.0.pod().link.awaits_first_list() {
            // After a restart, most first statuses are no change. The list will tell which are.
            return Level::Normal;
        }
        let stored = known.stored_status();
        let (before, after) =
            (self.shown(previous, known, &stored), self.shown(next, known, &stored));
        self.settings().classify(
            &Change::new(&before, &after)
                .acknowledging(stored.start_time.is_none())
                .or_ending(ends),
        )
    }

    /// A call is judged against the one before it. This covers the cases in which that says too
    /// little about the server. `before` is what the call went by.
    fn reconsider(&self, before: &Known, version: Version) {
        let tracked = self.0.pod();
        let known = tracked.known.load();
        if known.view.is_none() {
            // The call may take readiness away, and only the pod's turn can find that out.
            if tracked.identity.may_be_ready && !tracked.link.awaits_first_list() {
                self.0.hurry(version);
            }
        } else if before.view.is_none() || tracked.falls_short() {
            // The watch or the turn that brought this news may have looked at the pod without the call.
            _ = self.0.touch(self.level(&Accepted::default(), &self.accepted(), &known));
        }
    }

    fn shown(&self, accepted: &Accepted, known: &Known, stored: &PodStatus) -> PodStatus {
        read_back(accepted, &self.context(known, stored))
    }

    fn context<'a>(&'a self, known: &'a Known, stored: &'a PodStatus) -> Context<'a> {
        let settings = self.settings();
        known.context(
            &self.0.pod().identity,
            &settings.options.ownership,
            stored,
            self.0.pod().link.context.clock.wall_seconds(),
        )
    }

    /// Has `accept` take a whole status.
    pub(super) fn call_with_status(
        &self,
        status: PodStatus,
        accept: impl Fn(&Accepted, &Arc<PodStatus>, &Admission<'_>) -> Result<Accepted, Refusal>,
    ) -> Result<Ticket, Error> {
        let foreign = self.settings().options.ownership.foreign_conditions(&status);
        let given = self.prepare(status);
        self.call_or_doubt(
            |accepted, pod| Ok(accept(accepted, &given, pod)?.noting_foreign(&foreign)),
            |accepted, why, pod| accepted.doubting(&given, why, pod),
        )
    }

    /// If `change` is refused, `doubt` may still take from it that a container is not ready, or
    /// has stopped. That is stored in the same step.
    pub(super) fn call_or_doubt(
        &self,
        change: impl Fn(&Accepted, &Admission<'_>) -> Result<Accepted, Refusal>,
        doubt: impl Fn(&Accepted, &Refusal, &Admission<'_>) -> Option<Accepted>,
    ) -> Result<Ticket, Error> {
        let refusal = Cell::new(None);
        let ticket = self.call(|accepted, pod| {
            refusal.set(None);
            change(accepted, pod).or_else(|why| {
                refusal.set(Some(why.clone()));
                doubt(accepted, &why, pod).ok_or(why.into())
            })
        })?;
        refusal.take().map_or(Ok(ticket), |why| Err(why.into()))
    }

    pub(super) fn amend(&self, amendment: &Amendment) -> Result<Ticket, Error> {
        self.call_or_doubt(
            |accepted, pod| accepted.amend(amendment, &self.settings().options.ownership, pod),
            |accepted, why, pod| accepted.doubting(&amendment.changes, why, pod),
        )
    }

    pub(super) fn outlook(&self) -> Outlook {
        let accepted = self.accepted();
        let known = self.0.pod().known.load_full();
        let stored = known.stored_status();
        let pod = self.context(&known, &stored);
        Outlook::of(&read_back(&accepted, &pod), &accepted, &pod)
    }
}
