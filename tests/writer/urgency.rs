//! Whatever call changes a pod's readiness or ends it is Critical. A linger shows which are not.

use crate::support::*;
use fastrand::Rng;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use podstatus::{Config, EventKind, PodHandle, Writer};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

/// Longer than any of these tests.
const LINGER: Duration = seconds(3000);

fn sidecar() -> Value {
    merged(spec_of("side"), json!({"restartPolicy": "Always"}))
}

fn probed() -> Value {
    merged(spec_of("app"), json!({"readinessProbe": {"exec": {"command": ["true"]}}}))
}

fn lingering(world: &World) -> Config {
    world.config().linger(LINGER)
}

async fn is_soon_ready(world: &World) -> bool {
    sleep(seconds(1)).await;
    is_ready(&world.status("pod").await)
}

/// One pod's random life.
struct Life {
    world: World,
    config: Config,
    writer: Writer,
    pod: PodHandle,
    reports: bool,
    owns_the_gate: bool,
    has_sidecar: bool,
    restart_count: i32,
    has_exited: bool,
    has_restarted: bool,
}

impl Life {
    async fn begin(rng: &mut Rng, linger: Duration) -> Self {
        let (world, owns_the_gate, has_sidecar) = (World::stand_in(), rng.bool(), rng.bool());
        let spec = json!({
            "restartPolicy": rng.choice(["Never", "Always", "OnFailure"]),
            "containers": [if rng.bool() { probed() } else { spec_of("app") }],
            "readinessGates": rng.bool().then(|| [json!({"conditionType": GATE})]),
            "initContainers": has_sidecar.then(|| [sidecar()]),
        });
        let config = world.config().linger(linger);
        let config = if owns_the_gate { config.own_condition(GATE) } else { config };
        let writer = world.start(config.clone());
        let pod = writer.track(&world.create("pod", json!({"spec": spec})).await).unwrap();
        Self {
            world,
            config,
            writer,
            pod,
            reports: rng.bool(),
            owns_the_gate,
            has_sidecar,
            restart_count: 0,
            has_exited: false,
            has_restarted: false,
        }
    }

    /// Whatever follows an exit is a new run.
    fn say(&mut self, state: Value, mut whole: PodStatus) {
        let has_exited = state.get("terminated").is_some();
        self.restart_count += i32::from(std::mem::replace(&mut self.has_exited, has_exited));
        let restart_count = self.restart_count;
        if self.reports {
            _ = self.pod.report([ContainerStatus { restart_count, ..seen("app", state) }]);
        } else {
            for it in whole.container_statuses.iter_mut().flatten() {
                it.restart_count = restart_count;
            }
            _ = self.pod.publish(whole);
        }
    }

    /// Many of these calls are refused, which is as it should be.
    async fn step(&mut self, rng: &mut Rng) {
        let (world, pod, yes) = (&self.world, &self.pod, rng.bool());
        match rng.u8(..30) {
            0..6 => self.say(up(), running(yes)),
            6 | 7 => self.say(exit(yes.into()), exited(yes.into())),
            8 => self.say(waiting(), status("Pending", waiting(), false)),
            9..12 if self.reports && self.has_sidecar => {
                _ = pod.report([seen("side", if yes { up() } else { exit(0) })])
            }
            12..16 => _ = pod.set_container_ready(APP_ID, yes),
            16 => _ = pod.set_container_started(APP_ID, yes),
            17..20 if self.owns_the_gate => _ = pod.set_condition(typed(condition(GATE, yes))),
            17..20 => {
                world.patch_status("pod", json!({"conditions": [condition(GATE, yes)]})).await
            }
            // Until a new agent's report is written, this would count as from before its start.
            20 if !(self.has_restarted && self.reports) => {
                world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await
            }
            21 => world.delete("pod", 30).await,
            22 => _ = if yes { pod.evict("Evicted", "") } else { pod.fail("Broken", "") },
            23 => _ = pod.finish(),
            24 | 25 => {
                _ = pod.update(|status| {
                    for it in status.container_statuses.iter_mut().flatten() {
                        it.ready = yes;
                    }
                })
            }
            26 => {
                self.has_restarted = true;
                self.writer.shutdown(PATIENCE).await;
                self.writer = world.start(self.config.clone());
                self.pod = self.writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
            }
            _ => _ = pod.update(|status| status.message = Some(yes.to_string())),
        }
    }
}

