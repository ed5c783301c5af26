//! Random pods, with an agent that crashes at any step, beside a server that is slow or out of reach.
//!
//! The checks go by what the machine really ran, and by every version of each pod that the server
//! stored. Set `PODSTATUS_SEEDS` to a range such as `0..5000` for a longer run.

use crate::machine::Life;
use crate::world::*;
use fastrand::Rng;
use futures_util::{StreamExt, TryStreamExt};
use kube::api::{DeleteParams, Patch, WatchEvent};
use podstatus::supervisor::Eviction;
use podstatus::testing::Fault;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const RESTART: i32 = 42;
const RESTART_ALL: i32 = 88;

/// What becomes of the containers when the agent crashes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Host {
    KeepsContainers,
    LosesContainers,
    LosesRecordsToo,
}

struct Simulation {
    world: World,
    host: Host,
    /// The name and the spec of each pod, by UID.
    pods: RefCell<BTreeMap<String, (String, Value)>>,
    /// The UIDs of the pods that were deleted by force.
    forced: RefCell<BTreeSet<String>>,
    crashes: RefCell<Vec<Instant>>,
}

#[test]
fn nothing_runs_twice_or_is_left_running_and_no_pod_goes_while_it_runs() {
    let range = std::env::var("PODSTATUS_SEEDS").unwrap_or("0..16".into());
    let (first, end) = range.split_once("..").expect("PODSTATUS_SEEDS is a range such as 7..8");
    let (mut crashes, mut runs) = (0, 0);
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let run = std::panic::AssertUnwindSafe(|| runtime.block_on(simulate(seed)));
        let Ok(simulation) = std::panic::catch_unwind(run) else {
            panic!("to see this again, set PODSTATUS_SEEDS={seed}..{}", seed + 1);
        };
        crashes += simulation.crashes.borrow().len();
        runs += simulation.world.machine.state().lives.len();
    }
    println!("{crashes} crashes of the agent, and {runs} runs of containers");
    assert!(crashes > 0 && runs > 0);
}

async fn simulate(seed: u64) -> Simulation {
    fastrand::seed(seed);
    let dice = &mut Rng::with_seed(seed);
    let host = pick(dice, [Host::KeepsContainers, Host::LosesContainers, Host::LosesRecordsToo]);
    let world = World::new();
    world.machine.state().keeps_records = host != Host::LosesRecordsToo && dice.bool();
    world.machine.state().dates_sandboxes = dice.bool();
    world.machine.state().latency = Duration::from_millis(pick(dice, [0, 10, 300]));
    let (pods, forced, crashes) = Default::default();
    let simulation = Simulation { world, host, pods, forced, crashes };
    tokio::select! {
        biased;
        () = simulation.check_every_version() => unreachable!(),
        () = simulation.play(dice) => {}
    }
    simulation.check_every_run();
    simulation
}

fn pick<T: Copy, const N: usize>(dice: &mut Rng, choices: [T; N]) -> T {
    choices[dice.usize(..N)]
}

fn random_container(dice: &mut Rng, name: &str, runs: &str, may_have_probes: bool) -> Value {
    let mut spec = slow_container(name, runs, pick(dice, ["0:0", "1:143", "3:0", "-"]));
    let timing = json!({"periodSeconds": 2, "failureThreshold": 3});
    let extra = match dice.u32(..12) {
        0 => json!({"startupProbe": probe("startup", 3, 99_999, timing)}),
        1 => json!({"readinessProbe": probe("ready", 2, 99_999, json!({"periodSeconds": 20}))}),
        2 => json!({"livenessProbe": probe("live", 0, 8, timing)}),
        3 => json!({"lifecycle": hook("postStart", 2, dice.u32(..2))}),
        4 => json!({"lifecycle": hook("preStop", pick(dice, [1, 60]), 0)}),
        _ => json!({}),
    };
    if may_have_probes {
        spec = merged(spec, extra);
    }
    let never = json!({"restartPolicy": "Never"});
    if runs.contains(":42") {
        merged(merged(spec, never), rule("Restart", RESTART))
    } else if runs.contains(":88") {
        merged(merged(spec, never), rule("RestartAllContainers", RESTART_ALL))
    } else {
        spec
    }
}

