//! Plays one lifecycle as its agent would have told it.

use super::exceptions::{Exception, undone_end};
use super::recording::{
    Action, Lifecycle, containers, differences, is_forced, is_running, verdict,
};
use crate::support::*;
use podstatus::status::{Report, Sandbox};
use podstatus::{Error, PodHandle, Refusal, Ticket, Writer};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub(super) struct Way {
    /// Only the containers, the sandbox, the addresses and the probes' results are given.
    pub(super) reports: bool,
    /// The agent waits for no write but the last and those around a restart, so its statuses coalesce.
    pub(super) at_once: bool,
    /// The agent is restarted before this step.
    pub(super) restart_at: Option<usize>,
}

struct Player<'a> {
    world: &'a World,
    lifecycle: &'a Lifecycle,
    way: Way,
    writer: Writer,
    pod: PodHandle,
    needed: BTreeSet<Exception>,
}

/// The exceptions that it needed, or what none of them excuses.
pub(super) async fn play(
    world: &World,
    lifecycle: &Lifecycle,
    way: Way,
) -> Result<BTreeSet<Exception>, String> {
    let spec = merged(lifecycle.spec.clone(), json!({"nodeName": world.node}));
    // The server would remove a pod at once that is deleted after its end.
    let metadata = json!({"finalizers": ["example.com/kept"]});
    world.create(&lifecycle.name, json!({"metadata": metadata, "spec": spec})).await;
    let (writer, pod) = start_agent(world, lifecycle).await;
    let mut player = Player { world, lifecycle, way, writer, pod, needed: BTreeSet::new() };
    for at in 0..=lifecycle.last_write() {
        player.step(at).await.map_err(|what| format!("{}, step {at}: {what}", lifecycle.name))?;
    }
    player.end().await.map_err(|what| format!("{}, at the end: {what}", lifecycle.name))?;
    Ok(player.needed)
}

async fn start_agent(world: &World, lifecycle: &Lifecycle) -> (Writer, PodHandle) {
    let writer =
        world.start(world.config().shards(1).acknowledge_after(PATIENCE).delete_finished(false));
    let pod = writer.track(&world.pods.get(&lifecycle.name).await.unwrap()).unwrap();
    (writer, pod)
}

