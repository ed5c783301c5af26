//! A machine whose containers follow a script, and outlive the agent unless a test says otherwise.
//!
//! The scripts are those of the kubelet's fake runtime in `benches/kubelet_rig`:
//!
//! | In the container's spec | Meaning |
//! |---|---|
//! | `FAKE_RUNS=2:1,3:0` | Seconds and exit code of each run. The last repeats, and `-` runs for ever. |
//! | `FAKE_STOP=2:143` | The seconds that it takes to exit when asked, and its exit code then |
//! | `["probe", NAME, FROM, UNTIL]` | Passes while the container's age in seconds is in that range |
//! | `["hook", NAME, SECONDS, CODE]` | Takes that long, and fails unless the code is 0 |

use k8s_openapi::api::core::v1::{Container, ExecAction, LifecycleHandler, Pod, Probe};
use podstatus::supervisor::*;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

#[derive(Clone)]
pub(crate) struct Machine {
    state: Arc<Mutex<State>>,
    changed: watch::Sender<()>,
    /// Notified when the agent has reached the step at which it is to crash.
    pub(crate) crash: Arc<Notify>,
    pub(crate) began: Instant,
    began_at: SystemTime,
}

#[derive(Default)]
pub(crate) struct State {
    /// Every process that was ever started, in order.
    pub(crate) lives: Vec<Life>,
    /// When each call came, for which pod, and what it was, such as `start app`.
    pub(crate) calls: Vec<(Duration, String, String)>,
    /// What goes wrong with a kind of call, for the pod of this name.
    pub(crate) troubles: BTreeMap<(&'static str, &'static str), Trouble>,
    /// When each pod's sandbox was made, by UID.
    pub(crate) sandboxes: BTreeMap<String, SystemTime>,
    /// Whether the runtime says when it made a sandbox.
    pub(crate) dates_sandboxes: bool,
    pub(crate) keeps_records: bool,
    /// Each call takes this long before its effect, and again after it.
    pub(crate) latency: Duration,
    /// How many more such pauses the agent gets through.
    pub(crate) steps_until_crash: Option<u32>,
    /// Each probe holds a clone of this until it has answered or is dropped.
    pub(crate) probe_token: Arc<()>,
    names: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Life {
    pub(crate) run: RunId,
    pub(crate) started: Instant,
    /// When it ends or has ended, and with which code.
    pub(crate) end: Option<(Instant, i32)>,
    /// When the sandbox that it runs in was made.
    pub(crate) sandbox: Option<SystemTime>,
    pub(crate) was_signalled: bool,
    /// Whether the runtime still knows of it.
    pub(crate) is_on_record: bool,
    on_terminate: Option<(Duration, i32)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Trouble {
    Fails,
    Hangs,
    Panics,
    /// For `start` alone: the container is started, and then the call panics.
    PanicsAfterwards,
    /// For `start` alone.
    CannotPull,
}

impl Life {
    pub(crate) fn exit(&self) -> Option<(Instant, i32)> {
        self.end.filter(|(at, _)| *at <= Instant::now())
    }

    fn end_by(&mut self, at: Instant, code: i32) {
        if self.end.is_none_or(|(planned, _)| at < planned) {
            self.end = Some((at, code));
        }
    }
}

/// `SECONDS:CODE`, or `-` for never.
fn parse(script: &str) -> Option<(Duration, i32)> {
    let (seconds, code) = script.split_once(':')?;
    Some((Duration::from_secs_f64(seconds.parse().unwrap()), code.parse().unwrap()))
}

fn variable<'a>(container: &'a Container, name: &str) -> &'a str {
    let found = container.env.iter().flatten().find(|variable| variable.name == name);
    found.and_then(|variable| variable.value.as_deref()).unwrap()
}

fn words(exec: Option<&ExecAction>) -> (&str, u64, u64) {
    let words = exec.unwrap().command.as_ref().unwrap();
    (&words[1], words[2].parse().unwrap(), words[3].parse().unwrap())
}

