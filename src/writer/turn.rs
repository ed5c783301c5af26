//! One turn of one pod: makes at most one request, and acts on the answer.

use super::draft::Draft;
use super::plan::{CONFLICTS_BEFORE_PATCH, Step};
use super::pod::{Delete, Learned, PodKey, Refused};
use super::shared::Shared;
use super::tracking::WATCH_PATIENCE;
use super::{Error, EventKind};
use crate::api::{Fault, Verb, View, apply_body, is_name, patch_body};
use crate::engine::{Outcome, Sink};
use crate::status::{Accepted, Refusal, Transition};
use crate::{Obstacle, lock};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

/// As many as there are bases to try.
const REFUSALS_KEPT: usize = 8;
/// A status that is published again this long after its refusal is sent again: a webhook or a
/// policy may have changed its mind.
const REFUSAL_MEMORY: Duration = Duration::from_secs(30);

/// Weak, because the engine that owns the sink is part of what it points at.
pub(super) struct PodSink(pub(super) Arc<OnceLock<Weak<Shared>>>);

impl Sink<PodKey, Accepted> for PodSink {
    async fn write(&self, pod: &PodKey, accepted: &Accepted) -> Outcome {
        match self.0.get().and_then(Weak::upgrade) {
            Some(shared) => Turn { shared: &shared, pod, accepted }.run().await,
            None => Outcome::deferred(Duration::MAX).without_request(),
        }
    }
}

struct Turn<'a> {
    shared: &'a Shared,
    pod: &'a PodKey,
    accepted: &'a Accepted,
}

fn again() -> Outcome {
    Outcome::deferred(Duration::ZERO)
}

