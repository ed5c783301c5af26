//! Deletion, deadlines, eviction, rejection, the node's shutdown and static pods.

use crate::machine::Trouble;
use crate::world::*;
use podstatus::supervisor::Eviction;
use podstatus::testing::Fault;
use std::time::Duration;

fn slow_app(stop: &str) -> Value {
    json!({"containers": [slow_container("app", "-", stop)]})
}

#[tokio::test(start_paused = true)]
async fn a_deleted_pod_stays_until_its_container_has_exited() {
    let (world, _agent) = World::with_pod(slow_app("8:0")).await;
    world.at(10.0).await;
    world.delete("pod", 30).await;
    world.at(17.9).await;
    assert!(of(&world.status("pod"), "app")["state"]["running"].is_object());
    world.at(18.5).await;
    assert!(world.status("pod").is_null());
    assert_eq!(world.calls("pod"), ["0 start app", "10 terminate app"]);
    world.assert_event("pod", "Killing: Stopping container app").await;
    let state = world.machine.state();
    assert!(state.sandboxes.is_empty() && !state.lives[0].is_on_record);
}

#[tokio::test(start_paused = true)]
async fn a_second_delete_shortens_the_grace_period() {
    let (world, _agent) = World::with_pod(slow_app("-")).await;
    for (seconds, grace) in [(10.0, 600), (20.0, 15)] {
        world.at(seconds).await;
        world.delete("pod", grace).await;
    }
    world.at(36.0).await;
    assert_eq!(world.calls("pod")[1..], ["10 terminate app", "35 kill app"]);
    assert!(world.status("pod").is_null());
}

#[tokio::test(start_paused = true)]
async fn readiness_is_probed_during_the_grace_period_and_liveness_is_not() {
    let timing = json!({"periodSeconds": 4, "failureThreshold": 1});
    let probes = json!({
        "readinessProbe": probe("ready", 0, 10, timing.clone()),
        "livenessProbe": probe("live", 0, 10, timing),
    });
    let spec = json!({"containers": [merged(slow_container("app", "-", "-"), probes)]});
    let (world, _agent) = World::with_pod(spec).await;
    world.at(9.0).await;
    world.delete("pod", 30).await;
    world.at(13.0).await;
    assert!(world.calls("pod").ends_with(&["9 terminate app".into(), "12 ready app".into()]));
    assert!(!holds(&world.status("pod"), "Ready"));
}

