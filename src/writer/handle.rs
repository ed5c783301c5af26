//! A tracked pod as its caller sees it.

mod amend;
mod refused;
mod report;
mod static_pod;
mod ticket;

pub use amend::ResizePending;
pub use ticket::Ticket;

use super::index::Index;
use super::tracked::{Handle, Removal};
use super::{Config, Error, PodId};
use crate::pod::Known;
use crate::pod::admit::{Accepted, Admission, Kept};
use crate::pod::compose::{Context, read_back};
use crate::pod::kubelet::prepare;
use crate::pod::model::{Change, ProbeKind, Refusal};
use crate::{Level, engine};
use k8s_openapi::api::core::v1::PodStatus;
use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Weak};

/// Publishes one pod's status. Clones share the pod, and dropping one changes nothing.
///
/// The calls that change the status return at once, from any thread, and take no lock. One makes a
/// second pass only if another call on the same pod came between.
///
/// ```
/// # use podstatus::k8s_openapi::api::core::v1::{ContainerStatus, Pod};
/// # async fn run(writer: podstatus::Writer, pod: Pod, [running, exited]: [ContainerStatus; 2]) -> Result<(), podstatus::Error> {
/// let handle = writer.track(&pod)?;
/// handle.report([running])?;
/// handle.set_container_ready("containerd://5f3a", true);
/// handle.report([exited])?;
/// handle.finish().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct PodHandle {
    pub(super) handle: Handle,
    /// Weak, so that a handle that outlives the writer keeps no other pod alive.
    pub(super) index: Weak<Index>,
    mirror: Option<Arc<static_pod::Mirror>>,
}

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

impl From<Refusal> for Declined {
    fn from(refusal: Refusal) -> Self {
        Self::Error(refusal.into())
    }
}

impl PodHandle {
    pub(super) fn new(handle: Handle, index: Weak<Index>) -> Self {
        Self { handle, index, mirror: None }
    }

    /// The pod's namespace, name and UID.
    pub fn id(&self) -> &PodId {
        &self.handle.key().identity.id
    }

    /// The pod's node, as its spec or the writer names it.
    pub fn node(&self) -> Option<&str> {
        Some(&*self.handle.key().node).filter(|node| !node.is_empty())
    }

    /// Has `status` written, in place of any that is still waiting.
    ///
    /// Give the whole status each time. A container, the IPs or the phase keep their last value if
    /// left out, as does the reason of a terminal phase; most other fields are cleared. The writer
    /// stamps the transition times, and derives nothing: for that, use [`report`](Self::report).
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if it may not follow the previous status, which then stands, but no
    /// readier than the refused one. Or the pod is gone or forgotten, or the writer shut down.
    pub fn publish(&self, status: PodStatus) -> Result<Ticket, Error> {
        self.call_with_status(status, Accepted::publish)
    }

    /// Records a readiness probe's result, and works out Ready and ContainersReady again.
    ///
    /// A result for an ID that the status does not have, such as an earlier container's, is dropped.
    /// After a [`report`](Self::report), it is kept until the next one, which may bring that ID.
    pub fn set_container_ready(&self, container_id: &str, ready: bool) -> Ticket {
        self.probe(container_id, ProbeKind::Readiness, ready)
    }

    /// Records a startup probe's result. It sets `started`, and only after a
    /// [`report`](Self::report) anything that follows from that.
    pub fn set_container_started(&self, container_id: &str, started: bool) -> Ticket {
        self.probe(container_id, ProbeKind::Startup, started)
    }

