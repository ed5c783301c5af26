//! One pod under test: gives each call to both the writer and the model, and compares them.

use crate::agent::{Agent, Style};
use crate::call::{Call, Edit};
use crate::cluster::{Cluster, NODE};
use crate::history::{self, THEIR_CONDITION, THEIR_REASON};
use crate::rules::{Model, Source, Verdict};
use crate::spec::{GATE, Role, Spec};
use crate::status::{self, Container, Phase, Status, new_condition};
use fastrand::Rng;
use futures_util::FutureExt;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use podstatus::{Error, EventKind, PodHandle, Ticket, Writer};
use serde_json::json;
use std::fmt::Display;

/// The reason that another client puts into a status of ours.
const MEDDLED: &str = "Meddled";

pub(crate) struct TestedPod {
    pub(crate) handle: PodHandle,
    agent: Agent,
    model: Model,
    /// The model still knows the right status. If not, only the promises are checked.
    is_predictable: bool,
    /// Its agent also makes calls whose result the model cannot predict.
    is_reckless: bool,
    /// The writer knows all that the model does. If not, it may accept a call that the model
    /// refuses, and show an older status than the server's. It must still write the right one.
    writer_is_informed: bool,
    /// Some call went against what only the server knew, or a webhook has denied writes.
    may_be_refused_later: bool,
    /// The probes' results are only in the stored status, which the writer may not have read yet.
    probes_are_unread: bool,
    tickets: Vec<Ticket>,
    /// The calls and other clients' writes so far. Each may cost one write.
    pub(crate) changes: u64,
    /// All that has happened, for the message of a failure.
    trace: Vec<String>,
}

