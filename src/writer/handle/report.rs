//! Telling the writer what the runtime sees, and asking it what is left to do.

use super::{PodHandle, Ticket};
use crate::Error;
use crate::pod::compose::{HeldPhase, Outlook, read_back};
use crate::pod::model::Report;

impl PodHandle {
    /// Says what the runtime sees, and leaves the rest to the writer.
    ///
    /// It combines the containers with those of earlier reports, the probes' results and the
    /// server's copy, and derives the phase, the conditions and `observedGeneration` as the kubelet
    /// does. A container or field that a report leaves out keeps its last value. A container that
    /// it names is replaced whole.
    ///
    /// Give each container's name, image, state, ID and restart count. A running container is
    /// started and ready unless its spec has such a probe or the report says `started: false`.
    /// With a probe, [`set_container_started`] and
    /// [`set_container_ready`] decide, until it runs anew; failing those, `started` and `ready` in
    /// the report do, and failing those, the server's copy.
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
    /// As [`publish`](Self::publish). A derived phase is never refused: a terminal one stands.
    ///
    /// [`set_container_started`]: Self::set_container_started
    /// [`set_container_ready`]: Self::set_container_ready
    pub fn report(&self, seen: impl Into<Report>) -> Result<Ticket, Error> {
        let Report { status, sandbox } = seen.into();
        let foreign = self.config().rules.ownership.foreign_conditions(&status);
        let given = self.prepare(status);
        self.call_or_doubt(
            |accepted, pod| Ok(accepted.report(&given, sandbox, pod)?.noting_foreign(&foreign)),
            |accepted, why, pod| accepted.doubting_part(&given, why, pod),
        )
    }

    /// As [`fail`](Self::fail), where the node is to blame and not the pod: it is short of
    /// resources, is shutting down, or needs the room. The kubelet's reasons for those are
    /// `Evicted`, `Terminated` and `Preempting`.
    ///
    /// The terminal write carries the condition DisruptionTarget, which a Job's `podFailurePolicy`
    /// can go by. Call this before stopping the containers, so that their exits cannot end the pod
    /// first.
    ///
    /// # Errors
    ///
    /// As `fail`.
    pub fn evict(&self, reason: &str, message: &str) -> Result<Ticket, Error> {
        self.call(|accepted, pod| Ok(accepted.evict(reason, message, pod)?))
    }

    /// The terminal phase that is held back, if one is. It is written once no container is
    /// reported as running, or at [`finish`](Self::finish).
    pub fn held_phase(&self) -> Option<HeldPhase> {
        self.outlook().held
    }

    /// The sidecars that keep the pod from ending, in the order in which to stop them.
    ///
    /// It is empty while any other init or regular container runs, or is still to run.
    pub fn sidecars_to_stop(&self) -> Vec<String> {
        self.outlook().idle_sidecars
    }

    fn outlook(&self) -> Outlook {
        let accepted = self.accepted();
        let known = self.handle.key().known.load_full();
        let stored = known.stored_status();
        let pod = self.context(&known, &stored);
        Outlook::of(&read_back(&accepted, &pod), &accepted, &pod)
    }
}
