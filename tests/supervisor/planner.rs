//! The planner alone, for what the stand-in cannot do to a pod and for exact orders of events.

use crate::world::{Value, app, container, json, manifest, merged};
use k8s_openapi::api::core::v1::Pod;
use podstatus::supervisor::*;
use std::time::{Duration, Instant, SystemTime};

struct Rig {
    planner: Planner,
    pod: Pod,
    now: Now,
}

impl Rig {
    fn new(spec: Value, status: Value, found: &[Found]) -> Self {
        let mut pod = manifest("pod", spec);
        pod.metadata.uid = Some("uid".into());
        pod.status = serde_json::from_value(status).unwrap();
        let now = Now { instant: Instant::now(), wall: SystemTime::now() };
        let mut settings = Settings::default();
        settings.keeps_records = true;
        Self { planner: Planner::new(pod.clone(), found, settings, now), pod, now }
    }

    /// Answers the steps about the whole pod, and returns those that start, stop or end something.
    fn plan(&mut self) -> Vec<String> {
        let mut notable = Vec::new();
        while let steps = self.planner.plan(self.now).steps
            && !steps.is_empty()
        {
            for step in steps {
                let answer = match step {
                    Step::Admit => Input::Admission(Ok(())),
                    Step::StartSandbox => Input::SandboxStarted(PodSandbox::default()),
                    Step::StopSandbox => Input::SandboxStopped,
                    other => {
                        notable.extend(describe(other));
                        continue;
                    }
                };
                self.planner.handle(answer, self.now);
            }
        }
        notable
    }

    fn after(&mut self, input: Input) -> Vec<String> {
        self.planner.handle(input, self.now);
        self.plan()
    }

    fn set_image(&mut self, image: &str) -> Vec<String> {
        self.pod.spec.as_mut().unwrap().containers[0].image = Some(image.into());
        self.after(Input::Changed(Box::new(self.pod.clone())))
    }
}

fn describe(step: Step) -> Option<String> {
    match step {
        Step::Start(run, container) => Some(format!("start {run} {}", container.image.as_ref()?)),
        Step::Signal(run, signal) => Some(format!("{signal:?} {run}")),
        Step::Evict(_) => Some("evict".into()),
        Step::Finish => Some("finish".into()),
        _ => None,
    }
}

fn run(restart_count: i32) -> RunId {
    RunId { pod_uid: "uid".into(), container: "app".into(), restart_count }
}

fn started(restart_count: i32) -> Input {
    Input::Started(run(restart_count), Ok(Started::default()))
}

fn exited(restart_count: i32, code: i32) -> Input {
    Input::Exited(run(restart_count), Exit::code(code))
}

#[test]
fn another_image_restarts_a_container_whatever_its_policy() {
    for policy in ["Always", "OnFailure", "Never"] {
        let mut rig = Rig::new(app(policy, "-"), Value::Null, &[]);
        assert_eq!(rig.plan(), ["start uid/app/0 image"]);
        // The change comes while the old image is still being started.
        assert_eq!(rig.set_image("new"), [""; 0]);
        assert_eq!(rig.after(started(0)), ["Terminate uid/app/0"]);
        assert_eq!(rig.after(exited(0, 0)), ["start uid/app/1 new"], "{policy}");
        assert_eq!(rig.after(started(1)), [""; 0]);
    }
}

#[test]
fn another_image_ends_the_back_off() {
    let mut rig = Rig::new(app("Always", "-"), Value::Null, &[]);
    rig.plan();
    for count in 0..2 {
        rig.after(started(count));
        rig.after(exited(count, 1));
    }
    assert_eq!(rig.planner.plan(rig.now).next, Some(rig.now.instant + Duration::from_secs(10)));
    assert_eq!(rig.set_image("mended"), ["start uid/app/2 mended"]);
}

#[test]
fn even_with_no_back_off_a_container_restarts_only_once_a_second() {
    let mut rig = Rig::new(app("Always", "-"), Value::Null, &[]);
    let mut settings = Settings::default();
    settings.max_restart_delay = Duration::ZERO;
    rig.planner = Planner::new(rig.pod.clone(), &[], settings, rig.now);
    rig.plan();
    for count in 0..2 {
        rig.after(Input::Started(run(count), Err(StartError::Failed(String::new()))));
    }
    assert_eq!(rig.planner.plan(rig.now).next, Some(rig.now.instant + Duration::from_secs(1)));
}

#[test]
fn a_pod_is_not_ended_while_a_start_is_under_way() {
    let mut rig = Rig::new(app("Always", "-"), Value::Null, &[]);
    rig.plan();
    let (reason, message, max_grace) = ("Evicted".into(), String::new(), Duration::MAX);
    assert_eq!(rig.after(Input::Evict(Eviction { reason, message, max_grace })), [""; 0]);
    assert_eq!(rig.after(started(0)), ["evict", "Terminate uid/app/0"]);
    assert_eq!(rig.after(exited(0, 143)), ["finish"]);
}

#[test]
fn an_answer_about_an_earlier_run_is_ignored() {
    let mut rig = Rig::new(app("Always", "-"), Value::Null, &[]);
    rig.plan();
    rig.after(started(0));
    rig.after(exited(0, 1));
    rig.after(started(1));
    let failed_hook = Input::HookEnded(run(0), HookKind::PostStart, Err("late".into()));
    for late in [started(0), exited(0, 1), Input::StartAbandoned(run(0)), failed_hook] {
        rig.planner.handle(late, rig.now);
        assert_eq!(rig.planner.plan(rig.now), Plan::default());
    }
}

#[test]
fn an_init_container_that_nobody_remembers_has_completed_if_a_later_one_runs() {
    let spec = merged(app("Never", "-"), json!({"initContainers": [container("init", "-")]}));
    let still_running =
        json!({"initContainerStatuses": [{"name": "init", "state": {"running": {}}}]});
    for status in [Value::Null, still_running] {
        let started_at = SystemTime::now();
        let found = Found { run: run(0), started: Started::default(), started_at, exit: None };
        let mut rig = Rig::new(spec.clone(), status, &[found]);
        assert_eq!(rig.plan(), [""; 0]);
    }
}