/// The agent's calls.
impl TestedPod {
    pub(crate) async fn create(
        name: &str,
        cluster: &Cluster,
        writer: &Writer,
        rng: &mut Rng,
    ) -> Self {
        let (spec, agent) = (Spec::random(rng), Agent::random(rng));
        let pod = cluster.create(&spec.manifest(name, NODE)).await;
        Self {
            handle: writer.track(&pod).unwrap(),
            trace: vec![format!("{spec:?}")],
            agent,
            model: Model::new(spec, pod.metadata.generation),
            is_predictable: true,
            is_reckless: rng.u8(..6) == 0,
            writer_is_informed: true,
            may_be_refused_later: false,
            probes_are_unread: false,
            tickets: Vec::new(),
            changes: 1,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.handle.id().name
    }

    pub(crate) fn is_predictable(&self) -> bool {
        self.is_predictable
    }

    pub(crate) fn note(&mut self, what: impl Into<String>) {
        self.trace.push(what.into());
    }

    pub(crate) fn expect_denials(&mut self) {
        self.may_be_refused_later = true;
    }

    pub(crate) fn make_a_random_call(&mut self, rng: &mut Rng) {
        let call = self.agent.random_call(&self.model, rng);
        if self.is_reckless || self.verdict(&call) != Verdict::Unspecified {
            self.call(&call);
        }
    }

    /// Makes many calls with no pause, so that they pile up behind one write or the first list.
    pub(crate) fn make_many_calls(&mut self, rng: &mut Rng) {
        for _ in 0..12 {
            if self.agent.style == Style::Reports && rng.u8(..4) > 0 {
                self.report_again(|_| true);
            } else {
                self.make_a_random_call(rng);
            }
        }
    }

    /// Gives a status that the rules accept.
    fn give_a_status(&mut self, rng: &mut Rng) {
        loop {
            let call = self.agent.random_status(&self.model, rng);
            if self.verdict(&call) == Verdict::Accepted {
                return self.call(&call);
            }
        }
    }

    fn verdict(&self, call: &Call) -> Verdict {
        match (self.model.judge(call), call) {
            (verdict, _) if self.writer_is_informed => verdict,
            // An uninformed writer takes the status, and the rules do not say how much of it stays.
            (Verdict::Refused, Call::Report { .. } | Call::Publish { .. }) => Verdict::Unspecified,
            // The closure may be shown an earlier run, or the value that it sets.
            (_, Call::Update(Edit::Ready(..) | Edit::Exit(..))) => Verdict::Unspecified,
            (verdict, _) => verdict,
        }
    }

    fn call(&mut self, call: &Call) {
        let verdict = self.verdict(call);
        let mut shown = Vec::new();
        let answer = call.make(&self.handle, &self.model.spec, &mut shown);
        self.note(format!("{call:?} -> {:?}", answer.as_ref().map(drop)));
        self.changes += 1;
        self.is_predictable &= verdict != Verdict::Unspecified;
        if !self.handle.is_tracked() {
            return self.ensure(
                matches!(answer, Ok(_) | Err(Error::Gone)),
                "a pod that is gone gave another error",
            );
        }

        if let Call::Update(edit) = call {
            self.ensure(shown.len() == 1, "the closure of an update did not run exactly once");
            self.check_what_the_agent_is_shown(&shown[0]);
            let names = |at: usize| {
                status::containers(&shown[0])
                    .any(|one| one.name == self.model.spec.containers[at].name)
            };
            if !edit.container().is_none_or(names) {
                return;
            }
        }
        let is_accepted = match answer {
            Ok(ticket) => {
                self.tickets.push(ticket);
                true
            }
            Err(Error::Refused(_)) => false,
            Err(other) => self.fail(format!("a call failed: {other}")),
        };
        // An uninformed writer cannot know whether the pod has succeeded, or which exits `finish` gives.
        let is_a_guess = !self.writer_is_informed
            && (matches!(call, Call::Fail | Call::Evict) || self.model.is_finished);
        self.may_be_refused_later |= is_a_guess;
        if self.is_predictable && !is_a_guess {
            // A call that only a stale copy rules out is applied once the pod has been read.
            let may_be_refused_early =
                !self.writer_is_informed && self.model.may_revive_in_a_stale_copy(call);
            let is_right = is_accepted == (verdict == Verdict::Accepted)
                || (!is_accepted && may_be_refused_early);
            self.ensure(is_right, format!("the last call should be {verdict:?}"));
        }

        if verdict == Verdict::Refused || (verdict == Verdict::Unspecified && !is_accepted) {
            self.model.refuse(call);
        } else {
            self.model.accept(call);
        }
        self.check_what_the_agent_is_shown(&self.handle.status());
    }
}

/// What other clients do.
impl TestedPod {
    pub(crate) async fn meet_another_client(
        &mut self,
        cluster: &Cluster,
        agent_restarts: bool,
        requests_fail: bool,
        rng: &mut Rng,
    ) {
        let has_a_status = self.model.source != Source::Stored;
        let status = match rng.u8(..6) {
            0 | 1 if self.model.spec.has_gate => {
                self.model.gate_is_open = rng.u8(..4) > 0;
                json!({"conditions": [new_condition(GATE, self.model.gate_is_open)]})
            }
            2 | 3 if has_a_status && !self.probes_are_unread => {
                json!({"conditions": [{"type": "Ready", "status": rng.choice(["True", "False"]), "reason": THEIR_REASON}]})
            }
            // Only `publish` clears these. A new agent would take the reason for that of the ending.
            4 if has_a_status
                && self.agent.style == Style::Publishes
                && !agent_restarts
                && self.is_predictable =>
            {
                json!({"reason": MEDDLED, "conditions": [new_condition("PodResizePending", true)]})
            }
            5 => {
                let labels = json!({"metadata": {"labels": {"edit": rng.u32(..).to_string()}}});
                self.note("another client edits a label");
                cluster.patch(self.name(), "", labels).await;
                return;
            }
            _ => json!({"conditions": [new_condition(THEIR_CONDITION, rng.bool())]}),
        };
        self.note(format!("another client writes {status}"));
        self.changes += 1;
        let gives_a_reason = status["reason"] == MEDDLED;
        cluster.patch_status(self.name(), status).await;
        if gives_a_reason
            && requests_fail
            && cluster.stored(self.name()).is_some_and(|pod| self.read(&pod).phase.is_terminal())
        {
            self.model.get_a_reason_after_the_end(MEDDLED);
        }
    }

    /// As the pod garbage collector does to the pods of a node that it takes for lost.
    pub(crate) async fn be_failed_by_another_client(&mut self, cluster: &Cluster) {
        let is_specified = self.agent.style == Style::Reports
            && self.model.source == Source::Reported
            && self.model.ending.is_none();
        let Some(pod) = cluster.stored(self.name()).filter(|_| is_specified || self.is_reckless)
        else {
            return;
        };
        if pod.status.as_ref().is_some_and(|status| Phase::of(status).is_terminal()) {
            return;
        }
        let patch = json!({
            "metadata": {"resourceVersion": pod.metadata.resource_version},
            "status": {"phase": "Failed", "reason": THEIR_REASON},
        });
        if cluster.patch(self.name(), "status", patch).await.is_some() {
            self.note("another client fails the pod");
            self.changes += 1;
            self.model.be_failed_by_another_client(THEIR_REASON);
            self.is_predictable &= is_specified;
            self.writer_is_informed = false;
        }
    }