    /// Fixes the outcome as Failed, as for a deadline. For the node's own doing, see
    /// [`evict`](Self::evict).
    ///
    /// Later publishes update the containers, but not the phase, reason or message. The phase is
    /// held back until no container is running, or until [`finish`](Self::finish).
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish): it is refused if the pod has succeeded.
    pub fn fail(&self, reason: &str, message: &str) -> Result<Ticket, Error> {
        self.call(|accepted, pod| Ok(accepted.fail(reason, message, pod)?))
    }

    /// Says that nothing of the pod runs any more.
    ///
    /// [Report](Self::report) the containers' exits first: they then decide the phase, whatever the
    /// restart policy. Otherwise a phase that is not terminal becomes Failed, and containers with no
    /// reported end get exit code 137, or 0 in a pod that has succeeded.
    ///
    /// If the pod is being deleted, now or later, the writer completes the deletion. The ticket
    /// waits for a deletion that is due already.
    pub fn finish(&self) -> Ticket {
        if self.stands_for_a_lost_mirror() {
            return self.ticket_for_nothing();
        }
        self.call(|accepted, pod| Ok(accepted.finish(pod))).unwrap_or_else(Ticket::failed)
    }

    /// [`publish`](Self::publish) and [`finish`](Self::finish) in one step, and so in one write.
    ///
    /// # Errors
    ///
    /// As `publish`. If the status is refused, the pod is still finished, with the previous one.
    /// A terminal phase that another client has set is no error: it stands beside these exits.
    pub fn finish_with(&self, status: PodStatus) -> Result<Ticket, Error> {
        if self.stands_for_a_lost_mirror() {
            return Err(Refusal::OnlyTheMirrorEnds.into());
        }
        self.call_with_status(status, Accepted::finish_with).inspect_err(|_| drop(self.finish()))
    }

    /// Has the status written once more, even if the server is thought to hold it.
    pub fn force(&self) -> Ticket {
        self.call(|accepted, _| Ok(accepted.clone().forced())).unwrap_or_else(Ticket::failed)
    }

    /// Stops tracking the pod, and drops what is not written yet. It can be tracked again.
    pub fn forget(&self) {
        if self.stands_for_a_lost_mirror() {
            return;
        }
        if let Some(index) = self.index.upgrade() {
            index.remove(&self.handle, Removal::Forgotten);
        }
    }

    /// The accepted status, written or not, with a terminal phase that is held back shown. Before
    /// the first publish it is the server's. Conditions and fields of other owners are left out.
    pub fn status(&self) -> PodStatus {
        let accepted = self.accepted();
        let known = self.handle.key().known.load_full();
        self.shown(&accepted, &known, &known.stored_status())
    }

    /// False once the pod is gone or forgotten, or the writer has stopped.
    pub fn is_tracked(&self) -> bool {
        self.handle.key().removal.get().is_none() && self.handle.is_registered()
    }

    /// Whether the server holds all of the latest status that may be sent.
    ///
    /// # Errors
    ///
    /// Why it does not: [`Error::Pending`], with the last obstacle, while the writer keeps trying;
    /// or what a ticket would say.
    pub fn confirmed(&self) -> Result<(), Error> {
        self.handle.confirmed().map_err(|error| self.handle.key().explain(error))
    }

    fn config(&self) -> &Config {
        &self.handle.key().link.config
    }

    fn accepted(&self) -> Accepted {
        self.handle.latest().unwrap_or_default().unpack()
    }

    fn prepare(&self, status: PodStatus) -> Arc<PodStatus> {
        let known = self.handle.key().known.load();
        Arc::new(prepare(status, &known.spec, &self.config().rules.ownership))
    }

    fn probe(&self, container_id: &str, kind: ProbeKind, passed: bool) -> Ticket {
        self.call_unless(
            |kept, pod| kept.foresees(container_id, kind, passed, pod.spec),
            |accepted, pod| {
                accepted.probe(container_id, kind, passed, pod).ok_or(Declined::Unchanged)
            },
        )
        .unwrap_or_else(Ticket::failed)
    }

    fn call(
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
        let (tracked, config) = (self.handle.key(), self.config());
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
            now: &|| config.now(),
        };
        let nothing_yet = Kept::default();
        // The serial of the value that this call's ticket must cover.
        let mut serial = 0;
        let updated = self.handle.update(|previous| {
            let previous = previous.unwrap_or(&nothing_yet);
            serial = previous.serial();
            if changes_nothing(previous, &pod) {
                return Err(Declined::Unchanged);
            }
            let previous = &previous.unpack();
            let mut next = change(previous, &pod)?;
            if config.suppress_unchanged && self.is_stored(serial) && next == *previous {
                tracked.link.count_call(true);
                return Err(Declined::Unchanged);
            }
            serial += 1;
            next.serial = serial;
            next.forced += u64::from(!config.suppress_unchanged);
            if next.final_phase(&pod).is_some() {
                self.handle.mark_ending();
            }
            let level = self.level(previous, &next, &known);
            Ok((Kept::of(next), level))
        });
        let version = match updated {
            Ok(version) => {
                tracked.link.count_call(false);
                // Release: whoever reads this serial also reads a version that covers it.
                tracked.counted_serial.fetch_max(serial, AcqRel);
                version
            }
            // Nothing changed, so the pod needs no turn, and stays confirmed if it was.
            Err(Declined::Unchanged) if self.is_counted(serial) => self.handle.version(),
            // Another thread has stored its value and not yet counted it. The ticket must cover it.
            Err(Declined::Unchanged) => {
                self.handle.touch(Level::Normal).map_err(Error::from_engine)?
            }
            Err(Declined::Error(error)) => return Err(error),
        };
        if known.view.is_none() && tracked.known.load().view.is_some() {
            // The server's copy arrived during this call. The call chose its level without the
            // copy, and the watch may have looked at the pod without the call.
            self.promote();
        }
        Ok(Ticket(Ok(self.handle.ticket(version))))
    }

    /// Whether the engine's version covers the value with this serial.
    fn is_counted(&self, serial: u64) -> bool {
        self.handle.key().counted_serial.load(Acquire) >= serial
    }

    fn is_stored(&self, serial: u64) -> bool {
        self.is_counted(serial) && self.handle.version() <= self.handle.stored_version()
    }

    fn level(&self, previous: &Accepted, next: &Accepted, known: &Known) -> Level {
        let ends = next.ends_after(previous);
        let needs_the_server = ends || previous.needs_the_server() || next.needs_the_server();
        if let (Some(previous), Some(next), false) =
            (previous.status(), next.status(), needs_the_server)
        {
            return self.config().classify(&Change::new(previous, next));
        }
        if known.view.is_none() && self.handle.key().link.awaits_first_list() {
            // After a restart, most first statuses are no change. The list will tell which are.
            return Level::Normal;
        }
        let stored = known.stored_status();
        let (before, after) =
            (self.shown(previous, known, &stored), self.shown(next, known, &stored));
        self.config().classify(
            &Change::new(&before, &after)
                .acknowledging(stored.start_time.is_none())
                .or_ending(ends),
        )
    }

    #[cold]
    fn promote(&self) {
        let known = self.handle.key().known.load_full();
        let latest = self.accepted();
        _ = self.handle.touch(self.level(&Accepted::default(), &latest, &known));
    }

    fn shown(&self, accepted: &Accepted, known: &Known, stored: &PodStatus) -> PodStatus {
        read_back(accepted, &self.context(known, stored))
    }

    fn context<'a>(&'a self, known: &'a Known, stored: &'a PodStatus) -> Context<'a> {
        let config = self.config();
        known.context(&self.handle.key().identity, &config.rules.ownership, stored, config.now())
    }
}

impl fmt::Debug for PodHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PodHandle").field(self.id()).finish()
    }
}
