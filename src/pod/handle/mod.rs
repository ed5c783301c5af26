//! A tracked pod as the agent sees it. This file is the interface, and `calls` does the work.
//!
//! A static pod is one that the agent runs from a local manifest. Its status is written to its
//! mirror, which is the pod that represents it on the server.

mod calls;
mod explain;
mod ticket;

pub(crate) use calls::add_held;
pub use explain::Explanation;
pub use ticket::Ticket;

use super::desired::{PodCall, StatusKind};
use super::model::conditions::{self, RESIZE_IN_PROGRESS, RESIZE_PENDING};
use super::model::probe::{Probe, ProbeKind};
use super::model::spec::ContainerKind;
use super::model::{Refusal, Report};
use super::registry::{Index, PodSlot, Removal};
use super::{Error, PodId};
use crate::events::{EventType, PodDetails, Subject};
use crate::pod::kubelet::ending::HeldPhase;
use calls::Calls;
use k8s_openapi::api::core::v1::{Pod, PodCondition, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::fmt;
use std::sync::{Arc, Weak};

/// Publishes one pod's status. Clones refer to the same pod, and dropping a handle changes nothing.
///
/// The calls that change the status can be made from any thread, and return at once. Each returns a
/// `Ticket`, a future that you can await to learn when the status is stored, or simply drop.
///
/// These calls take none of this crate's locks, though tokio can take a mutex when it wakes the
/// writer's task. A call repeats its work only if another call changed the same pod meanwhile.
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
    slot: PodSlot,
    /// Weak, so that a handle that outlives the writer keeps no other pod alive.
    index: Weak<Index>,
    /// Set if this is a static pod that the agent looked up by the UID of its mirror.
    mirror: Option<Arc<FoundByMirror>>,
}

/// The mirror by which a static pod's handle was found.
#[derive(Debug)]
pub(super) struct FoundByMirror {
    uid: Box<str>,
    /// Whether the mirror was already being deleted when the handle was found.
    was_deleting: bool,
}

/// Why a resize has not begun. See [`PodHandle::set_resize_pending`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResizePending {
    /// The node has no room for the resize now.
    Deferred,
    /// The node will never have room for the resize.
    Infeasible,
}

impl PodHandle {
    pub(crate) fn new(slot: PodSlot, index: Weak<Index>) -> Self {
        Self { slot, index, mirror: None }
    }

    /// The pod's namespace, name and UID.
    pub fn id(&self) -> &PodId {
        &self.slot.pod().identity.id
    }

    /// The name of the pod's node, from the pod's spec or else from the writer's configuration.
    pub fn node(&self) -> Option<&str> {
        Some(&*self.slot.pod().node).filter(|node| !node.is_empty())
    }

