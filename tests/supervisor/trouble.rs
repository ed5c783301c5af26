//! Calls of the runtime that fail, hang or panic.

use crate::machine::Trouble::{self, Fails, Hangs, Panics, PanicsAfterwards};
use crate::world::*;

/// A pod for which every kind of call is made, by the time that it has been deleted.
fn spec() -> Value {
    let hooks = merged(hook("postStart", 1, 0), hook("preStop", 1, 0));
    app_with(json!({"lifecycle": hooks, "readinessProbe": probe("ready", 0, 9999, json!({}))}))
}

async fn warnings(world: &World, name: &str) -> usize {
    world.events(name).await.iter().filter(|it| it.type_.as_deref() == Some("Warning")).count()
}

#[tokio::test(start_paused = true)]
async fn trouble_with_any_call_shows_and_holds_up_only_its_own_pod() {
    let calls = [
        "admit",
        "start_sandbox",
        "start",
        "hook",
        "probe",
        "wait",
        "signal",
        "stop_sandbox",
        "remove",
    ];
    for call in calls {
        for trouble in [Fails, Hangs, Panics] {
            check(call, trouble).await;
        }
    }
    check("start", PanicsAfterwards).await;
}

async fn check(call: &'static str, trouble: Trouble) {
    let case = format!("{call} {trouble:?}");
    let world = World::new();
    world.machine.state().troubles.insert((call, "troubled"), trouble);
    let troubled = world.create("troubled", spec()).await;
    world.create("healthy", spec()).await;
    let _agent = world.agent().await;
    world.at(3.0).await;
    assert!(holds(&world.status("healthy"), "Ready"), "{case}");

    world.at(200.0).await;
    world.delete("troubled", 10).await;
    world.delete("healthy", 10).await;
    world.at(202.0).await;
    assert!(world.status("healthy").is_null(), "{case}");
    world.at(400.0).await;
    assert!(warnings(&world, "troubled").await > 0, "{case}");
    assert_eq!(warnings(&world, "healthy").await, 0, "{case}");
    let is_running = !world.machine.running(&troubled).is_empty();
    assert!(!(is_running && world.status("troubled").is_null()), "{case}");

    // A `wait` may take any time, so one that hangs is never made again.
    if !matches!((call, trouble), ("wait", Hangs)) {
        world.machine.state().troubles.clear();
        world.at(600.0).await;
        assert!(world.status("troubled").is_null(), "{case}");
        let state = world.machine.state();
        assert!(state.lives.iter().all(|it| it.exit().is_some() && !it.is_on_record), "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_container_whose_start_panicked_is_killed_before_it_is_started_again() {
    let world = World::new();
    world.machine.state().troubles.insert(("start", "pod"), PanicsAfterwards);
    world.create("pod", app("Always", "-")).await;
    let _agent = world.agent().await;
    world.at(5.0).await;
    assert_eq!(world.calls("pod"), ["0 start app", "0 kill app", "0 start app", "0 kill app"]);
    world.assert_event("pod", "Failed: the runtime panicked: start is broken").await;
}

#[tokio::test(start_paused = true)]
async fn a_start_that_hangs_is_given_up_at_the_end_of_the_grace_period() {
    let world = World::new();
    world.machine.state().troubles.insert(("start", "pod"), Hangs);
    world.create("pod", app("Always", "-")).await;
    let _agent = world.agent().await;
    world.at(5.0).await;
    world.delete("pod", 10).await;
    world.at(16.0).await;
    assert_eq!(world.calls("pod"), ["0 start app", "15 kill app"]);
    assert!(world.status("pod").is_null());
}

#[tokio::test(start_paused = true)]
async fn nothing_starts_until_the_runtime_has_said_what_it_runs() {
    for trouble in [Fails, Hangs, Panics] {
        let world = World::new();
        world.machine.state().troubles.insert(("recover", ""), trouble);
        world.create("pod", app("Always", "-")).await;
        let _agent = world.agent().await;
        world.at(200.0).await;
        assert!(world.machine.state().calls.is_empty());
        world.machine.state().troubles.clear();
        world.at(400.0).await;
        assert!(holds(&world.status("pod"), "Ready"), "{trouble:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn absurd_times_in_a_spec_do_no_harm() {
    let timing =
        json!({"periodSeconds": i32::MAX, "timeoutSeconds": -1, "initialDelaySeconds": -5});
    let spec = app_with(json!({
        "readinessProbe": probe("ready", 0, 99, timing),
        "lifecycle": {"preStop": {"sleep": {"seconds": i64::MAX}}},
    }));
    let times =
        json!({"activeDeadlineSeconds": i64::MAX, "terminationGracePeriodSeconds": i64::MAX});
    let (world, _agent) = World::with_pod(merged(spec, times)).await;
    world.at(5.0).await;
    assert!(holds(&world.status("pod"), "Ready"));
    world.delete("pod", 5).await;
    world.at(11.0).await;
    assert!(world.status("pod").is_null());
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_hangs_is_dropped_when_its_container_exits() {
    let world = World::new();
    world.machine.state().troubles.insert(("probe", "pod"), Hangs);
    let patient = probe("ready", 0, 99, json!({"timeoutSeconds": i32::MAX}));
    let container = merged(container("app", "1:1,1:1,-"), json!({"readinessProbe": patient}));
    world.create("pod", json!({"containers": [container]})).await;
    let _agent = world.agent().await;
    world.at(60.0).await;
    assert_eq!(world.calls("pod").iter().filter(|call| call.ends_with("ready app")).count(), 3);
    let under_way = std::sync::Arc::strong_count(&world.machine.state().probe_token) - 1;
    assert_eq!(under_way, 1);
}