/// After each step: whether the pod is Ready, and its terminal phase.
async fn story(mut rng: Rng, linger: Duration) -> Vec<(bool, Option<Value>)> {
    let (mut life, mut story) = (Life::begin(&mut rng, linger).await, Vec::new());
    for _ in 0..14 {
        life.step(&mut rng).await;
        // Longer than a repair waits.
        sleep(seconds(25)).await;
        let status = life.world.status("pod").await;
        if status.is_null() {
            break;
        }
        let has_ended = status["phase"] == "Succeeded" || status["phase"] == "Failed";
        story.push((is_ready(&status), has_ended.then(|| status["phase"].clone())));
    }
    story
}

#[test]
fn a_linger_delays_no_change_of_readiness_and_no_ending() {
    for_each_seed(quick_or_thorough(150, 3000), async |rng| {
        assert_eq!(story(rng.clone(), LINGER).await, story(rng.clone(), Duration::ZERO).await);
    });
}

#[tokio::test(start_paused = true)]
async fn a_status_that_replaces_a_refused_one_is_judged_against_the_servers() {
    for is_in_flight in [false, true] {
        let world = World::stand_in();
        let writer = world.start(lingering(&world));
        let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
        pod.publish(running(false)).unwrap().await.unwrap();
        world.proxy.set(|sent| {
            if String::from_utf8_lossy(&sent.body).contains("taboo") {
                Fault::After(ROUND_TRIP, Box::new(Fault::status(422, "invalid")))
            } else {
                Fault::None
            }
        });
        pod.publish(running(true).saying("taboo")).unwrap();
        sleep(if is_in_flight { ROUND_TRIP / 2 } else { seconds(1) }).await;
        pod.publish(running(true).saying("fine")).unwrap();
        assert!(is_soon_ready(&world).await, "in flight: {is_in_flight}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_be_judged_without_a_read_does_not_linger() {
    for is_fed in [false, true] {
        let world = World::stand_in();
        let mut created = world.create("pod", json!({})).await;
        let mut writer = world.start(lingering(&world));
        let pod = writer.track(&created).unwrap();
        pod.publish(running(true)).unwrap().await.unwrap();
        assert!(is_soon_ready(&world).await);
        pod.forget();
        if is_fed {
            created = world.pods.get("pod").await.unwrap();
            writer = world.start(world.dated(Config::for_feeds()).linger(LINGER));
        }
        writer.track(&created).unwrap().publish(running(false)).unwrap();
        assert!(!is_soon_ready(&world).await, "fed: {is_fed}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_exit_that_leaves_only_sidecars_is_told_at_once() {
    let world = World::stand_in();
    let spec =
        json!({"restartPolicy": "Never", "containers": [probed()], "initContainers": [sidecar()]});
    let writer = world.start(lingering(&world));
    let pod = writer.track(&world.create("pod", json!({"spec": spec})).await).unwrap();
    pod.report([seen("side", up()), seen("app", up())]).unwrap().await.unwrap();
    pod.report([seen("app", exit(0))]).unwrap();
    sleep(millis(1)).await;
    assert_eq!(world.events(), [EventKind::OnlySidecarsRun(vec!["side".into()])]);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_ends_no_pod_before_the_report_that_follows_it() {
    let world = World::stand_in();
    let created = world.create("pod", json!({})).await;
    let writer = world.start(lingering(&world));
    let pod = writer.track(&created).unwrap();
    // Before the first list.
    pod.report([seen("app", exit(1))]).unwrap().await.unwrap();
    world.delete("pod", 30).await;
    sleep(seconds(1)).await;
    assert_eq!(pod.status().phase.unwrap(), "Running");
    pod.report([seen("app", exit(1))]).unwrap();
    sleep(seconds(1)).await;
    assert_eq!(world.status("pod").await["phase"], "Failed");
}
