//! Restarts of the agent, with and without its containers.

use crate::running::spec_that_restarts_all;
use crate::world::*;
use podstatus::supervisor::{Eviction, Supervisor};
use podstatus::testing::{Fault, Kind};
use podstatus::{Budget, Config, Writer};
use std::time::Duration;

#[tokio::test(start_paused = true)]
async fn containers_that_survive_are_picked_up_with_no_write() {
    let passing = |name| probe(name, 0, 999, json!({}));
    let probes = json!({"startupProbe": passing("startup"), "readinessProbe": passing("ready")});
    let init = json!({"initContainers": [container("init", "1:0"), sidecar("side", "-")]});
    let (world, agent) = World::with_pod(merged(app_with(probes), init)).await;
    world.create("job", app("Never", "1:0")).await;
    world.at(30.0).await;
    agent.crash().await;
    assert!(holds(&world.status("pod"), "Ready"));
    world.proxy.clear_log();
    world.machine.state().calls.clear();

    let _agent = world.agent().await;
    world.at(60.0).await;
    let log = world.proxy.log();
    assert!(log.iter().all(|sent| [Kind::List, Kind::Watch].contains(&sent.verb)), "{log:#?}");
    let calls = world.calls("pod");
    assert!(calls.len() == 3 && calls.iter().all(|call| call.ends_with("ready app")), "{calls:?}");
}

#[tokio::test(start_paused = true)]
async fn under_never_a_lost_container_fails_the_pod_and_nothing_runs_twice() {
    let containers = [container("done", "1:0"), container("lost", "-")];
    let spec = json!({"restartPolicy": "Never", "containers": containers});
    let (world, agent) = World::with_pod(spec).await;
    world.at(10.0).await;
    agent.crash().await;
    world.machine.wipe();
    let _agent = world.agent().await;
    world.at(60.0).await;
    let status = world.status("pod");
    assert_eq!(status["phase"], "Failed");
    assert_eq!([exit_code(&status, "done"), exit_code(&status, "lost")], [Some(0), Some(137)]);
    assert_eq!(world.calls("pod"), ["0 start done", "0 start lost"]);
}

#[tokio::test(start_paused = true)]
async fn a_container_whose_start_was_never_reported_does_not_run_twice() {
    let world = World::new();
    // The first write gets through, and no later one.
    let mut writes = 0;
    world.proxy.set(move |sent| {
        writes += u32::from(sent.pod == "pod");
        if writes > 1 { Fault::Stall } else { Fault::None }
    });
    world.create("pod", app("Never", "1:0")).await;
    let agent = world.agent().await;
    world.at(5.0).await;
    agent.crash().await;
    assert_eq!(world.status("pod")["phase"], "Pending");
    world.machine.wipe();
    world.proxy.heal();
    let _agent = world.agent().await;
    world.at(60.0).await;
    let status = world.status("pod");
    assert!(status["phase"] == "Failed" && exit_code(&status, "app") == Some(137), "{status}");
    assert_eq!(world.calls("pod"), ["0 start app"]);
}

#[tokio::test(start_paused = true)]
async fn an_orderly_exit_fails_no_pod_whose_start_was_waiting_for_the_server() {
    let world = World::new();
    let names = Vec::from_iter((0..40).map(|number| format!("pod-{number}")));
    for name in &names {
        world.create(name, app("Never", "-")).await;
    }
    let config = Config::for_node(NODE).clock(world.server.clock()).budget(Budget::new(10.0, 1));
    let writer = Writer::with_client(world.proxy.client(), config).unwrap();
    tokio::select! {
        _ = Supervisor::new(&writer, world.machine.clone()).run() => unreachable!(),
        () = world.at(1.05) => {}
    }
    assert!((1..20).contains(&world.machine.state().lives.len()));
    assert_eq!(writer.shutdown(Duration::from_secs(30)).await, []);

    let _agent = world.agent().await;
    world.at(60.0).await;
    assert!(names.iter().all(|name| holds(&world.status(name), "Ready")));
    assert_eq!(world.machine.state().lives.len(), names.len());
}