fn random_spec(dice: &mut Rng) -> Value {
    let (mut init, mut regular) = (Vec::new(), Vec::new());
    for number in 0..dice.u32(..3) {
        let name = format!("init-{number}");
        if dice.bool() {
            let runs = pick(dice, ["0.1:0", "3:0", "1:1,1:0", "1:42,1:0"]);
            init.push(random_container(dice, &name, runs, false));
        } else {
            let runs = pick(dice, ["-", "-", "4:1,-", "2:0,-", "9:88,-"]);
            let always = json!({"restartPolicy": "Always"});
            init.push(merged(random_container(dice, &name, runs, true), always));
        }
    }
    for number in 0..dice.u32(1..3) {
        let runs = pick(dice, ["-", "0.1:0", "6:0", "2:1,4:0", "5:1", "1:42,2:1", "4:88,3:0"]);
        regular.push(random_container(dice, &format!("app-{number}"), runs, true));
    }
    json!({
        "restartPolicy": pick(dice, ["Always", "OnFailure", "Never", "Never"]),
        "terminationGracePeriodSeconds": 5,
        "activeDeadlineSeconds": (dice.u32(..8) == 0).then(|| dice.u32(3..40)),
        "initContainers": init,
        "containers": regular,
    })
}

impl Simulation {
    async fn play(&self, dice: &mut Rng) {
        let (world, machine) = (&self.world, &self.world.machine);
        let mut agent = world.agent().await;
        for round in 0..30 {
            self.meddle(dice, round, &agent).await;
            machine.state().steps_until_crash = (dice.u32(..3) == 0).then(|| dice.u32(1..12));
            let crashes = tokio::select! {
                biased;
                () = machine.crash.notified() => true,
                () = sleep(Duration::from_millis(dice.u64(..4000))) => dice.u32(..10) == 0,
            };
            if crashes {
                agent.crash().await;
                self.crashes.borrow_mut().push(Instant::now());
                machine.state().steps_until_crash = None;
                match self.host {
                    Host::KeepsContainers => {}
                    Host::LosesContainers => machine.power_off(),
                    Host::LosesRecordsToo => machine.wipe(),
                }
                sleep(Duration::from_millis(pick(dice, [0, 100, 5000]))).await;
                agent = world.agent().await;
            }
        }
        machine.state().steps_until_crash = None;
        world.proxy.heal();
        sleep(Duration::from_secs(150)).await;
        self.check_that_the_server_is_right().await;

        let names: Vec<_> = self.pods.borrow().values().map(|(name, _)| name.clone()).collect();
        for name in &names {
            _ = world.pods.delete(name, &DeleteParams::default()).await;
        }
        sleep(Duration::from_secs(30)).await;
        assert_eq!(world.pods.list(&Default::default()).await.unwrap().items, []);
        let state = machine.state();
        let left = state.lives.iter().find(|life| life.exit().is_none() || life.is_on_record);
        assert!(left.is_none() && state.sandboxes.is_empty(), "{left:?} {:?}", state.sandboxes);
    }