impl Player<'_> {
    async fn step(&mut self, at: usize) -> Result<(), String> {
        let Self { world, lifecycle, way, .. } = *self;
        if way.restart_at == Some(at) {
            (self.writer, self.pod) = start_agent(world, lifecycle).await;
        }
        let status = &lifecycle.steps[at].status;
        match lifecycle.steps[at].action {
            Action::OtherDeletes => world.delete(&lifecycle.name, 3).await,
            Action::OtherEnds => {
                let end = json!({"phase": status["phase"], "reason": status["reason"]});
                world.patch_status(&lifecycle.name, end).await;
            }
            Action::KubeletWrites => {
                let told = if way.reports {
                    self.report(at)
                } else {
                    self.pod.publish(typed(status.clone()))
                };
                if !self.waits_at(at) {
                    return self.judge_answer(at, told.map(drop));
                }
                self.judge_answer(at, async { told?.await }.await)?;
                return self.compare(at).await;
            }
        }
        match world.stand_in {
            _ if way.at_once => {}
            // The paused clock moves only once every task is idle.
            Some(_) => tokio::time::sleep(Duration::from_millis(1)).await,
            None => world.settle(&self.writer).await,
        }
        Ok(())
    }

    fn waits_at(&self, at: usize) -> bool {
        let is_near_restart = self.way.restart_at.is_some_and(|restart| restart.abs_diff(at) <= 1);
        !self.way.at_once || is_near_restart || at == self.lifecycle.last_write()
    }

    fn judge_answer(&mut self, at: usize, answer: Result<(), Error>) -> Result<(), String> {
        let is_undone = undone_end(self.lifecycle, at).is_some();
        match answer {
            Ok(()) => {}
            Err(Error::Refused(Refusal::PhaseIsFinal { .. })) if is_undone && !self.way.reports => {
                self.needed.insert(Exception::TerminalPhaseUndone);
            }
            Err(error) => return Err(error.to_string()),
        }
        Ok(())
    }

    async fn compare(&mut self, at: usize) -> Result<(), String> {
        let ours = self.world.status(&self.lifecycle.name).await;
        let theirs = &self.lifecycle.steps[at].status;
        let allowed =
            if self.way.reports { Exception::WHEN_REPORTED } else { Exception::WHEN_PUBLISHED };
        for place in differences(&ours, theirs, self.world.minor) {
            let excuse =
                allowed.iter().find(|it| it.excuses(self.lifecycle, self.way.reports, at, &place));
            self.needed.insert(*excuse.ok_or_else(|| format!("{place} differs"))?);
        }
        Ok(())
    }

    /// Whatever was excused on the way, the pod ends with the kubelet's exits, and in its phase
    /// unless that undid an earlier one.
    async fn end(&mut self) -> Result<(), String> {
        let at = self.lifecycle.last_write();
        let theirs = &self.lifecycle.steps[at].status;
        self.pod.finish().await.map_err(|error| error.to_string())?;
        let ours = self.world.status(&self.lifecycle.name).await;
        let end = undone_end(self.lifecycle, at).unwrap_or(theirs);
        let summary = |end: &Value, status: &Value| {
            let code = |found: &Value| found["state"]["terminated"]["exitCode"].as_i64();
            let exits =
                containers(theirs).zip(containers(status)).map(|(a, b)| code(a).and(code(b)));
            json!([end["phase"], end["reason"], is_ready(status), Vec::from_iter(exits)])
        };
        match (summary(&ours, &ours), summary(end, theirs)) {
            (ours, theirs) if ours == theirs => Ok(()),
            (ours, theirs) => Err(format!("{ours} is not {theirs}")),
        }
    }

    fn report(&self, at: usize) -> Result<Ticket, Error> {
        let Self { lifecycle, pod, .. } = self;
        let status = &lifecycle.steps[at].status;
        let end = &lifecycle.steps[lifecycle.last_write()].status;
        if end["reason"] == "DeadlineExceeded" && verdict(status).is_some() {
            pod.fail("DeadlineExceeded", end["message"].as_str().unwrap())?;
        }
        let bare =
            |found: &Value| typed(merged(found.clone(), json!({"ready": false, "started": null})));
        let addresses = |list: &str| {
            let all = status[list].as_array().into_iter().flatten();
            all.map(|address| address["ip"].as_str().unwrap()).collect::<Vec<_>>()
        };
        let seen = Report::new(containers(status).map(bare))
            .sandbox(self.sandbox(at))
            .pod_ips(addresses("podIPs"))
            .host_ips(addresses("hostIPs"));
        let mut ticket = pod.report(seen)?;

        // Each result is told once, so it must survive the later reports and a restart.
        let before = at.checked_sub(1).map_or(&Value::Null, |at| &lifecycle.steps[at].status);
        for found in containers(status).filter(|found| is_running(found)) {
            let id = found["containerID"].as_str().unwrap();
            let earlier = containers(before).find(|old| old["containerID"] == id);
            let result = |probe: &str, field: &str| {
                let passed = found[field] == true;
                let is_news = passed != earlier.is_some_and(|old| old[field] == true);
                (is_news && lifecycle.container_spec(&found["name"])[probe].is_object())
                    .then_some(passed)
            };
            if let Some(passed) = result("startupProbe", "started") {
                ticket = pod.set_container_started(id, passed);
            }
            if let Some(passed) = result("readinessProbe", "ready") {
                ticket = pod.set_container_ready(id, passed);
            }
        }
        Ok(if is_forced(status) { pod.finish() } else { ticket })
    }

    /// Each sandbox has an address of its own.
    fn sandbox(&self, at: usize) -> Sandbox {
        let (earlier, [now, ..]) = self.lifecycle.steps.split_at(at) else { unreachable!() };
        let is_new = earlier.last().is_some_and(|old| old.status["podIP"] != now.status["podIP"]);
        if condition_of(&now.status, "PodReadyToStartContainers")["status"] != "True" {
            Sandbox::NotReady
        } else if is_new {
            Sandbox::New
        } else {
            Sandbox::Ready
        }
    }
}