impl Machine {
    pub(crate) fn new(now: SystemTime) -> Self {
        Self {
            state: Arc::default(),
            changed: watch::Sender::new(()),
            crash: Arc::default(),
            began: Instant::now(),
            began_at: now,
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The names of the pod's containers that are running.
    pub(crate) fn running(&self, pod_uid: &str) -> Vec<String> {
        let state = self.state();
        let lives =
            state.lives.iter().filter(|it| it.run.pod_uid == pod_uid && it.exit().is_none());
        lives.map(|life| life.run.container.clone()).collect()
    }

    /// Ends every container and every sandbox.
    pub(crate) fn power_off(&self) {
        let mut state = self.state();
        for life in &mut state.lives {
            life.end_by(Instant::now(), 255);
        }
        state.sandboxes.clear();
        self.changed.send_replace(());
    }

    /// As `power_off`, and the runtime forgets all that it has run.
    pub(crate) fn wipe(&self) {
        self.power_off();
        for life in &mut self.state().lives {
            life.is_on_record = false;
        }
    }

    fn wall(&self, at: Instant) -> SystemTime {
        self.began_at + (at - self.began)
    }

    fn life(&self, run: &RunId) -> Option<Life> {
        self.state().lives.iter().rfind(|life| life.is_on_record && life.run == *run).cloned()
    }

    fn exit_of(&self, life: &Life) -> Option<Exit> {
        life.exit().map(|(at, code)| Exit { finished_at: Some(self.wall(at)), ..Exit::code(code) })
    }

    fn note(&self, pod_uid: &str, what: &str, container: &str) {
        let mut state = self.state();
        let pod = state.names.get(pod_uid).cloned().unwrap_or_default();
        state.calls.push((self.began.elapsed(), pod, format!("{what} {container}")));
    }

    async fn pause(&self) {
        let (latency, crashes) = {
            let mut state = self.state();
            state.steps_until_crash = state.steps_until_crash.map(|steps| steps.saturating_sub(1));
            (state.latency, state.steps_until_crash == Some(0))
        };
        if crashes {
            self.crash.notify_one();
            std::future::pending::<()>().await;
        }
        if !latency.is_zero() {
            sleep(latency).await;
        }
    }

    fn trouble(&self, call: &str, pod_uid: &str) -> Option<Trouble> {
        let state = self.state();
        let pod = state.names.get(pod_uid).map_or("", String::as_str);
        state.troubles.iter().find(|(key, _)| **key == (call, pod)).map(|(_, trouble)| *trouble)
    }

    /// The beginning of every call.
    async fn enter(&self, call: &str, pod_uid: &str) -> Result<(), String> {
        self.pause().await;
        match self.trouble(call, pod_uid) {
            Some(Trouble::Fails) => Err(format!("{call} is broken")),
            Some(Trouble::Hangs) => std::future::pending().await,
            Some(Trouble::Panics) => panic!("{call} is broken"),
            _ => Ok(()),
        }
    }
}

impl Runtime for Machine {
    async fn admit(&self, pod: &Pod) -> Result<(), Rejection> {
        let (uid, name) = (pod.metadata.uid.clone().unwrap(), pod.metadata.name.clone().unwrap());
        self.state().names.insert(uid.clone(), name);
        self.enter("admit", &uid).await.map_err(|why| Rejection::new("OutOfluck", why))
    }

    async fn start_sandbox(&self, pod: &Pod) -> Result<PodSandbox, RuntimeError> {
        let uid = pod.metadata.uid.clone().unwrap();
        self.enter("start_sandbox", &uid).await?;
        let mut state = self.state();
        let created_at = *state.sandboxes.entry(uid).or_insert(self.wall(Instant::now()));
        Ok(PodSandbox {
            pod_ips: vec!["10.244.0.7".parse()?],
            host_ips: vec!["192.0.2.10".parse()?],
            created_at: state.dates_sandboxes.then_some(created_at),
        })
    }

    async fn start(&self, run: &RunId, _: &Pod, spec: &Container) -> Result<Started, StartError> {
        self.note(&run.pod_uid, "start", &run.container);
        self.enter("start", &run.pod_uid).await.map_err(StartError::Failed)?;
        let trouble = self.trouble("start", &run.pod_uid);
        if matches!(trouble, Some(Trouble::CannotPull)) {
            return Err(StartError::waiting("ErrImagePull", "no such image"));
        }
        {
            let (mut state, started) = (self.state(), Instant::now());
            let is_earlier = |life: &&Life| {
                life.run.pod_uid == run.pod_uid && life.run.container == run.container
            };
            let earlier = state.lives.iter().filter(is_earlier).count();
            let script = variable(spec, "FAKE_RUNS").split(',').take(earlier + 1).last().unwrap();
            let sandbox = state.sandboxes.get(&run.pod_uid).copied();
            state.lives.push(Life {
                run: run.clone(),
                started,
                end: parse(script).map(|(lasts, code)| (started + lasts, code)),
                sandbox,
                was_signalled: false,
                is_on_record: true,
                on_terminate: parse(variable(spec, "FAKE_STOP")),
            });
        }
        assert!(!matches!(trouble, Some(Trouble::PanicsAfterwards)), "start is broken");
        self.pause().await;
        Ok(Started::default())
    }

    async fn signal(&self, run: &RunId, signal: Signal) -> Result<(), RuntimeError> {
        self.note(&run.pod_uid, &format!("{signal:?}").to_lowercase(), &run.container);
        self.enter("signal", &run.pod_uid).await?;
        if let Some(life) = self.state().lives.iter_mut().rfind(|life| life.run == *run) {
            life.was_signalled = true;
            let at_once = Some((Duration::ZERO, 137));
            let end = if signal == Signal::Kill { at_once } else { life.on_terminate };
            if let Some((takes, code)) = end {
                life.end_by(Instant::now() + takes, code);
            }
        }
        self.changed.send_replace(());
        self.pause().await;
        Ok(())
    }

    async fn wait(&self, run: &RunId) -> Result<Exit, RuntimeError> {
        self.enter("wait", &run.pod_uid).await?;
        let mut changed = self.changed.subscribe();
        loop {
            let Some(life) = self.life(run) else { return Ok(Exit::unknown()) };
            if let Some(exit) = self.exit_of(&life) {
                self.pause().await;
                return Ok(exit);
            }
            let planned = life.end.map(|(at, _)| at);
            tokio::select! {
                biased;
                _ = changed.changed() => {}
                () = sleep_until(planned.unwrap_or(life.started)), if planned.is_some() => {}
            }
        }
    }

    async fn probe(
        &self,
        run: &RunId,
        _: &Container,
        probe: &Probe,
    ) -> Result<ProbeResult, RuntimeError> {
        let (name, from, until) = words(probe.exec.as_ref());
        self.note(&run.pod_uid, name, &run.container);
        let _token = self.state().probe_token.clone();
        self.enter("probe", &run.pod_uid).await?;
        let age = self.life(run).ok_or("no such container")?.started.elapsed().as_secs();
        let passes = (from..until).contains(&age);
        Ok(if passes { ProbeResult::Success } else { ProbeResult::Failure("not now".into()) })
    }

    async fn hook(
        &self,
        run: &RunId,
        _: &Container,
        hook: &LifecycleHandler,
    ) -> Result<(), RuntimeError> {
        let (name, seconds, code) = words(hook.exec.as_ref());
        self.note(&run.pod_uid, name, &run.container);
        self.enter("hook", &run.pod_uid).await?;
        sleep(Duration::from_secs(seconds)).await;
        if code == 0 { Ok(()) } else { Err(format!("exit code {code}").into()) }
    }

    async fn recover(&self) -> Result<Inventory, RuntimeError> {
        self.enter("recover", "").await?;
        let (state, mut inventory) = (self.state(), Inventory::new());
        for uid in state.sandboxes.keys() {
            inventory.insert(uid.clone(), Vec::new());
        }
        for life in state.lives.iter().filter(|life| life.is_on_record) {
            inventory.entry(life.run.pod_uid.clone()).or_default().push(Found {
                run: life.run.clone(),
                started: Started::default(),
                started_at: self.wall(life.started),
                exit: self.exit_of(life),
            });
        }
        Ok(inventory)
    }

    async fn stop_sandbox(&self, pod_uid: &str) -> Result<(), RuntimeError> {
        self.enter("stop_sandbox", pod_uid).await?;
        self.state().sandboxes.remove(pod_uid);
        Ok(())
    }

    async fn remove(&self, pod_uid: &str) -> Result<(), RuntimeError> {
        self.enter("remove", pod_uid).await?;
        for life in self.state().lives.iter_mut().filter(|life| life.run.pod_uid == pod_uid) {
            life.is_on_record = false;
        }
        Ok(())
    }

    fn keeps_records(&self) -> bool {
        self.state().keeps_records
    }
}
