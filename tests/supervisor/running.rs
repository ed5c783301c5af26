//! Starts, restarts and probes.

use crate::machine::Trouble;
use crate::world::*;
use kube::api::Patch;
use podstatus::supervisor::Supervisor;
use podstatus::testing::{Fault, Kind, Resource};
use podstatus::{Config, Writer};
use std::time::Duration;

#[tokio::test(start_paused = true)]
async fn a_running_pod_shows_its_start_its_addresses_and_the_kubelets_events() {
    let (world, _agent) = World::with_pod(app("Always", "-")).await;
    world.at(5.0).await;
    let status = world.status("pod");
    assert!(status["phase"] == "Running" && holds(&status, "Ready"), "{status}");
    assert!(holds(&status, "PodReadyToStartContainers"));
    assert_eq!([&status["podIP"], &status["hostIP"]], ["10.244.0.7", "192.0.2.10"]);
    assert_eq!(of(&status, "app")["state"]["running"]["startedAt"], "2025-01-01T00:00:00Z");
    let mut events = world.event_lines("pod").await;
    events.sort();
    assert_eq!(events, ["Created: Created container: app", "Started: Started container app"]);
    for event in world.events("pod").await {
        assert_eq!(event.involved_object.field_path.unwrap(), "spec.containers{app}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_probed_pod_at_rest_costs_no_request() {
    let passing = |name| probe(name, 0, 99_999, json!({}));
    let probes = json!({"readinessProbe": passing("ready"), "livenessProbe": passing("live")});
    let (world, _agent) = World::with_pod(app_with(probes)).await;
    world.at(5.0).await;
    world.proxy.clear_log();
    world.at(3605.0).await;
    assert!(world.proxy.log().iter().all(|sent| sent.verb == Kind::Watch));
    assert_eq!(world.calls("pod").iter().filter(|call| call.ends_with("live app")).count(), 360);
}

#[tokio::test(start_paused = true)]
async fn init_containers_run_in_order_and_a_sidecars_restart_holds_up_nothing_once_it_is_passed() {
    let startup = json!({"startupProbe": probe("startup", 3, 99, json!({"periodSeconds": 2}))});
    let side = merged(sidecar("side", "6:1,-"), startup);
    let init = [container("first", "1:0"), side, container("second", "3:0")];
    let (world, _agent) =
        World::with_pod(merged(app("Always", "-"), json!({"initContainers": init}))).await;
    world.at(6.0).await;
    assert_eq!(world.status("pod")["phase"], "Pending");
    world.at(20.0).await;
    let mut starts = world.calls("pod");
    starts.retain(|call| call.contains("start "));
    let expected =
        ["0 start first", "1 start side", "5 start second", "7 start side", "8 start app"];
    assert_eq!(starts, expected);
    assert!(holds(&world.status("pod"), "Ready"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_init_container_ends_a_pod_that_never_restarts() {
    let init = json!({"initContainers": [sidecar("side", "-"), container("init", "1:3")]});
    let (world, _agent) = World::with_pod(merged(app("Never", "-"), init)).await;
    world.at(60.0).await;
    assert_eq!(world.calls("pod"), ["0 start side", "0 start init", "1 terminate side"]);
    assert_eq!(world.status("pod")["phase"], "Failed");
}

#[tokio::test(start_paused = true)]
async fn the_back_off_doubles_to_five_minutes_and_a_long_run_resets_it() {
    let runs = "1:1,1:1,1:1,1:1,1:1,1:1,1:1,1:1,601:1,1:1,-";
    let (world, _agent) = World::with_pod(app("Always", runs)).await;
    world.at(100.0).await;
    let status = world.status("pod");
    let (app, waiting) = (of(&status, "app"), &of(&status, "app")["state"]["waiting"]);
    assert_eq!(waiting["reason"], "CrashLoopBackOff");
    let message = "back-off 1m20s restarting failed container=app pod=pod_default(";
    assert!(waiting["message"].as_str().unwrap().starts_with(message), "{waiting}");
    assert!(app["restartCount"] == 4 && app["lastState"]["terminated"]["exitCode"] == 1);
    world.assert_event("pod", "BackOff: Back-off restarting failed container app").await;

    world.at(2000.0).await;
    let lives = world.machine.state().lives.clone();
    let waits = lives.windows(2).map(|two| (two[1].started - two[0].end.unwrap().0).as_secs());
    assert_eq!(Vec::from_iter(waits), [0, 10, 20, 40, 80, 160, 300, 300, 0, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_containers_own_policy_and_rules_outrank_the_pods() {
    let never = json!({"restartPolicy": "Never"});
    let ruled = merged(container("ruled", "1:42,1:42,1:7"), rule("Restart", 42));
    let containers = [merged(container("once", "1:1"), never.clone()), merged(ruled, never)];
    let (world, _agent) = World::with_pod(json!({"containers": containers})).await;
    world.at(99.0).await;
    let expected = ["0 start once", "0 start ruled", "1 start ruled", "12 start ruled"];
    assert_eq!(world.calls("pod"), expected);
    let status = world.status("pod");
    assert!(status["phase"] == "Failed" && exit_code(&status, "ruled") == Some(7), "{status}");
}

pub(crate) fn spec_that_restarts_all() -> Value {
    let side = merged(sidecar("side", "10:88,-"), rule("RestartAllContainers", 88));
    let app = merged(slow_container("app", "-", "-"), json!({"lifecycle": hook("preStop", 9, 0)}));
    json!({
        "restartPolicy": "Never",
        "initContainers": [container("init", "2:0"), side],
        "containers": [app, container("done", "1:0,-")],
    })
}

#[tokio::test(start_paused = true)]
async fn a_rule_restarts_all_containers_from_the_first_init_container() {
    let (world, _agent) = World::with_pod(spec_that_restarts_all()).await;
    world.at(60.0).await;
    let again = ["12 kill app", "12 start init", "14 start side", "14 start app", "14 start done"];
    assert_eq!(world.calls("pod")[4..], again);
    let status = world.status("pod");
    assert!(status["phase"] == "Running" && holds(&status, "Ready"), "{status}");
    assert!(containers(&status).all(|container| container["restartCount"] == 1), "{status}");
    assert!(!holds(&status, "AllContainersRestarting"));
}

#[tokio::test(start_paused = true)]
async fn readiness_follows_its_delay_period_and_thresholds() {
    let timing = json!({
        "initialDelaySeconds": 3, "periodSeconds": 4, "successThreshold": 2, "failureThreshold": 3,
    });
    let (world, _agent) =
        World::with_pod(app_with(json!({"readinessProbe": probe("ready", 5, 20, timing)}))).await;
    // It passes at 7, 11, 15 and 19 s.
    for (seconds, is_ready) in [(10.9, false), (11.5, true), (30.9, true), (31.5, false)] {
        world.at(seconds).await;
        assert_eq!(holds(&world.status("pod"), "Ready"), is_ready, "at {seconds} s");
    }
    world.assert_event("pod", "Unhealthy: Readiness probe failed: not now").await;
}

#[tokio::test(start_paused = true)]
async fn other_probes_wait_for_the_startup_probe_and_all_wait_for_the_post_start_hook() {
    let each_second = json!({"periodSeconds": 1, "failureThreshold": 9});
    let (world, _agent) = World::with_pod(app_with(json!({
        "lifecycle": {"postStart": {"sleep": {"seconds": 3}}},
        "startupProbe": probe("startup", 4, 99, each_second.clone()),
        "readinessProbe": probe("ready", 0, 99, json!({})),
        "livenessProbe": probe("live", 0, 99, each_second),
    })))
    .await;
    world.at(3.5).await;
    assert_eq!(of(&world.status("pod"), "app")["started"], false);
    world.at(5.5).await;
    let expected = ["3 startup app", "4 startup app", "4 ready app", "4 live app", "5 live app"];
    assert_eq!(world.calls("pod")[1..], expected);
    assert!(holds(&world.status("pod"), "Ready"));
}

#[tokio::test(start_paused = true)]
async fn a_container_is_not_ready_during_its_post_start_hook() {
    let (world, _agent) =
        World::with_pod(app_with(json!({"lifecycle": hook("postStart", 5, 0)}))).await;
    world.at(4.0).await;
    assert!(!holds(&world.status("pod"), "Ready"));
    world.at(6.0).await;
    assert!(holds(&world.status("pod"), "Ready"));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_passes_its_timeout_has_failed() {
    let live = probe("live", 0, 99, json!({"timeoutSeconds": 4, "failureThreshold": 2}));
    let (world, _agent) = World::with_pod(app_with(json!({"livenessProbe": live}))).await;
    world.machine.state().troubles.insert(("probe", "pod"), Trouble::Hangs);
    world.at(29.0).await;
    let expected = ["10 live app", "20 live app", "24 terminate app", "24 start app"];
    assert_eq!(world.calls("pod")[1..], expected);
    let killing = "Killing: Container app failed liveness probe, will be restarted";
    world.assert_event("pod", killing).await;
}

#[tokio::test(start_paused = true)]
async fn an_ephemeral_container_runs_once_even_in_a_pod_that_is_initialising() {
    let init = json!({"initContainers": [container("init", "-")]});
    let (world, _agent) = World::with_pod(merged(app("Always", "-"), init)).await;
    world.at(5.0).await;
    let added = json!({"spec": {"ephemeralContainers": [container("debug", "3:1")]}});
    let (params, patch) = (Default::default(), Patch::Strategic(added));
    world.pods.patch_ephemeral_containers("pod", &params, &patch).await.unwrap();
    world.at(99.0).await;
    assert_eq!(world.calls("pod"), ["0 start init", "5 start debug"]);
    let status = world.status("pod");
    assert_eq!(status["ephemeralContainerStatuses"][0]["state"]["terminated"]["exitCode"], 1);
    assert!(status["phase"] == "Pending" && status["observedGeneration"] == 2, "{status}");
}

#[tokio::test(start_paused = true)]
async fn observed_generation_follows_a_change_of_the_spec_that_changes_no_container() {
    let (world, _agent) = World::with_pod(app("Always", "-")).await;
    world.at(5.0).await;
    let resources = json!({"requests": {"cpu": "0"}});
    let resize = json!({"spec": {"containers": [{"name": "app", "resources": resources}]}});
    world.pods.patch_resize("pod", &Default::default(), &Patch::Strategic(resize)).await.unwrap();
    world.at(7.0).await;
    assert_eq!(world.status("pod")["observedGeneration"], 2);
    assert_eq!(world.calls("pod"), ["0 start app"]);
}

#[tokio::test(start_paused = true)]
async fn a_pull_that_fails_is_tried_ever_more_slowly_and_is_no_restart() {
    let world = World::new();
    world.machine.state().troubles.insert(("start", "pod"), Trouble::CannotPull);
    world.create("pod", app("Never", "1:0")).await;
    let _agent = world.agent().await;
    for (seconds, reason) in [(5.0, "ErrImagePull"), (35.0, "ImagePullBackOff")] {
        world.at(seconds).await;
        assert_eq!(of(&world.status("pod"), "app")["state"]["waiting"]["reason"], reason);
    }
    world.machine.state().troubles.clear();
    world.at(99.0).await;
    assert_eq!(world.calls("pod"), ["0 start app", "10 start app", "30 start app", "70 start app"]);
    let status = world.status("pod");
    assert!(status["phase"] == "Succeeded" && of(&status, "app")["restartCount"] == 0, "{status}");
}

#[tokio::test(start_paused = true)]
async fn a_command_that_cannot_be_run_counts_as_an_exit() {
    let world = World::new();
    for (name, policy) in [("job", "Never"), ("web", "Always")] {
        world.machine.state().troubles.insert(("start", name), Trouble::Fails);
        world.create(name, app(policy, "-")).await;
    }
    let _agent = world.agent().await;
    world.at(20.0).await;
    let job = world.status("job");
    assert!(job["phase"] == "Failed" && exit_code(&job, "app") == Some(128), "{job}");
    assert_eq!(of(&job, "app")["state"]["terminated"]["reason"], "StartError");
    assert_eq!(world.calls("web"), ["0 start app", "0 start app", "10 start app"]);
}

#[tokio::test(start_paused = true)]
async fn init_containers_run_again_in_a_new_sandbox() {
    let init = json!({"initContainers": [container("init", "2:0")]});
    let (world, _agent) = World::with_pod(merged(app("OnFailure", "-"), init)).await;
    world.machine.state().dates_sandboxes = true;
    world.at(20.0).await;
    world.machine.power_off();
    world.at(30.0).await;
    assert_eq!(world.calls("pod")[2..], ["20 start init", "22 start app"]);
    assert!(holds(&world.status("pod"), "Ready"));
}

#[tokio::test(start_paused = true)]
async fn only_a_container_that_may_not_run_twice_waits_for_the_server() {
    for (policy, keeps_records, waits) in
        [("Never", false, true), ("Never", true, false), ("OnFailure", false, false)]
    {
        let world = World::new();
        world.machine.state().keeps_records = keeps_records;
        world.proxy.set(|sent| {
            let is_read = [Kind::List, Kind::Watch].contains(&sent.verb);
            if is_read || sent.resource != Some(Resource::Pod) {
                Fault::None
            } else {
                Fault::code(503)
            }
        });
        world.create("pod", app(policy, "-")).await;
        let _agent = world.agent().await;
        world.at(30.0).await;
        assert_eq!(world.calls("pod").is_empty(), waits, "{policy}, {keeps_records}");
        world.proxy.heal();
        world.at(99.0).await;
        assert!(world.calls("pod").len() == 1 && holds(&world.status("pod"), "Ready"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_supervisor_serves_an_added_node_and_returns_when_that_is_shut_down() {
    let world = World::new();
    world.create("pod", app("Always", "-")).await;
    let writer = Writer::for_nodes(Config::for_nodes()).unwrap();
    assert!(Supervisor::new(&writer, world.machine.clone()).run().await.is_err());

    let node = writer.add_node(NODE, world.server.node_transport(NODE)).unwrap();
    let (ended, _) =
        tokio::join!(Supervisor::for_node(&node, world.machine.clone()).run(), async {
            world.at(5.0).await;
            node.shutdown(Duration::ZERO).await
        });
    ended.unwrap();
    assert!(holds(&world.status("pod"), "Ready"));
    assert_eq!(world.calls("pod"), ["0 start app"]);
}

#[tokio::test(start_paused = true)]
async fn ephemeral_containers_that_are_added_together_start_together() {
    let (world, _agent) = World::with_pod(app("Always", "-")).await;
    world.at(5.0).await;
    let both = [container("first", "-"), container("second", "-")];
    let patch = Patch::Strategic(json!({"spec": {"ephemeralContainers": both}}));
    world.pods.patch_ephemeral_containers("pod", &Default::default(), &patch).await.unwrap();
    world.at(30.0).await;
    assert_eq!(world.calls("pod"), ["0 start app", "5 start first", "5 start second"]);
}

#[tokio::test(start_paused = true)]
async fn a_container_that_is_stopped_for_a_new_sandbox_has_not_completed() {
    let containers = [container("failing", "10:1,1:0"), slow_container("worker", "60:0", "1:0")];
    let spec = json!({"restartPolicy": "OnFailure", "containers": containers});
    let (world, _agent) = World::with_pod(spec).await;
    world.machine.state().dates_sandboxes = true;
    world.at(5.0).await;
    world.machine.state().sandboxes.clear();
    world.at(30.0).await;
    let expected = ["10 terminate worker", "11 start failing", "11 start worker"];
    assert_eq!(world.calls("pod")[2..], expected);
    assert_eq!(world.status("pod")["phase"], "Running");
    world.at(99.0).await;
    assert_eq!(world.status("pod")["phase"], "Succeeded");
}

#[tokio::test(start_paused = true)]
async fn a_jump_of_the_wall_clock_moves_no_back_off_and_no_deadline() {
    let day = Duration::from_secs(24 * 60 * 60);
    for is_forward in [true, false] {
        let world = World::new();
        world
            .create("pod", merged(app("Always", "1:1"), json!({"activeDeadlineSeconds": 50})))
            .await;
        let (true_time, jump_at) =
            (world.server.clock(), world.machine.began + Duration::from_secs(5));
        let clock = move || {
            if tokio::time::Instant::now() < jump_at {
                true_time()
            } else if is_forward {
                true_time() + day
            } else {
                true_time() - day
            }
        };
        let writer = Writer::with_client(world.proxy.client(), Config::for_node(NODE)).unwrap();
        tokio::select! {
            _ = Supervisor::new(&writer, world.machine.clone()).clock(clock).run() => unreachable!(),
            () = world.at(51.0) => {}
        }
        let expected = ["0 start app", "1 start app", "12 start app", "33 start app"];
        assert_eq!(world.calls("pod"), expected);
        assert_eq!(world.status("pod")["reason"], "DeadlineExceeded");
    }
}