#[tokio::test(start_paused = true)]
async fn a_jobs_sidecars_are_stopped_with_no_word_from_the_server() {
    let init = json!({"initContainers": [sidecar("first", "-"), sidecar("second", "-")]});
    let (world, _agent) = World::with_pod(merged(app("Never", "10:0"), init)).await;
    world.at(5.0).await;
    world.proxy.set(|_| Fault::code(503));
    world.at(11.0).await;
    assert_eq!(world.calls("pod")[3..], ["10 terminate second", "10 terminate first"]);
    world.proxy.heal();
    world.at(60.0).await;
    let status = world.status("pod");
    assert!(status["phase"] == "Succeeded" && exit_code(&status, "first") == Some(143), "{status}");
    assert!(!holds(&status, "PodReadyToStartContainers"));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_counts_from_the_pods_start_across_a_restart_of_the_agent() {
    let spec = merged(slow_app("2:0"), json!({"activeDeadlineSeconds": 60}));
    let (world, agent) = World::with_pod(spec).await;
    world.at(30.0).await;
    agent.crash().await;
    let _agent = world.agent().await;
    world.at(99.0).await;
    assert_eq!(world.calls("pod"), ["0 start app", "60 terminate app"]);
    let status = world.status("pod");
    assert_eq!([&status["phase"], &status["reason"]], ["Failed", "DeadlineExceeded"]);
    assert!(!holds(&status, "DisruptionTarget"));
}

#[tokio::test(start_paused = true)]
async fn an_evicted_pod_fails_once_it_has_stopped_even_if_it_exits_with_0() {
    let world = World::new();
    let never = json!({"restartPolicy": "Never"});
    let gentle = world.create("gentle", merged(slow_app("3:0"), never)).await;
    let stubborn = world.create("stubborn", slow_app("-")).await;
    let agent = world.agent().await;
    world.at(10.0).await;
    for uid in [gentle, stubborn] {
        let (reason, message) = ("Evicted".into(), "No memory".into());
        agent.control.evict(&uid, Eviction { reason, message, max_grace: Duration::from_secs(5) });
    }
    world.at(12.0).await;
    assert_eq!(world.status("gentle")["phase"], "Running");
    world.at(60.0).await;
    for (name, code) in [("gentle", 0), ("stubborn", 137)] {
        let status = world.status(name);
        assert_eq!([&status["phase"], &status["reason"]], ["Failed", "Evicted"]);
        assert!(holds(&status, "DisruptionTarget") && exit_code(&status, "app") == Some(code));
    }
    assert_eq!(world.calls("stubborn")[1..], ["10 terminate app", "15 kill app"]);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_pod_fails_and_nothing_of_it_runs() {
    let world = World::new();
    world.machine.state().troubles.insert(("admit", "pod"), Trouble::Fails);
    world.create("pod", app("Always", "-")).await;
    let _agent = world.agent().await;
    world.at(5.0).await;
    let status = world.status("pod");
    let words = [&status["phase"], &status["reason"], &status["message"]];
    assert_eq!(words, ["Failed", "OutOfluck", "Pod was rejected: admit is broken"]);
    assert!(world.calls("pod").is_empty());
    world.assert_event("pod", "OutOfluck: ").await;
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_another_client_ends_is_stopped() {
    let (world, _agent) = World::with_pod(app("Always", "-")).await;
    world.at(5.0).await;
    let failed = kube::api::Patch::Merge(json!({"status": {"phase": "Failed"}}));
    world.pods.patch_status("pod", &Default::default(), &failed).await.unwrap();
    world.at(60.0).await;
    assert_eq!(world.calls("pod"), ["0 start app", "5 terminate app"]);
    assert_eq!(exit_code(&world.status("pod"), "app"), Some(143));
}

#[tokio::test(start_paused = true)]
async fn the_nodes_shutdown_stops_critical_pods_last_and_rejects_new_ones() {
    let world = World::new();
    world.create("web", slow_app("-")).await;
    world.create("dns", merged(slow_app("1:0"), json!({"priority": 2_000_000_000}))).await;
    world.create("job", app("Never", "1:0")).await;
    let agent = world.agent().await;
    world.at(10.0).await;
    let [grace, critical_grace] = [20, 10].map(Duration::from_secs);
    agent.control.shut_down_node(grace, critical_grace).await;
    assert_eq!(world.machine.began.elapsed().as_secs(), 31);
    assert_eq!(world.calls("web")[1..], ["10 terminate app", "30 kill app"]);
    assert_eq!(world.calls("dns")[1..], ["30 terminate app"]);

    world.create("late", app("Always", "-")).await;
    world.at(40.0).await;
    for name in ["web", "dns"] {
        let status = world.status(name);
        assert!(status["reason"] == "Terminated" && holds(&status, "DisruptionTarget"), "{status}");
    }
    assert_eq!(world.status("job")["phase"], "Succeeded");
    assert_eq!(world.status("late")["reason"], "NodeShutdown");
    assert_eq!(world.machine.state().lives.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_static_pod_runs_with_no_server_and_outlives_its_mirror_and_the_agent() {
    let world = World::new();
    let pod = manifest("etcd", app("Never", "-"));
    world.proxy.set(|_| Fault::code(503));
    let agent = world.agent_with_static_pods(vec![pod.clone()]).await;
    world.at(5.0).await;
    assert_eq!(world.calls("etcd"), ["0 start app"]);

    world.proxy.heal();
    let mut mirror = pod.clone();
    mirror.metadata.annotations = Some([("kubernetes.io/config.mirror".into(), "x".into())].into());
    world.pods.create(&Default::default(), &mirror).await.unwrap();
    world.at(60.0).await;
    assert!(holds(&world.status("etcd"), "Ready"));
    world.delete("etcd", 0).await;
    world.at(70.0).await;
    agent.crash().await;
    let _agent = world.agent_with_static_pods(vec![pod]).await;
    world.pods.create(&Default::default(), &mirror).await.unwrap();
    world.at(99.0).await;
    assert!(holds(&world.status("etcd"), "Ready"));
    assert_eq!(world.calls("etcd"), ["0 start app"]);
}

#[tokio::test(start_paused = true)]
async fn a_static_pod_stops_before_the_one_of_its_new_manifest_starts() {
    let world = World::new();
    let agent = world.agent_with_static_pods(vec![manifest("etcd", slow_app("5:0"))]).await;
    world.at(10.0).await;
    agent
        .control
        .set_static_pods([manifest("etcd", json!({"containers": [container("new", "-")]}))]);
    world.at(30.0).await;
    agent.control.set_static_pods([]);
    world.at(60.0).await;
    // The old pod waits 2 s for a mirror in which to show its end.
    let expected = ["0 start app", "10 terminate app", "17 start new", "30 terminate new"];
    assert_eq!(world.calls("etcd"), expected);
    assert!(world.machine.state().lives.iter().all(|life| !life.is_on_record));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_a_restore_brings_back_while_it_stops_is_run_again() {
    let (world, _agent) = World::with_pod(slow_app("-")).await;
    world.at(5.0).await;
    let snapshot = world.server.snapshot();
    world.machine.state().troubles.insert(("remove", "pod"), Trouble::Fails);
    world.delete("pod", 0).await;
    world.at(10.0).await;
    world.server.restore(&snapshot);
    world.at(200.0).await;
    world.machine.state().troubles.clear();
    world.at(300.0).await;
    let status = world.status("pod");
    assert!(of(&status, "app")["restartCount"] == 1 && holds(&status, "Ready"), "{status}");
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_gone_leaves_no_task_behind() {
    let (world, _agent) = World::with_pod(app("Always", "-")).await;
    world.at(5.0).await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let cases =
        [("Always", "-", 30), ("Always", "-", 0), ("Always", "1:1", 30), ("Never", "1:0", 30)];
    for (number, (policy, runs, _)) in cases.into_iter().enumerate() {
        world.create(&format!("pod-{number}"), app(policy, runs)).await;
    }
    world.at(10.0).await;
    assert!(tasks() >= before + cases.len());
    for (number, (.., grace)) in cases.into_iter().enumerate() {
        world.delete(&format!("pod-{number}"), grace).await;
    }
    world.at(20.0).await;
    assert_eq!(tasks(), before);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_the_watch_has_not_shown_ends_no_pod_that_is_still_restarted() {
    let (world, _agent) = World::with_pod(app("Always", "5:1,5:1,-")).await;
    world.at(2.0).await;
    // The writer learns of the deletion from the answer to its next write, and the supervisor does not.
    world.proxy.hold_events(true);
    world.delete("pod", 600).await;
    world.at(25.0).await;
    assert_eq!(world.calls("pod"), ["0 start app", "5 start app", "20 start app"]);
    assert_eq!(world.status("pod")["phase"], "Running");
    world.proxy.hold_events(false);
    world.at(30.0).await;
    assert!(world.status("pod").is_null());
}