#[tokio::test(start_paused = true)]
async fn the_restart_count_goes_on_rising() {
    let (world, agent) = World::with_pod(app("Always", "1:1,1:1,-")).await;
    world.at(30.0).await;
    assert_eq!(of(&world.status("pod"), "app")["restartCount"], 2);
    agent.crash().await;
    world.machine.wipe();
    let _agent = world.agent().await;
    world.at(40.0).await;
    let status = world.status("pod");
    assert!(of(&status, "app")["restartCount"] == 3 && holds(&status, "Ready"), "{status}");
    assert_eq!(of(&status, "app")["lastState"]["terminated"]["exitCode"], 137);
}

#[tokio::test(start_paused = true)]
async fn an_exit_while_the_agent_was_down_counts_with_its_own_code_and_time() {
    let spec = merged(app("OnFailure", "20:0"), json!({"activeDeadlineSeconds": 25}));
    let (world, agent) = World::with_pod(spec).await;
    world.at(10.0).await;
    agent.crash().await;
    world.at(30.0).await;
    let _agent = world.agent().await;
    world.at(40.0).await;
    let status = world.status("pod");
    assert_eq!(status["phase"], "Succeeded");
    assert_eq!(of(&status, "app")["state"]["terminated"]["finishedAt"], "2025-01-01T00:00:20Z");
}