impl Turn<'_> {
    async fn run(&self) -> Outcome {
        let unrequested = match self.begin() {
            Step::Read { by_list } => return self.read(by_list).await,
            Step::Write(verb, view, draft) => return self.write(verb, &view, &draft).await,
            Step::Delete(view) => return self.delete(&view).await,
            Step::Rest => Outcome::stored(),
            Step::Wait(wait) => Outcome::deferred(wait),
            Step::Fail(obstacle) => Outcome::failed(obstacle),
            Step::Deleted { serial } => self.deleted(serial),
            Step::Refuse(refusal) => Outcome::refused(refusal),
        };
        unrequested.without_request()
    }

    fn begin(&self) -> Step {
        let (serial, wall) = (self.accepted.serial, self.shared.config.now());
        let mut remote = self.pod.remote();
        remote.in_turn = true;
        let calls = serial.saturating_sub(std::mem::replace(&mut remote.seen_serial, serial));
        if calls > 0 {
            remote.refused.retain(|refused| self.shared.engine.now() < refused.at + REFUSAL_MEMORY);
        }
        let is_new = serial > 0 && remote.agreed_serial != Some(serial);
        let step = self.shared.plan(self.pod, &mut remote, self.accepted, wall);
        remote.is_waiting = matches!(step, Step::Wait(_));
        let shortfall = remote.shortfall.clone();
        drop(remote);
        shortfall.iter().for_each(|refusal| self.report_once(refusal));
        let mut counters = self.shared.counters();
        counters.coalesced += calls.saturating_sub(1);
        counters.suppressed += u64::from(is_new && matches!(step, Step::Rest));
        step
    }

    async fn read(&self, by_list: bool) -> Outcome {
        let Self { shared, pod, .. } = *self;
        let known = pod.known.load_full();
        let (namespace, name) = match &known.view {
            Some(view) => (&view.namespace, &view.name),
            None => (&pod.id.namespace, &pod.id.name),
        };
        let asked = shared.tick();
        let node = known
            .spec
            .node_name
            .as_deref()
            .filter(|node| is_name(node))
            .or(shared.config.node.as_deref());
        let answer = match by_list {
            false => shared.api.get(namespace, name).await,
            true => shared.api.find(namespace, name, node).await,
        };
        let is_ours =
            |view: &View| if pod.is_static { view.is_mirror } else { view.uid == pod.id.uid };
        match self.count(
            Verb::Get,
            answer.and_then(|view| is_ours(&view).then_some(view).ok_or(Fault::Gone)),
        ) {
            Ok(view) => {
                pod.learn(view, Some(asked), shared.tick());
                match pod.view() {
                    // The status changed again during the read.
                    Some(view) if !view.exact && pod.remote().count_conflict() => {
                        Outcome::failed(Obstacle::Contended)
                    }
                    _ => again(),
                }
            }
            // A node may list only by node name, which a static pod's manifest need not give.
            Err(Fault::Hidden) if pod.is_static && node.is_none() => {
                self.on_fault(Fault::Gone, known.view.as_deref())
            }
            Err(Fault::Hidden) => {
                pod.remote().read_by_list = true;
                again()
            }
            Err(fault) => self.on_fault(fault, known.view.as_deref()),
        }
    }

    async fn write(&self, verb: Verb, view: &View, draft: &Draft) -> Outcome {
        let Self { shared, pod, .. } = *self;
        let Draft { stored, wanted, .. } = draft;
        let body = match verb {
            Verb::Apply => apply_body(
                view,
                &stored.typed,
                &wanted.typed,
                &wanted.unknown,
                shared.config.guard_writes,
            ),
            _ => patch_body(view, &stored.json(), wanted.json(), pod.remote().patch_guard()),
        };
        // Set before sending, so that it also stands if this future is dropped or panics.
        let was_unsure = std::mem::replace(&mut pod.remote().unsure, true);
        let asked = shared.tick();
        let fault = match self.count(verb, shared.api.write(verb, view, body).await) {
            Ok(answer) => return self.on_stored(verb, answer, asked, draft),
            Err(fault) => fault,
        };
        if !matches!(fault, Fault::Obstacle(Obstacle::Unavailable { .. }) | Fault::WebhookDown(_)) {
            pod.remote().unsure = was_unsure;
        }
        match fault {
            Fault::Conflict => self.on_conflict(view),
            Fault::CannotApply => {
                pod.remote().needs_patch = true;
                again()
            }
            Fault::UnknownFields(paths, refusal) => {
                if !lock(&shared.skew).learn(&paths, wanted.json(), shared.engine.now()) {
                    return self.on_refused(refusal, draft);
                }
                if !shared.warned.skew.swap(true, Relaxed) {
                    let fields: Vec<_> = paths.iter().map(|path| path.join(".")).collect();
                    tracing::warn!(
                        ?fields,
                        "the API server is too old for some status fields; leaving out those it lacks"
                    );
                }
                again()
            }
            Fault::Refused(refusal) => self.on_refused(refusal, draft),
            fault => {
                tracing::debug!(pod = %pod.id, uid = pod.id.uid, ?fault, "status not written");
                self.on_fault(fault, Some(view))
            }
        }
    }

    fn on_stored(&self, verb: Verb, answer: View, asked: u64, draft: &Draft) -> Outcome {
        let Self { shared, pod, accepted } = *self;
        tracing::debug!(pod = %pod.id, uid = pod.id.uid, version = answer.version, ?verb, "status written");
        let stored = shared.stored_forms(answer.typed_status().unwrap_or_default(), &draft.wanted);
        let (wanted, version) = (&draft.wanted, answer.version.clone());
        let differs = !stored.means_the_same_as(wanted);
        pod.learn(answer, Some(asked), shared.tick());

        let mut remote = pod.remote();
        let known = pod.known.load_full();
        let is_repair = remote.agreed_serial == Some(accepted.serial);
        (remote.unsure, remote.forced, remote.reported_denial) = (false, accepted.forced, false);
        remote.note_added_conditions(verb, draft);
        // Only the version's guard proves that the gates and the spec were those of the draft.
        let is_all_that_changed = verb == Verb::Apply && shared.config.guard_writes;
        if is_all_that_changed && known.view.as_ref().is_some_and(|view| view.version == version) {
            remote.learned_in_turn = Learned::Nothing;
        }
        if verb == Verb::Apply && differs && stored.meaning().exceeds(wanted.meaning()) {
            remote.agreed =
                Transition::all_of(&wanted.typed, draft.fallback.as_ref().unwrap_or(accepted));
            remote.needs_patch = true;
            return again();
        }
        remote.agree(draft, accepted);
        let diverged = differs.then(|| (wanted.digest(), stored.digest()));
        let newly_diverged =
            std::mem::replace(&mut remote.diverged, diverged).is_none() && diverged.is_some();
        let delete_is_due = shared.delete_is_due(pod, &known, &remote, accepted);
        drop(remote);

        shared.counters().repairs += u64::from(is_repair);
        if newly_diverged {
            shared.report(pod, EventKind::Diverged);
        }
        if delete_is_due || draft.shortfall.is_some() { again() } else { Outcome::stored() }
    }

    fn on_conflict(&self, sent_from: &View) -> Outcome {
        let mut remote = self.pod.remote();
        let backs_off = remote.count_conflict();
        let has_newer = self.pod.view().is_some_and(|view| view.version != sent_from.version);
        if remote.conflicts > CONFLICTS_BEFORE_PATCH {
            // The watch is evidently behind.
            remote.demand_read();
        } else if remote.conflicts < CONFLICTS_BEFORE_PATCH && !has_newer {
            remote.read_at = Some(self.shared.engine.now() + WATCH_PATIENCE);
        }
        if backs_off { Outcome::failed(Obstacle::Contended) } else { again() }
    }

    /// The next turn finds the refusal, and tries another basis or fails the tickets.
    fn on_refused(&self, refusal: Refusal, draft: &Draft) -> Outcome {
        let mut remote = self.pod.remote();
        if remote.refused.len() == REFUSALS_KEPT {
            remote.refused.remove(0);
        }
        let (digest, at) = (draft.wanted.digest(), self.shared.engine.now());
        remote.refused.retain(|refused| refused.digest != digest);
        remote.refused.push(Refused { digest, why: refusal.clone(), at });
        (remote.forced, remote.conflicts, remote.needs_patch) = (self.accepted.forced, 0, false);
        drop(remote);
        self.report_once(&refusal);
        again()
    }

    async fn delete(&self, view: &View) -> Outcome {
        let serial = self.accepted.serial;
        if let delete @ Delete::NotSent = &mut self.pod.remote().delete {
            *delete = Delete::Sent { serial, gone: false };
        }
        match self.count(Verb::Delete, self.shared.api.delete(view).await) {
            Ok(true) | Err(Fault::Gone) => self.deleted(serial),
            Ok(false) => {
                let before =
                    std::mem::replace(&mut self.pod.remote().delete, Delete::HeldByFinalizer);
                match before {
                    Delete::Sent { gone: true, .. } => self.deleted(serial),
                    _ => again(),
                }
            }
            Err(fault) => self.on_fault(fault, Some(view)),
        }
    }

    /// `serial` is that of the last status known to be stored.
    fn deleted(&self, serial: u64) -> Outcome {
        self.shared.retire(self.pod, EventKind::Deleted);
        let falls_short =
            self.accepted.ends_with_a_status() && self.pod.remote().shortfall.is_some();
        match serial == self.accepted.serial && !falls_short {
            true => Outcome::stored_and_gone(Error::Gone),
            false => Outcome::gone(Error::Gone),
        }
    }

    fn on_fault(&self, fault: Fault, about: Option<&View>) -> Outcome {
        if fault == Fault::Gone {
            if !self.pod.is_static {
                self.shared.retire(self.pod, EventKind::Gone);
                return Outcome::gone(Error::Gone);
            }
            match about {
                Some(mirror) => {
                    self.shared.show_gone(&mirror.uid, None);
                    self.pod.lose_mirror(Some(&mirror.uid), Some(Duration::ZERO));
                }
                None => self.pod.lose_mirror(None, None),
            }
            return again();
        }
        match fault.into_obstacle() {
            obstacle @ Obstacle::Throttled { retry_after } => {
                Outcome::throttled(retry_after, obstacle)
            }
            obstacle @ Obstacle::NotPermitted { .. } => {
                let reported = std::mem::replace(&mut self.pod.remote().reported_denial, true);
                if !reported {
                    self.shared.report(self.pod, EventKind::NotPermitted(obstacle.clone()));
                }
                Outcome::failed(obstacle)
            }
            obstacle => Outcome::failed(obstacle),
        }
    }

    fn report_once(&self, refusal: &Refusal) {
        let before = self.pod.remote().reported_refusal.replace(Box::new(refusal.clone()));
        if before.as_deref() != Some(refusal) {
            self.shared.report(self.pod, EventKind::Refused(refusal.clone()));
        }
    }

    fn count<T>(&self, verb: Verb, answer: Result<T, Fault>) -> Result<T, Fault> {
        self.shared.counters().requests.record(verb, answer.as_ref().err());
        answer
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut remote = self.pod.remote();
        remote.in_turn = false;
        let learned = std::mem::take(&mut remote.learned_in_turn);
        drop(remote);
        // After a panic the turn is tried again anyway.
        if learned != Learned::Nothing
            && !std::thread::panicking()
            && let Some(handle) = self.shared.handle_of(self.pod)
        {
            self.shared.review(&handle, learned);
        }
    }
}