    /// Does one thing to the pods or to the network.
    async fn meddle(&self, dice: &mut Rng, round: u32, agent: &Agent) {
        let world = &self.world;
        let victim =
            dice.choice(self.pods.borrow().iter()).map(|it| (it.0.clone(), it.1.0.clone()));
        match (dice.u32(..13), victim) {
            (0..4, _) | (_, None) => {
                let (name, spec) = (format!("pod-{round}"), random_spec(dice));
                let uid = world.create(&name, spec.clone()).await;
                self.pods.borrow_mut().insert(uid, (name, spec));
            }
            (4, Some((uid, name))) => {
                let grace = pick(dice, [0, 1, 5, 20]);
                if grace == 0 {
                    self.forced.borrow_mut().insert(uid);
                }
                _ = world.pods.delete(&name, &DeleteParams::default().grace_period(grace)).await;
            }
            (5, Some((uid, _))) => {
                let (reason, message, max_grace) = ("Evicted".into(), String::new(), Duration::MAX);
                agent.control.evict(&uid, Eviction { reason, message, max_grace });
            }
            (6, _) => world.proxy.set(|_| Fault::code(503)),
            (7, _) => world
                .proxy
                .set(|_| if fastrand::bool() { Fault::LoseAnswer } else { Fault::LoseRequest }),
            (8, Some((_, name))) => {
                let debug = container(&format!("debug-{round}"), pick(dice, ["-", "1:0", "3:1"]));
                let patch = Patch::Strategic(json!({"spec": {"ephemeralContainers": [debug]}}));
                _ = world.pods.patch_ephemeral_containers(&name, &Default::default(), &patch).await;
            }
            _ => {
                let round_trip = Duration::from_millis(pick(dice, [2, 50, 800]));
                world.proxy.set(move |_| Fault::RoundTrip(round_trip));
            }
        }
    }

    /// No pod has ended or gone while a container of it runs, and no restart count falls.
    async fn check_every_version(&self) {
        let mut counts = BTreeMap::new();
        let options = kube::api::WatchParams::default().timeout(290);
        let mut version = "0".to_owned();
        loop {
            let mut events = self.world.pods.watch(&options, &version).await.unwrap().boxed();
            while let Some(event) = events.try_next().await.unwrap() {
                let (pod, is_gone) = match event {
                    WatchEvent::Modified(pod) => (pod, false),
                    WatchEvent::Deleted(pod) => (pod, true),
                    _ => continue,
                };
                version = pod.metadata.resource_version.unwrap();
                let (uid, status) = (pod.metadata.uid.unwrap(), json!(pod.status));
                if (is_gone || is_terminal(&status)) && !self.forced.borrow().contains(&uid) {
                    let running = self.world.machine.running(&uid);
                    assert!(running.is_empty(), "{running:?} run in {}", self.describe(&uid));
                }
                for container in containers(&status) {
                    let count = container["restartCount"].as_i64();
                    let before = counts.insert((uid.clone(), container["name"].to_string()), count);
                    assert!(before.flatten() <= count, "a count fell in {}", self.describe(&uid));
                }
            }
        }
    }

    /// Once all is quiet, the server shows what runs, and no pod is stuck.
    async fn check_that_the_server_is_right(&self) {
        let pods = self.pods.borrow().clone();
        for (uid, (name, _)) in &pods {
            // A pod in a crash loop is never quiet for good, so look a few times.
            let mut looks = 0;
            while !self.is_shown_as_it_is(uid, name) {
                looks += 1;
                assert!(looks < 10, "the server is wrong about {}", self.describe(uid));
                sleep(Duration::from_millis(1700)).await;
            }
        }
    }

    fn is_shown_as_it_is(&self, uid: &str, name: &str) -> bool {
        let status = self.world.status(name);
        let running = BTreeSet::from_iter(self.world.machine.running(uid));
        let shown = containers(&status).filter(|it| it["state"]["running"].is_object());
        let shown: BTreeSet<_> = shown.map(|it| it["name"].as_str().unwrap().to_owned()).collect();
        let backs_off =
            containers(&status).any(|it| it["state"]["waiting"]["reason"] == "CrashLoopBackOff");
        let has_ended = status.is_null() || is_terminal(&status);
        shown == running && (has_ended || backs_off || !running.is_empty())
    }