#[tokio::test(start_paused = true)]
async fn orphans_are_stopped_but_only_once_the_pods_have_been_listed() {
    let world = World::new();
    world.create("orphan", json!({"containers": [slow_container("app", "-", "-")]})).await;
    world.create("kept", app("Always", "-")).await;
    let agent = world.agent().await;
    world.at(5.0).await;
    agent.crash().await;
    world.delete("orphan", 0).await;
    world.proxy.set(|_| Fault::code(503));
    let _agent = world.agent().await;
    world.at(60.0).await;
    assert_eq!(world.calls("orphan"), ["0 start app"]);

    world.proxy.heal();
    world.at(200.0).await;
    assert!(world.calls("orphan").last().unwrap().ends_with("kill app"));
    assert_eq!(world.calls("kept"), ["0 start app"]);
    assert_eq!(world.machine.state().lives.iter().filter(|life| life.is_on_record).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_reboot_init_containers_run_again_unless_they_may_not() {
    let world = World::new();
    world.machine.state().dates_sandboxes = true;
    let init = json!({"initContainers": [container("init", "2:0")]});
    world.create("web", merged(app("Always", "-"), init)).await;
    let init = json!({"initContainers": [container("init", "2:0"), sidecar("side", "-")]});
    let mut stuck = merged(app("Never", "-"), init);
    stuck["initContainers"][1]["startupProbe"] = probe("startup", 99, 99, json!({}));
    world.create("job", stuck).await;
    let agent = world.agent().await;
    world.at(9.0).await;
    agent.crash().await;
    world.machine.power_off();
    let _agent = world.agent().await;
    world.at(60.0).await;
    assert_eq!(world.calls("web")[2..], ["9 start init", "11 start app"]);
    assert!(holds(&world.status("web"), "Ready"));
    assert_eq!(world.calls("job"), ["0 start init", "2 start side"]);
    assert_eq!(world.status("job")["reason"], "SandboxChanged");
}

#[tokio::test(start_paused = true)]
async fn a_restart_of_all_containers_is_completed_whenever_the_agent_crashes() {
    for step in 1..30 {
        let world = World::new();
        world.machine.state().keeps_records = true;
        world.machine.state().latency = Duration::from_millis(20);
        world.create("pod", spec_that_restarts_all()).await;
        let agent = world.agent().await;
        world.at(11.0).await;
        world.machine.state().steps_until_crash = Some(step);
        tokio::select! {
            () = world.machine.crash.notified() => {}
            () = world.at(30.0) => {}
        }
        agent.crash().await;
        world.machine.state().steps_until_crash = None;
        let _agent = world.agent().await;
        world.at(99.0).await;
        let status = world.status("pod");
        assert!(holds(&status, "Ready"), "at step {step}: {status}");
        assert_eq!(world.machine.state().lives.len(), 8, "at step {step}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_mirror_is_never_run() {
    let world = World::new();
    let mut mirror = manifest("mirror", app("Always", "-"));
    mirror.metadata.annotations = Some([("kubernetes.io/config.mirror".into(), "x".into())].into());
    world.pods.create(&Default::default(), &mirror).await.unwrap();
    let _agent = world.agent().await;
    world.at(60.0).await;
    assert!(world.machine.state().lives.is_empty());
    assert_eq!(world.status("mirror"), json!({"phase": "Pending", "qosClass": "BestEffort"}));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_was_stopped_for_its_deadline_does_not_succeed_after_a_crash() {
    let spec = json!({
        "restartPolicy": "Never",
        "activeDeadlineSeconds": 20,
        "initContainers": [merged(slow_container("side", "-", "9:0"), json!({"restartPolicy": "Always"}))],
        "containers": [slow_container("app", "-", "3:0")],
    });
    // The first crash comes before `app` has exited with 0, and the second once that is stored.
    for crash_at in [21.0, 25.0] {
        let (world, agent) = World::with_pod(spec.clone()).await;
        world.at(crash_at).await;
        agent.crash().await;
        world.at(40.0).await;
        let _agent = world.agent().await;
        world.at(60.0).await;
        let status = world.status("pod");
        assert_eq!([&status["phase"], &status["reason"]], ["Failed", "DeadlineExceeded"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_exit_in_an_earlier_sandbox_does_not_make_the_present_one_new() {
    let containers = [container("done", "1:0"), container("app", "-")];
    let init = [container("init", "1:0")];
    let spec =
        json!({"restartPolicy": "OnFailure", "initContainers": init, "containers": containers});
    let (world, agent) = World::with_pod(spec).await;
    world.machine.state().dates_sandboxes = true;
    world.at(10.0).await;
    world.machine.power_off();
    world.at(30.0).await;
    agent.crash().await;
    world.proxy.clear_log();
    let _agent = world.agent().await;
    world.at(60.0).await;
    let log = world.proxy.log();
    assert!(log.iter().all(|sent| [Kind::List, Kind::Watch].contains(&sent.verb)), "{log:#?}");
    assert_eq!(world.calls("pod")[3..], ["10 start init", "11 start app"]);
}

#[tokio::test(start_paused = true)]
async fn a_static_pod_that_begins_again_is_shown_in_its_old_mirror() {
    let world = World::new();
    let pod = manifest("etcd", app("Always", "1:1,1:1,-"));
    let mut mirror = pod.clone();
    mirror.metadata.annotations = Some([("kubernetes.io/config.mirror".into(), "x".into())].into());
    world.pods.create(&Default::default(), &mirror).await.unwrap();
    let agent = world.agent_with_static_pods(vec![pod.clone()]).await;
    world.at(30.0).await;
    agent.crash().await;
    world.machine.wipe();
    let _agent = world.agent_with_static_pods(vec![pod]).await;
    world.at(60.0).await;
    let status = world.status("etcd");
    assert_eq!(of(&status, "app")["state"]["running"]["startedAt"], "2025-01-01T00:00:30Z");
    assert!(holds(&status, "Ready"), "{status}");
}

#[tokio::test(start_paused = true)]
async fn an_eviction_that_is_repeated_before_the_pods_are_listed_counts() {
    let world = World::new();
    let spec = json!({"restartPolicy": "Never", "containers": [slow_container("app", "-", "3:0")]});
    let uid = world.create("pod", spec).await;
    let (reason, message) = ("Evicted".into(), "No memory".into());
    let eviction = Eviction { reason, message, max_grace: Duration::MAX };
    let agent = world.agent().await;
    world.at(10.0).await;
    agent.control.evict(&uid, eviction.clone());
    world.at(11.0).await;
    agent.crash().await;
    world.at(20.0).await;
    world.proxy.set(|_| Fault::code(503));
    let agent = world.agent().await;
    agent.control.evict(&uid, eviction);
    world.at(21.0).await;
    world.proxy.heal();
    world.at(60.0).await;
    let status = world.status("pod");
    assert_eq!([&status["phase"], &status["reason"]], ["Failed", "Evicted"]);
}