    pub(crate) async fn be_deleted(&mut self, cluster: &Cluster, writer: &Writer, rng: &mut Rng) {
        self.note("the pod is deleted");
        self.model.is_deleting = true;
        if let Some(pod) = cluster.delete(self.name(), 30).await {
            self.follow_the_spec(&pod, writer, rng);
        }
    }

    pub(crate) async fn get_an_ephemeral_container(
        &mut self,
        cluster: &Cluster,
        writer: &Writer,
        rng: &mut Rng,
    ) {
        if self.model.ending.is_some() || self.model.is_deleting {
            return;
        }
        self.note("an ephemeral container is added");
        self.model.spec.add(Role::Ephemeral, rng);
        self.model.follow_spec();
        let patch =
            json!({"spec": {"ephemeralContainers": self.model.spec.list(&[Role::Ephemeral])}});
        if let Some(pod) = cluster.patch(self.name(), "ephemeralcontainers", patch).await {
            self.follow_the_spec(&pod, writer, rng);
        }
    }

    /// The agent may hear of a change before the writer's watch does. It passes the pod on.
    fn follow_the_spec(&mut self, pod: &Pod, writer: &Writer, rng: &mut Rng) {
        self.model.generation = pod.metadata.generation;
        self.changes += 1;
        if writer.track(pod).is_err() {
            return;
        }
        if self.agent.style == Style::Publishes {
            return self.give_a_status(rng);
        }
        self.call(&Call::Report { containers: Vec::new(), pod_ip: None, gives_last_states: false });
    }
}

/// Restarts of the agent.
impl TestedPod {
    /// As the node controller does while a node is silent. Only for a pod whose status is stored.
    pub(crate) async fn be_marked_unready(&mut self, cluster: &Cluster) -> bool {
        if self.agent.style != Style::Reports
            || !self.model.is_ready()
            || !self.model.is_all_in_the_status()
        {
            return false;
        }
        self.note("the node controller marks the pod unready");
        self.changes += 1;
        self.model.lose_probe_results();
        cluster
            .patch_status(self.name(), json!({"conditions": [new_condition("Ready", false)]}))
            .await;
        true
    }

    /// The pod that a new agent gives to `track`: the stored one, an older version, or one with no
    /// status. It always has the latest spec, since the agent acts on that.
    pub(crate) fn choose_a_seed(
        &mut self,
        cluster: &Cluster,
        rng: &mut Rng,
    ) -> Option<(Pod, bool)> {
        let stored = cluster.stored(self.name())?;
        let (seed, kind) = match rng.u8(..3) {
            0 => (stored.clone(), "fresh"),
            1 => (Pod { status: None, ..stored.clone() }, "empty"),
            _ => {
                let mut versions = cluster.history.of(&self.handle.id().uid);
                versions.retain(|old| old.metadata.generation == stored.metadata.generation);
                (rng.choice(versions).unwrap_or_else(|| stored.clone()), "stale")
            }
        };
        self.note(format!("the server holds {:?}", self.read(&stored)));
        self.note(if kind == "stale" {
            format!("the seed is stale: {:?}", self.read(&seed))
        } else {
            format!("the seed is {kind}")
        });
        let is_fresh = seed == stored;
        Some((seed, is_fresh))
    }

    /// If the old agent's status is stored, the new one repeats only what that cannot show.
    pub(crate) fn meet_a_new_agent(
        &mut self,
        handle: PodHandle,
        is_stored: bool,
        seed_is_fresh: bool,
    ) {
        self.handle = handle;
        self.changes += 1;
        let old_source = self.model.source;
        let carries_on = is_stored && self.model.is_all_in_the_status();
        self.is_predictable &= self.model.restart();
        self.probes_are_unread = carries_on;
        self.writer_is_informed = false;
        let calls = if carries_on {
            self.agent.say_what_is_not_stored(&self.model)
        } else {
            self.agent.say_it_all_again(&self.model, old_source)
        };
        for call in calls {
            self.call(&call);
        }
        self.writer_is_informed = carries_on && seed_is_fresh;
    }

