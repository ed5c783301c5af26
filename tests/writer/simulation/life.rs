//! One pod as its runtime knows it, the agent's calls about it, and what the server must end with.

use crate::support::*;
use fastrand::Rng;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use podstatus::{Error, PodHandle, Ticket, Writer};
use serde_json::{Value, json};

/// The first has a readiness probe.
pub(super) const CONTAINERS: [&str; 2] = ["a", "b"];
const REFUSED_UID: i64 = 3_000_000_001;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Waiting,
    Running,
    Exited(i64),
}

#[derive(Debug, Default)]
struct Container {
    state: State,
    runs: i32,
    uid: i64,
    exits: Vec<i64>,
}

#[derive(Debug)]
pub(super) struct Life {
    pub(super) pod: Pod,
    pub(super) handle: PodHandle,
    policy: &'static str,
    containers: [Container; 2],
    has_reported: bool,
    probe_passes: bool,
    /// What the last update set `resize` to. No report touches that field.
    updated: Option<Option<&'static str>>,
    /// Whether an update has changed `resize` since the last restart.
    has_changed_resize: bool,
    is_evicted: bool,
    is_deleted: bool,
    is_finished: bool,
    /// The pod was finished, and a later agent no longer finds its containers.
    is_forgotten: bool,
}

impl Life {
    pub(super) async fn begin(world: &World, writer: &Writer, name: &str, rng: &mut Rng) -> Self {
        let policy = ["Always", "OnFailure", "Never"][rng.usize(..3)];
        let probed = merged(spec_of("a"), json!({"readinessProbe": {"tcpSocket": {"port": 80}}}));
        let spec = json!({"restartPolicy": policy, "containers": [probed, spec_of("b")]});
        let pod = world.create(name, json!({"spec": spec})).await;
        Self {
            handle: writer.track(&pod).unwrap(),
            pod,
            policy,
            containers: Default::default(),
            has_reported: false,
            probe_passes: false,
            updated: None,
            has_changed_resize: false,
            is_evicted: false,
            is_deleted: false,
            is_finished: false,
            is_forgotten: false,
        }
    }

    pub(super) fn step(&mut self, rng: &mut Rng) {
        let is_stopping = self.is_evicted || self.is_deleted || self.has_ended_by_itself();
        match rng.u8(..20) {
            0..4 => {
                self.updated = Some([None, Some("Proposed"), Some("Deferred")][rng.usize(..3)]);
                self.update();
            }
            _ if self.is_finished => {}
            4 if !is_stopping => {
                self.is_evicted = true;
                self.evict();
            }
            5..9 if is_stopping => {
                self.is_finished = true;
                self.handle.finish();
            }
            9..12 => {
                self.probe_passes = rng.bool() && self.containers[0].state == State::Running;
                self.probe();
            }
            _ => self.run_a_container(is_stopping, rng),
        }
    }

    fn run_a_container(&mut self, is_stopping: bool, rng: &mut Rng) {
        let at = rng.usize(..2);
        let may_start = !is_stopping && !self.is_over(&self.containers[at]);
        let container = &mut self.containers[at];
        container.state = match container.state {
            State::Running => {
                container.exits.push([0, 2, 3][rng.usize(..3)]);
                State::Exited(*container.exits.last().unwrap())
            }
            _ if !may_start => return,
            State::Exited(_) if rng.bool() => State::Waiting,
            _ => {
                container.runs += 1;
                container.uid = [7, 8, REFUSED_UID][rng.usize(..3)];
                State::Running
            }
        };
        self.probe_passes &= at != 0;
        self.has_reported = true;
        self.report();
    }

    fn is_over(&self, container: &Container) -> bool {
        match (container.state, self.policy) {
            (State::Exited(code), "OnFailure") => code == 0,
            (State::Exited(_), "Never") => true,
            _ => false,
        }
    }

    fn has_ended_by_itself(&self) -> bool {
        self.containers.iter().all(|container| self.is_over(container))
    }

    fn stored(&self, world: &World) -> Value {
        let stored = world.stand_in.as_ref().unwrap().pod("default", name(&self.pod));
        untyped(&stored.and_then(|pod| pod.status))
    }

    pub(super) async fn be_deleted(&mut self, world: &World) {
        // The writer may have deleted it.
        _ = world.pods.delete(name(&self.pod), &Default::default()).await;
        self.is_deleted = true;
    }

    pub(super) async fn meet_another_client(&self, world: &World, rng: &mut Rng) {
        let theirs = if rng.bool() {
            json!({"resize": "Theirs"})
        } else {
            json!({"conditions": [condition("Ready", rng.bool())]})
        };
        if !self.is_deleted {
            world.patch_status(name(&self.pod), theirs).await;
        }
    }

    pub(super) fn tell_a_new_writer(&mut self, writer: &Writer, rng: &mut Rng) {
        self.handle = writer.track(&self.pod).unwrap();
        self.has_changed_resize = false;
        self.is_forgotten |= self.is_finished && rng.bool();
        let updates_first = rng.bool();
        if updates_first {
            self.update();
        }
        if self.is_evicted {
            self.evict();
        }
        if self.has_reported && !self.is_forgotten {
            self.report();
            self.probe();
        }
        if self.is_finished {
            self.handle.finish();
        }
        if !updates_first {
            self.update();
        }
    }