    /// Says what the runtime sees, and leaves the rest to the writer.
    ///
    /// The writer combines these containers with earlier reports, the probes' results and the
    /// server's copy of the pod. It then derives the phase, the conditions and `observedGeneration`
    /// as the kubelet does. A container or field that a report leaves out keeps its last value. A
    /// container that the report names is replaced whole.
    ///
    /// Give each container's name, image, state, ID and restart count. A running container counts
    /// as started and ready, unless its spec has a startup or readiness probe, or the report says
    /// `started: false`.
    ///
    /// For a container with a probe, the results given to [`set_container_started`] and
    /// [`set_container_ready`] decide, until the container restarts. If there is no such result,
    /// `started` and `ready` in the report decide. If the report does not set them either, the
    /// server's copy decides.
    ///
    /// ```
    /// # use podstatus::k8s_openapi::api::core::v1::ContainerStatus;
    /// # fn run(handle: podstatus::PodHandle, [running, exited]: [ContainerStatus; 2]) -> Result<(), podstatus::Error> {
    /// use podstatus::status::{Report, Sandbox};
    ///
    /// handle.report(Report::new([running]).sandbox(Sandbox::Ready).pod_ips(["10.244.0.7"]))?;
    /// handle.report([exited])?;
    /// handle.finish();
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish). A report is never refused for the phase that is derived from
    /// it. If the pod already has a terminal phase, it simply keeps that phase.
    ///
    /// [`set_container_started`]: Self::set_container_started
    /// [`set_container_ready`]: Self::set_container_ready
    pub fn report(&self, seen: impl Into<Report>) -> Result<Ticket, Error> {
        let Report { status, sandbox } = seen.into();
        self.calls().call(PodCall::Status(status, StatusKind::Report(sandbox)))
    }

    /// Queues `status` to be written, in place of any earlier status that is still waiting.
    ///
    /// Give the whole status each time. A container, the IPs or the phase keep their last value if
    /// left out, as does the reason of a terminal phase. Most other fields are cleared. The writer
    /// stamps the transition times, but does not derive the phase or the conditions. To have those
    /// derived, use [`report`](Self::report).
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if `status` is not allowed to follow the previous status, which then
    /// stays in place. A container that the refused status shows stopped or unready is still
    /// written as unready. The call also fails if the pod is gone or forgotten, or the writer is
    /// shut down.
    pub fn publish(&self, status: PodStatus) -> Result<Ticket, Error> {
        self.calls().call(PodCall::Status(status, StatusKind::Publish { then_finish: false }))
    }

    /// Changes a part of the status. This is atomic: a call that another thread makes at the same
    /// time is not lost.
    ///
    /// `edit` gets the status that [`status`](Self::status) returns, and the writer applies the
    /// changes that `edit` makes. A container cannot be removed. After [`report`](Self::report),
    /// the phase and the conditions follow from the edited containers.
    ///
    /// Until the writer has read the pod, `edit` sees the status that was given to `track`. The
    /// fields that `edit` changes are later changed in the server's status, and the other fields
    /// stay as stored.
    ///
    /// `edit` should have no side effects, and must not call this handle. It runs again only if
    /// another call changed this pod meanwhile.
    ///
    /// ```
    /// # fn run(handle: podstatus::PodHandle) -> Result<(), podstatus::Error> {
    /// handle.update(|status| status.message = Some("pulling the image".into()))?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish) and [`set_condition`](Self::set_condition).
    pub fn update(&self, edit: impl FnMut(&mut PodStatus)) -> Result<Ticket, Error> {
        self.calls().update(edit)
    }

    /// Sets one condition. The writer stamps its transition time.
    ///
    /// The condition is kept through later reports, and through publishes that leave it out. That
    /// does not hold for Initialized, Ready and ContainersReady.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the condition is not [the writer's own](crate::Config::own_condition).
    /// Initialized, Ready and ContainersReady are also refused while the writer derives them from
    /// reports. Otherwise as [`publish`](Self::publish).
    pub fn set_condition(&self, condition: PodCondition) -> Result<Ticket, Error> {
        self.calls().call(PodCall::set_condition(condition))
    }

    /// Removes one condition, whoever wrote it.
    ///
    /// # Errors
    ///
    /// As [`set_condition`](Self::set_condition).
    pub fn remove_condition(&self, type_: &str) -> Result<Ticket, Error> {
        self.calls().call(PodCall::remove_condition(type_))
    }

    /// Sets PodResizePending, for the resize that the pod's `generation` asks for.
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish).
    pub fn set_resize_pending(
        &self,
        generation: i64,
        why: ResizePending,
        message: &str,
    ) -> Result<Ticket, Error> {
        let reason = match why {
            ResizePending::Deferred => "Deferred",
            ResizePending::Infeasible => "Infeasible",
        };
        self.set_resize(RESIZE_PENDING, generation, Some(reason), Some(message))
    }

    /// Sets PodResizeInProgress, for the resize that the pod's `generation` asks for. `error` is
    /// why the last attempt failed, if it did.
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish).
    pub fn set_resize_in_progress(
        &self,
        generation: i64,
        error: Option<&str>,
    ) -> Result<Ticket, Error> {
        self.set_resize(RESIZE_IN_PROGRESS, generation, error.map(|_| "Error"), error)
    }

    /// Removes PodResizePending.
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish).
    pub fn clear_resize_pending(&self) -> Result<Ticket, Error> {
        self.remove_condition(RESIZE_PENDING)
    }

    /// Removes PodResizeInProgress.
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish).
    pub fn clear_resize_in_progress(&self) -> Result<Ticket, Error> {
        self.remove_condition(RESIZE_IN_PROGRESS)
    }

    /// Records a readiness probe's result, and works out Ready and ContainersReady again.
    ///
    /// `container` is the container's ID, or else its name. Prefer the ID: a late result for an
    /// earlier run is then dropped, whereas a name always means the present run. After a
    /// [`report`](Self::report), a result for an unknown ID is kept, since the next report may
    /// bring a container with that ID.
    ///
    /// The ticket fails with [`Refusal::UnknownContainer`] if `container` matches nothing, and some
    /// running container was reported with no ID.
    pub fn set_container_ready(&self, container: &str, ready: bool) -> Ticket {
        self.calls().probe(container, Probe { kind: ProbeKind::Readiness, passed: ready })
    }

    /// Records a startup probe's result, for a container's ID or name. It sets the container's
    /// `started`. If the status comes from [`report`](Self::report), the writer also derives
    /// readiness and the conditions again.
    pub fn set_container_started(&self, container: &str, started: bool) -> Ticket {
        self.calls().probe(container, Probe { kind: ProbeKind::Startup, passed: started })
    }

    /// Makes the pod end as Failed, for example because it has passed its deadline. If the node is
    /// to blame, use [`evict`](Self::evict).
    ///
    /// Later publishes update the containers, but not the phase, reason or message. The phase is
    /// not written until no container is running, or until [`finish`](Self::finish). A pod that has
    /// failed already keeps its own reason and message. `reason` is cut to 1 KiB, and `message` to
    /// 32 KiB.
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish). The call is refused if the pod has succeeded.
    pub fn fail(&self, reason: &str, message: &str) -> Result<Ticket, Error> {
        self.end_as_failed(reason, message, false)
    }

    /// As [`fail`](Self::fail), for when the node is to blame and not the pod. The kubelet's
    /// reasons are `Evicted` if the node is short of resources, `Terminated` if it is shutting
    /// down, and `Preempting` if it needs the room for another pod.
    ///
    /// The write of the terminal phase carries the condition DisruptionTarget, which a Job's
    /// `podFailurePolicy` can match. Call this before stopping the containers, so that their exits
    /// cannot end the pod first.
    ///
    /// # Errors
    ///
    /// As `fail`.
    pub fn evict(&self, reason: &str, message: &str) -> Result<Ticket, Error> {
        self.end_as_failed(reason, message, true)
    }

    /// The pod's terminal phase, if the writer is holding it back because containers still run. The
    /// phase is written once no container is reported as running, or at [`finish`](Self::finish).
    pub fn held_phase(&self) -> Option<HeldPhase> {
        self.calls().pending_termination().held
    }

    /// The sidecars that keep the pod from ending, in the order in which to stop them.
    ///
    /// The list is empty while any other init or regular container runs, or is still to run.
    pub fn sidecars_to_stop(&self) -> Vec<String> {
        self.calls().pending_termination().idle_sidecars
    }

    /// Says that nothing of the pod runs any more.
    ///
    /// [Report](Self::report) the containers' exits first: they then decide the phase, whatever the
    /// restart policy. Otherwise a phase that is not terminal becomes Failed. A container that was
    /// last seen running gets exit code 137, or 0 in a pod that has succeeded. A container that
    /// waits to run again gets its last exit, and a container that never ran goes on waiting.
    ///
    /// If the pod is being deleted, now or later, the writer completes the deletion. If the pod is
    /// being deleted already, the ticket also waits for the deletion to complete.
    pub fn finish(&self) -> Ticket {
        if self.is_for_a_deleted_mirror() {
            return self.resolved_ticket();
        }
        self.calls().call(PodCall::Finish).map_or_else(Ticket::failed, Ticket::for_an_ending)
    }

    /// [`publish`](Self::publish) and [`finish`](Self::finish) in one step, and so in one write.
    ///
    /// # Errors
    ///
    /// As `publish`. If `status` is refused, the pod is still finished, with the previous status.
    /// It is not an error if another client has set a terminal phase. That phase stays, and the
    /// exits in `status` are written with it.
    pub fn finish_with(&self, status: PodStatus) -> Result<Ticket, Error> {
        if self.is_for_a_deleted_mirror() {
            return Err(Refusal::OnlyTheMirrorEnds.into());
        }
        self.calls().call(PodCall::Status(status, StatusKind::Publish { then_finish: true }))
    }

    /// Writes the status once more, even if the server is thought to hold it.
    pub fn force(&self) -> Ticket {
        self.calls().call(PodCall::Force).unwrap_or_else(Ticket::failed)
    }

    /// Stops tracking the pod, and drops what is not written yet. The pod can be tracked again.
    pub fn forget(&self) {
        if self.is_for_a_deleted_mirror() {
            return;
        }
        if let Some(index) = self.index.upgrade() {
            index.remove(&self.slot, Removal::Forgotten);
        }
    }

    /// The status that the pod should have, whether or not it is written yet. It shows a terminal
    /// phase even while the writer holds that phase back. Before the first call, it is the server's
    /// status, or else the status given to `track`. Conditions and fields that other clients own
    /// are left out.
    pub fn status(&self) -> PodStatus {
        self.calls().status()
    }

    /// Records a Kubernetes Event about the pod, for `kubectl describe` to show. `reason` is a word
    /// such as `Started`, and is cut to 128 bytes; `message` is cut to 1,024.
    ///
    /// The call can be made from any thread, returns at once, and takes only short locks. Repeats
    /// are counted in one Event, and spam is limited. Events have [a request budget of their
    /// own](crate::Config::event_budget), in which Warnings go first.
    /// [`Stats::events`](crate::Stats::events) counts what becomes of the Events.
    pub fn event(&self, type_: EventType, reason: &str, message: &str) {
        self.record_event(None, (type_, reason, message));
    }

    /// As [`event`](Self::event), about the container with this name. The Event's `fieldPath` names
    /// the container, and each container has its own repeats and its own limit on spam.
    ///
    /// If the pod's spec has no such container, the Event is about the pod.
    pub fn container_event(&self, container: &str, type_: EventType, reason: &str, message: &str) {
        let spec = self.slot.pod().snapshot.load().spec.clone();
        let has_it = |kind: &ContainerKind| spec.list(*kind).iter().any(|it| it.name == container);
        let field_path = ContainerKind::ALL.into_iter().find(has_it).map(|kind| {
            let list = match kind {
                ContainerKind::Init => "initContainers",
                ContainerKind::Regular => "containers",
                ContainerKind::Ephemeral => "ephemeralContainers",
            };
            format!("spec.{list}{{{container}}}")
        });
        self.record_event(field_path, (type_, reason, message));
    }

    fn record_event(&self, field_path: Option<String>, event: (EventType, &str, &str)) {
        let (pod, PodId { namespace, name, uid }) = (self.slot.pod(), self.id());
        let subject = Subject { kind: "Pod", namespace, name, uid, host: &pod.node };
        let mut details = PodDetails { field_path, mirror_uid: None };
        if pod.writes_to_mirror {
            // Weak, so that an Event that waits does not keep the pod alive.
            let tracked = Arc::downgrade(&pod.0);
            details.mirror_uid = Some(Arc::new(move || {
                let snapshot = tracked.upgrade()?.snapshot.load_full();
                snapshot.observed.as_ref()?.mirror_hash.as_deref().map(str::to_owned)
            }));
        }
        pod.node_pods.outbox.record_with(&pod.events, subject, details, event);
    }

    /// False once the pod is gone or forgotten, or the writer has stopped.
    pub fn is_tracked(&self) -> bool {
        self.slot.pod().removal.get().is_none() && self.slot.is_registered()
    }

    /// Whether the server holds all of the latest status that may be sent.
    ///
    /// # Errors
    ///
    /// [`Error::Pending`], with the last obstacle, while the writer keeps trying. Otherwise the
    /// error that a ticket for the latest status would give.
    pub fn confirmed(&self) -> Result<(), Error> {
        self.slot.confirmed().map_err(|error| self.slot.pod().explain(error))
    }

    /// Why the latest status is not on the server yet, for a log line or a debugging page.
    ///
    /// The call takes short locks, and makes no request. The fields are read one after the other,
    /// so they may describe slightly different moments.
    pub fn explain(&self) -> Explanation {
        Explanation::of(&self.slot, &self.index, self.confirmed().err())
    }

    /// Whether this is a [static pod](crate::Writer::track_static). That is also true if the handle
    /// was found by the pod's mirror, which represents it on the server. The deletion of a mirror
    /// is no reason to stop the static pod.
    ///
    /// If the handle was found by a mirror that is being deleted or is gone,
    /// [`finish`](Self::finish) and [`forget`](Self::forget) are assumed to be about that mirror,
    /// and do nothing. The agent must still not start or stop containers for the mirror.
    pub fn is_static(&self) -> bool {
        self.slot.pod().identity.is_static
    }

    /// Records the UID by which the agent looked up this handle, and whether the pod with that UID
    /// was being deleted. This matters only if the UID is that of a static pod's mirror.
    pub(crate) fn found_by(self, uid: &str, was_deleting: bool) -> Self {
        let is_a_mirror = self.is_static() && uid != self.id().uid;
        Self {
            mirror: is_a_mirror.then(|| Arc::new(FoundByMirror { uid: uid.into(), was_deleting })),
            ..self
        }
    }

    pub(crate) fn found_by_pod(self, Pod { metadata, .. }: &Pod) -> Self {
        match &metadata.uid {
            Some(uid) if !uid.is_empty() => {
                self.found_by(uid, metadata.deletion_timestamp.is_some())
            }
            _ => self,
        }
    }

    fn is_for_a_deleted_mirror(&self) -> bool {
        self.mirror.as_ref().is_some_and(|mirror| {
            let snapshot = self.slot.pod().snapshot.load();
            let lives = snapshot
                .observed
                .as_ref()
                .is_some_and(|observed| *observed.uid == *mirror.uid && !observed.deleting);
            mirror.was_deleting || !lives
        })
    }

    fn resolved_ticket(&self) -> Ticket {
        Ticket::new(self.slot.ticket(self.slot.stored_version()))
    }

    fn end_as_failed(
        &self,
        reason: &str,
        message: &str,
        is_eviction: bool,
    ) -> Result<Ticket, Error> {
        let call =
            PodCall::Fail { reason: reason.to_owned(), message: message.to_owned(), is_eviction };
        self.calls().call(call).map(Ticket::for_an_ending)
    }

    fn set_resize(
        &self,
        type_: &str,
        generation: i64,
        reason: Option<&str>,
        message: Option<&str>,
    ) -> Result<Ticket, Error> {
        let mut condition = conditions::new(type_, true, reason, message.map(str::to_owned));
        condition.observed_generation = Some(generation);
        condition.last_probe_time =
            Some(Time(self.slot.pod().node_pods.context.clock.wall_seconds()));
        self.set_condition(condition)
    }

    fn calls(&self) -> Calls<'_> {
        Calls(&self.slot)
    }
}

impl fmt::Debug for PodHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PodHandle").field(self.id()).finish()
    }
}