    /// Reports no change at all, which has the writer derive the status from what it has.
    pub(crate) fn report_nothing_new(&mut self) {
        self.call(&Call::Report { containers: Vec::new(), pod_ip: None, gives_last_states: false });
    }

    /// Whether a new agent could report this pod with nothing to change on the server.
    pub(crate) fn is_reported_and_stored(&self) -> bool {
        self.is_predictable
            && self.agent.style == Style::Reports
            && self.model.source == Source::Reported
            && self.model.is_all_in_the_status()
    }

    /// Reports containers again as a runtime would, with no `lastState` and no probe's result.
    fn report_again(&mut self, is_named: fn(&Container) -> bool) {
        let all = self.model.containers.iter().copied().enumerate();
        let containers = all.filter(|(_, container)| is_named(container)).collect();
        let call = Call::Report { containers, pod_ip: None, gives_last_states: false };
        if self.verdict(&call) == Verdict::Accepted {
            self.call(&call);
        }
    }

    /// A runtime no longer has the containers of a pod that is finished. Nor does it have one that
    /// was never reported, whose status is the writer's placeholder.
    pub(crate) fn report_what_the_runtime_has(&mut self) {
        if !self.model.is_finished {
            self.report_again(|container| container.mark > 0);
        }
    }
}

/// The checks.
impl TestedPod {
    /// `status` comes from `PodHandle::status`, or was given to the closure of an `update`.
    fn check_what_the_agent_is_shown(&self, status: &PodStatus) {
        if !self.is_predictable || !self.writer_is_informed {
            return;
        }
        let found = Status::read(status, &self.model.spec);
        let mut expected = self.model.expected(&found, true);
        if self.model.spec.has_gate {
            // The watch may not have shown the gate's last change yet.
            expected.ready = found.ready && expected.containers_ready;
        }
        if let Err(wrong) = expected.compare(&found) {
            self.fail(format!("shown to the agent, {wrong}"));
        }
    }

    /// For when all faults have ended and the writer has had time for everything.
    pub(crate) fn check_at_rest(&mut self, cluster: &Cluster, events: &[EventKind]) {
        self.note("all is at rest");
        (self.writer_is_informed, self.probes_are_unread) = (true, false);
        self.check_tickets();
        let Some(pod) = cluster.stored(self.name()) else {
            return self.ensure(!self.handle.is_tracked(), "a pod that is gone is still tracked");
        };
        let found = self.read(&pod);
        self.model.be_read(&found);
        let model = &self.model;
        self.ensure(!(model.is_finished && model.is_deleting), "a finished pod was not deleted");
        self.ensure(
            !model.is_finished || found.phase.is_terminal(),
            "a finished pod has not ended",
        );
        if !self.is_predictable {
            return;
        }
        if let Err(wrong) = model.expected(&found, false).compare(&found) {
            self.fail(format!("stored, {wrong}"));
        }
        self.check_the_rest_of(pod.status.as_ref().unwrap());
        self.check_what_the_agent_is_shown(&self.handle.status());

        let is_held = model.is_held() && !found.phase.is_terminal();
        self.ensure(self.handle.held_phase().is_some() == is_held, "held_phase is wrong");
        self.ensure(
            self.handle.sidecars_to_stop() == model.sidecars_to_stop(),
            "sidecars_to_stop is wrong",
        );
        let confirmed = self.handle.confirmed();
        self.ensure(
            confirmed.is_ok() || self.may_be_refused(&confirmed),
            format!("not confirmed: {confirmed:?}"),
        );
        for event in events {
            let is_due = match event {
                EventKind::PhaseHeld(_)
                | EventKind::OnlySidecarsRun(_)
                | EventKind::Contested { .. } => true,
                EventKind::Refused(_) => self.may_be_refused_later,
                _ => false,
            };
            self.ensure(is_due, format!("an event for no reason: {event:?}"));
        }
    }