    fn report(&self) {
        let seen = |(name, container): (&str, &Container)| -> ContainerStatus {
            let state = match container.state {
                State::Waiting => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
                State::Running => up(),
                State::Exited(code) => exit(code as i32),
            };
            let has_run = container.runs > 0;
            typed(json!({
                "name": name, "image": "image", "imageID": "id", "ready": false, "state": state,
                "containerID": has_run.then(|| format!("test://{name}-{}", container.runs)),
                "restartCount": (container.runs - 1).max(0),
                "user": has_run.then(|| json!({"linux": {"uid": container.uid, "gid": 0}})),
            }))
        };
        let seen: Vec<_> = CONTAINERS.into_iter().zip(&self.containers).map(seen).collect();
        self.must_accept(self.handle.report(seen));
    }

    fn probe(&self) {
        let id = format!("test://a-{}", self.containers[0].runs);
        self.handle.set_container_ready(&id, self.probe_passes);
    }

    fn update(&mut self) {
        if let Some(value) = self.updated {
            let mut has_changed = false;
            let answer = self.handle.update(|status: &mut PodStatus| {
                has_changed = status.resize.as_deref() != value;
                status.resize = value.map(Into::into);
            });
            self.must_accept(answer);
            // An update takes only what it changes, and this writer may not have read the pod yet.
            self.has_changed_resize |= has_changed;
        }
    }

    fn evict(&self) {
        self.must_accept(self.handle.evict("Evicted", "the node is short of memory"));
    }

    fn must_accept(&self, answer: Result<Ticket, Error>) {
        assert!(matches!(answer, Ok(_) | Err(Error::Gone)), "{answer:?}: {self:?}");
    }

    /// For a pod that a shutdown did not name.
    pub(super) fn check_that_no_ending_is_lost(&self, world: &World) {
        let stored = self.stored(world);
        let is_lost = self.is_evicted && !stored.is_null() && stored["phase"] != "Failed";
        assert!(!is_lost, "{stored}: {self:?}");
    }

    pub(super) fn check_the_last_status(&self, world: &World) {
        let stored = self.stored(world);
        if stored.is_null() {
            return assert!(self.is_deleted && !self.handle.is_tracked(), "{self:?}");
        }
        let check = |holds: bool, what: &str| assert!(holds, "{what} in {stored}: {self:?}");
        check(!(self.is_deleted && self.is_finished), "not deleted");
        let updated = self.updated.filter(|_| self.has_changed_resize);
        check(updated.is_none_or(|value| stored["resize"].as_str() == value), "lost update");

        let runs = |container: &Container| container.state == State::Running;
        let has_stopped = self.is_finished || !self.containers.iter().any(runs);
        if self.is_evicted && has_stopped {
            check(stored["phase"] == "Failed" && stored["reason"] == "Evicted", "no eviction");
        } else if self.is_finished || self.has_ended_by_itself() {
            let succeeded = self.containers.iter().all(|it| it.state == State::Exited(0));
            let phase = if succeeded { "Succeeded" } else { "Failed" };
            let has_ended = stored["phase"] == "Succeeded" || stored["phase"] == "Failed";
            check(has_ended, "no ending");
            check(
                stored["phase"] == phase || !self.has_ended_by_itself() || self.is_forgotten,
                "wrong ending",
            );
        }
        if !self.has_reported || self.is_forgotten {
            return;
        }

        let may_serve = !self.is_evicted && !self.is_finished && self.containers.iter().all(runs);
        check(is_ready(&stored) == (may_serve && self.probe_passes), "wrong readiness");
        for (at, container) in self.containers.iter().enumerate() {
            let shown = &stored["containerStatuses"][at];
            let is_as_reported = match container.state {
                State::Exited(code) => shown["state"]["terminated"]["exitCode"] == code,
                _ if self.is_finished => shown["state"]["running"].is_null(),
                State::Running => shown["state"]["running"].is_object(),
                // An ending that was stored in place of a denied one may have the last exit.
                State::Waiting
                    if stored["phase"] == "Failed" && shown["state"]["waiting"].is_null() =>
                {
                    let code = shown["state"]["terminated"]["exitCode"].as_i64();
                    code.is_some() && code.as_ref() == container.exits.last()
                }
                State::Waiting => shown["state"]["waiting"].is_object(),
            };
            check(is_as_reported, "wrong state");
            check(shown["restartCount"] == (container.runs - 1).max(0), "wrong run");
            let field = format!("containerStatuses[{}].user", CONTAINERS[at]);
            let was_told =
                || world.events_of(&self.pod).iter().any(|it| it.to_string().contains(&field));
            let has_user = container.runs == 0 || shown["user"]["linux"]["uid"] == container.uid;
            check(
                has_user || (container.uid == REFUSED_UID && was_told()),
                "a field lost in silence",
            );
        }
    }

    /// Each exit that was ever stored was reported, or is marked as unknown and follows a run.
    pub(super) fn check_exits(&self, name: &str, stored: Vec<Value>) {
        let container = &self.containers[usize::from(name == CONTAINERS[1])];
        for exit in stored {
            let is_known = if exit["reason"] == "ContainerStatusUnknown" {
                container.runs > 0
            } else {
                container.exits.contains(&exit["exitCode"].as_i64().unwrap())
            };
            assert!(is_known, "{name} has the exit {exit}: {self:?}");
        }
    }
}