    /// Each run came after the init containers before it, and was allowed by the run before it.
    fn check_every_run(&self) {
        let lives = self.world.machine.state().lives.clone();
        for (at, life) in lives.iter().enumerate() {
            let uid = &life.run.pod_uid;
            let spec = self.pods.borrow()[uid].1.clone();
            let earlier: Vec<_> = lives[..at].iter().filter(|it| it.run.pod_uid == *uid).collect();
            let latest_of = |name: &Value| earlier.iter().rfind(|it| *name == it.run.container);
            let name = json!(life.run.container);

            if life.run.container.starts_with("debug-") {
                assert!(
                    latest_of(&name).is_none(),
                    "{} ran twice in {}",
                    life.run,
                    self.describe(uid)
                );
                continue;
            }

            let init = spec["initContainers"].as_array().unwrap();
            for before in init.iter().take_while(|it| it["name"] != name) {
                let ended = latest_of(&before["name"]).map(|it| it.end.unwrap());
                let completed = ended.is_some_and(|(at, code)| code == 0 && at <= life.started);
                let is_past = completed || (before["restartPolicy"] == "Always" && ended.is_some());
                assert!(is_past, "{} came too soon in {}", life.run, self.describe(uid));
            }
            if let Some(previous) = latest_of(&name) {
                let is_allowed = previous.end.unwrap().0 <= life.started
                    && self.may_follow(&spec, previous, life, &earlier);
                assert!(is_allowed, "{} ran twice in {}", life.run, self.describe(uid));
            }
        }
    }

    /// The restart rules, written again so that they do not share a mistake with the supervisor's.
    fn may_follow(&self, spec: &Value, previous: &Life, next: &Life, earlier: &[&Life]) -> bool {
        let find = |list: &str| {
            spec[list].as_array().unwrap().iter().find(|it| it["name"] == next.run.container)
        };
        let container = find("containers").or(find("initContainers")).unwrap();
        let policy = container["restartPolicy"].as_str().or(spec["restartPolicy"].as_str());
        let is_init = find("initContainers").is_some() && container["restartPolicy"] != "Always";
        let allows = |code| match policy {
            _ if code == RESTART => true,
            Some("Never") => false,
            Some("Always") if !is_init => true,
            _ => code != 0,
        };
        let was_unhealthy = previous.was_signalled && container["livenessProbe"].is_object();
        let between = previous.started..=next.started;
        let has_crashed = self.crashes.borrow().iter().any(|at| between.contains(at));
        // With no record of it, an exit that was not stored looks like a lost container.
        let may_look_lost = has_crashed && self.host == Host::LosesRecordsToo;
        // The host can lose the sandbox. Or an eviction releases it, and is then lost in the crash.
        let has_new_sandbox = has_crashed
            && previous.sandbox != next.sandbox
            && self.world.machine.state().dates_sandboxes;
        let restarts_all = |life: &&Life| {
            life.end.is_some_and(|(at, code)| code == RESTART_ALL && between.contains(&at))
        };
        // A start that was under way when such an exit came is killed too.
        let was_killed_for_all = previous.was_signalled
            && earlier.iter().any(|life| life.end.is_some_and(|(_, code)| code == RESTART_ALL));
        allows(previous.end.unwrap().1)
            || ((was_unhealthy || may_look_lost || (is_init && has_new_sandbox)) && allows(137))
            || earlier.iter().any(restarts_all)
            || was_killed_for_all
    }

    fn describe(&self, uid: &str) -> String {
        let (world, began) = (&self.world, self.world.machine.began);
        let (name, spec) = self.pods.borrow()[uid].clone();
        let crashes: Vec<_> = self.crashes.borrow().iter().map(|at| *at - began).collect();
        let mut text =
            format!("{name} at {:?}, {:?}, crashes {crashes:?}", began.elapsed(), self.host);
        text += &format!("\n{spec}\n{}", world.status(&name));
        for life in world.machine.state().lives.iter().filter(|life| life.run.pod_uid == uid) {
            let end = life.end.map(|(at, code)| (at - began, code));
            text += &format!("\n{} from {:?} to {end:?}", life.run, life.started - began);
        }
        text
    }
}