    /// Checks the few things that a [`Status`] does not hold.
    fn check_the_rest_of(&self, stored: &PodStatus) {
        let model = &self.model;
        let is_stored = |name: &str| status::containers(stored).any(|one| one.name == name);
        self.ensure(!is_stored("extra"), "a container that the spec lacks was stored");
        self.ensure(
            status::condition(stored, "PodResizePending").is_none(),
            "a condition of ours was not removed",
        );
        self.ensure(stored.start_time.is_some(), "there is no startTime");
        if model.source == Source::Reported && model.ending.is_none() {
            self.ensure(
                model.spec.containers.iter().all(|one| is_stored(&one.name)),
                "a container has no status",
            );
        }
        if model.is_finished && stored.reason.is_some() {
            // `kubectl get pods` would show that reason in place of the pod's.
            let mut waits = stored
                .container_statuses
                .iter()
                .flatten()
                .filter_map(|one| one.state.as_ref()?.waiting.as_ref());
            self.ensure(
                waits.all(|wait| wait.reason.as_deref() != Some("ContainerCreating")),
                "ContainerCreating hides the pod's reason",
            );
        }
    }

    fn may_be_refused(&self, answer: &Result<(), Error>) -> bool {
        matches!(answer, Err(Error::Refused(_)))
            && (self.may_be_refused_later || !self.is_predictable)
    }

    /// For when the writer is at rest or has stopped. No ticket may be left waiting.
    pub(crate) fn check_tickets(&mut self) {
        for ticket in std::mem::take(&mut self.tickets) {
            let Some(answer) = tokio::task::unconstrained(ticket).now_or_never() else {
                self.fail("a ticket still waits")
            };
            let is_fine = matches!(answer, Ok(()) | Err(Error::Gone | Error::ShutDown));
            self.ensure(
                is_fine || self.may_be_refused(&answer),
                format!("a ticket says {answer:?}"),
            );
        }
    }

    /// For a pod that `shutdown` did not name. Other clients may have changed its conditions since.
    pub(crate) fn check_that_nothing_was_lost(&self, cluster: &Cluster) {
        let Some(pod) = cluster.stored(self.name()).filter(|_| self.is_predictable) else { return };
        let found = self.read(&pod);
        let expected = self.model.expected(&found, true);
        let marks =
            |status: &Status| status.containers.iter().map(|one| one.mark).collect::<Vec<_>>();
        let is_whole = marks(&found) == marks(&expected) && found.resize == expected.resize;
        // An uninformed writer may not have had the chance to see that the stored exits end the pod.
        let has_its_ending = found.phase == expected.phase || self.model.ending.is_none();
        self.ensure(
            is_whole && has_its_ending,
            format!("shutdown did not name a status that is not stored: {found:?}"),
        );
    }

    pub(crate) fn check_history(&self, cluster: &Cluster, was_removed_by_force: bool) {
        let uid = &self.handle.id().uid;
        let versions = cluster.history.of(uid);
        for (old, new) in versions.iter().zip(&versions[1..]) {
            let (before, after) = (old.status.as_ref().unwrap(), new.status.as_ref().unwrap());
            let mut verdict = history::check_promises(uid, before, after);
            if self.is_predictable {
                verdict = verdict.and(history::check_order(before, after));
            }
            if let Err(wrong) = verdict {
                self.fail(format!("{wrong}, from {:?} to {:?}", self.read(old), self.read(new)));
            }
        }
        let is_gone =
            cluster.stored(self.name()).is_none_or(|pod| pod.metadata.uid.as_ref() != Some(uid));
        let last_phase = self.read(versions.last().unwrap()).phase;
        if is_gone && !was_removed_by_force {
            self.ensure(
                self.model.is_deleting && last_phase.is_terminal(),
                "the pod was deleted before it had ended",
            );
        }
        if self.is_predictable && last_phase.is_terminal() {
            self.ensure(
                self.model.ending.is_some_and(|ending| ending.phase == last_phase),
                format!("the pod wrongly ended as {last_phase:?}"),
            );
        }
    }

    fn read(&self, pod: &Pod) -> Status {
        Status::read(pod.status.as_ref().unwrap_or(&PodStatus::default()), &self.model.spec)
    }

    #[track_caller]
    pub(crate) fn ensure(&self, holds: bool, otherwise: impl Display) {
        if !holds {
            self.fail(otherwise);
        }
    }

    #[track_caller]
    fn fail(&self, wrong: impl Display) -> ! {
        panic!("{}: {wrong}\n    {}", self.name(), self.trace.join("\n    "));
    }
}
