//! `report`, where the kubelet's lifecycles do not reach.

use crate::support::*;
use k8s_openapi::api::core::v1::ContainerStatus;
use podstatus::status::{Report, Sandbox};
use podstatus::{Error, EventKind, Refusal};
use serde_json::{Value, json};

scenarios![
    a_probes_result_lasts_as_long_as_the_run,
    a_result_that_comes_before_its_report_counts,
    a_report_gives_readiness_where_no_probe_has,
    a_new_runs_first_failed_probe_outranks_a_report,
    the_addresses_go_with_the_sandbox,
    a_step_on_the_way_that_the_server_alters_is_followed_by_the_status,
    a_restarted_agent_reports_with_no_write,
    a_pod_tracked_by_its_metadata_is_sorted_out_by_the_servers_spec,
    a_generation_is_observed_only_by_a_report,
    a_graceful_delete_ends_with_the_real_exit_code,
    a_new_sandbox_loses_what_ran_and_runs_the_init_containers_again,
    sidecars_are_to_be_stopped_once_they_are_alone,
    an_eviction_carries_a_disruption_target,
    a_refused_report_leaves_a_dead_pod_unready,
    reports_from_two_threads_lose_nothing,
];

fn again(name: &str, state: Value) -> ContainerStatus {
    ContainerStatus {
        container_id: Some("test://again".into()),
        restart_count: 1,
        ..seen(name, state)
    }
}

fn probed() -> Value {
    let probe = json!({"tcpSocket": {"port": 80}});
    let app = merged(spec_of("app"), json!({"readinessProbe": probe, "startupProbe": probe}));
    json!({"spec": {"containers": [app]}})
}

fn sidecar(name: &str) -> Value {
    merged(spec_of(name), json!({"restartPolicy": "Always"}))
}

async fn a_probes_result_lasts_as_long_as_the_run(world: World) {
    let (_writer, pod) = world.tracked(probed()).await;
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["containerStatuses"][0]["started"], false);
    pod.set_container_started(APP_ID, true);
    pod.set_container_ready(APP_ID, true);
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));

    pod.set_container_ready(APP_ID, false);
    pod.report([ContainerStatus { ready: true, ..seen("app", up()) }]).unwrap().await.unwrap();
    assert!(!is_ready(&world.status("pod").await));

    pod.set_container_ready(APP_ID, true);
    pod.report([again("app", up())]).unwrap();
    pod.set_container_ready(APP_ID, true).await.unwrap();
    let stored = world.status("pod").await;
    assert!(!is_ready(&stored));
    assert_eq!(stored["containerStatuses"][0]["started"], false);
}

async fn a_result_that_comes_before_its_report_counts(world: World) {
    let (_writer, pod) = world.tracked(probed()).await;
    pod.report([seen("app", exit(1))]).unwrap();
    pod.set_container_ready("test://again", true);
    pod.report([again("app", up())]).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

async fn a_report_gives_readiness_where_no_probe_has(world: World) {
    let (_writer, pod) = world.tracked(probed()).await;
    for ready in [true, false, true] {
        pod.report([ContainerStatus { ready, ..seen("app", up()) }]).unwrap().await.unwrap();
        assert_eq!(is_ready(&world.status("pod").await), ready);
    }
}

async fn a_restarted_agent_reports_with_no_write(world: World) {
    let spec = merged(probed(), json!({"spec": {"initContainers": [spec_of("init")]}}));
    let (writer, pod) = world.tracked(spec).await;
    let all = Report::new([seen("app", up()), seen("init", exit(0))]);
    pod.report(all.sandbox(Sandbox::Ready).pod_ips(["10.0.0.1"])).unwrap();
    pod.set_resize_in_progress(1, None).unwrap();
    pod.set_container_ready(APP_ID, true).await.unwrap();
    drop(writer);
    world.proxy.clear_log();

    let writer = world.writer();
    let pod = writer.track(&world.pods.get("pod").await.unwrap()).unwrap();
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    pod.set_container_ready(APP_ID, true).await.unwrap();
    assert!(is_ready(&world.status("pod").await));
    // An older server has to be told again which fields it lacks.
    assert!(world.minor < 34 || world.kinds().is_empty(), "{:?}", world.kinds());
}

async fn a_pod_tracked_by_its_metadata_is_sorted_out_by_the_servers_spec(world: World) {
    let spec = json!({"spec": {"initContainers": [spec_of("init")]}});
    let created = world.create("pod", spec).await;
    let writer = world.writer();
    let pod = writer.track(&typed(json!({"metadata": created.metadata}))).unwrap();
    pod.report([seen("app", up()), seen("init", exit(0))]).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!(stored["initContainerStatuses"][0]["name"], "init");
    assert_eq!(stored["phase"], "Running");
    assert!(is_ready(&stored));
}

async fn a_generation_is_observed_only_by_a_report(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    let observed = async || {
        let stored = world.status("pod").await;
        [&stored, condition_of(&stored, "Ready")].map(|part| part["observedGeneration"].as_i64())
    };
    let expected = |generation| [(world.minor >= 34).then_some(generation); 2];
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    world.delete("pod", 30).await;
    world.settle(&writer).await;
    assert_eq!(observed().await, expected(1));
    pod.report(Report::new([]).generation(1)).unwrap().await.unwrap();
    assert_eq!(observed().await, expected(1));
    pod.report([]).unwrap().await.unwrap();
    assert_eq!(observed().await, expected(2));
}

async fn a_graceful_delete_ends_with_the_real_exit_code(world: World) {
    let writer = world.writer();
    for (name, code, phase) in [("clean", 0, "Succeeded"), ("signalled", 143, "Failed")] {
        let created = world.create(name, json!({})).await;
        let pod = writer.track(&created).unwrap();
        pod.report([seen("app", up())]).unwrap().await.unwrap();
        // The agent's own watch may show the deletion before the writer's does.
        world.proxy.hold_events(true);
        world.delete(name, 30).await;
        pod.report([seen("app", exit(code))]).unwrap();
        let ticket = pod.finish();
        world.proxy.hold_events(false);
        ticket.await.unwrap();
        until(async || world.status(name).await.is_null()).await;
        let last = world.history(&created).await.pop().unwrap();
        assert_eq!(last["phase"], phase);
        assert_eq!(exit_code(&last, "containerStatuses", 0), Some(code.into()));
    }
}

async fn a_new_sandbox_loses_what_ran_and_runs_the_init_containers_again(world: World) {
    let spec = json!({"spec": {"restartPolicy": "OnFailure", "initContainers": [spec_of("init")]}});
    let (_writer, pod) = world.tracked(spec).await;
    pod.report([seen("init", exit(0)), seen("app", up())]).unwrap().await.unwrap();
    pod.report(Report::new([again("init", up())]).sandbox(Sandbox::New)).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!(stored["phase"], "Pending");
    assert_eq!(condition_of(&stored, "Initialized")["status"], "False");
    assert_eq!(stored["containerStatuses"][0]["lastState"]["terminated"]["exitCode"], 137);
    // The server takes no other state for it.
    assert_eq!(exit_code(&stored, "initContainerStatuses", 0), Some(0));

    pod.report([again("init", exit(0)), again("app", up())]).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

async fn sidecars_are_to_be_stopped_once_they_are_alone(world: World) {
    let spec = json!({"restartPolicy": "OnFailure", "initContainers": [sidecar("first"), sidecar("second")]});
    let (_writer, pod) = world.tracked(json!({"spec": spec})).await;
    pod.report([seen("first", up()), seen("second", up())]).unwrap().await.unwrap();
    assert_eq!(pod.sidecars_to_stop(), [""; 0]);
    for state in [up(), exit(1)] {
        pod.report([seen("app", state)]).unwrap();
        assert_eq!(pod.sidecars_to_stop(), [""; 0]);
    }
    pod.report([again("app", exit(0))]).unwrap().await.unwrap();
    assert_eq!(pod.sidecars_to_stop(), ["second", "first"]);
    assert_eq!(world.events(), [EventKind::OnlySidecarsRun(pod.sidecars_to_stop())]);
    assert_eq!(world.status("pod").await["phase"], "Running");

    pod.report([seen("first", exit(143)), seen("second", exit(143))]).unwrap().await.unwrap();
    assert_eq!(pod.sidecars_to_stop(), [""; 0]);
    assert_eq!(world.status("pod").await["phase"], "Succeeded");
}

async fn an_eviction_carries_a_disruption_target(world: World) {
    let (_writer, pod) = world.tracked(never()).await;
    pod.report([seen("app", up())]).unwrap();
    pod.evict("Evicted", "no room").unwrap().await.unwrap();
    let held = world.status("pod").await;
    assert_eq!(held["phase"], "Running");
    assert!(condition_of(&held, "DisruptionTarget").is_null());

    pod.report([seen("app", exit(0))]).unwrap().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!([&stored["phase"], &stored["reason"]], ["Failed", "Evicted"]);
    let target = condition_of(&stored, "DisruptionTarget");
    assert_eq!(
        [&target["status"], &target["reason"], &target["message"]],
        ["True", "TerminationByKubelet", "no room"]
    );
}

async fn a_refused_report_leaves_a_dead_pod_unready(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    let answer =
        pod.report(Report::new([seen("app", exit(1))]).pod_ips(["nonsense"])).unwrap().await;
    assert!(matches!(answer, Err(Error::Refused(Refusal::ByServer { .. }))));
    assert!(!is_ready(&world.status("pod").await));

    pod.report([]).unwrap().await.unwrap();
    assert_eq!(exit_code(&world.status("pod").await, "containerStatuses", 0), Some(1));
}

async fn reports_from_two_threads_lose_nothing(world: World) {
    let (writer, pod) =
        world.tracked(json!({"spec": {"containers": [spec_of("a"), spec_of("b")]}})).await;
    std::thread::scope(|threads| {
        for (at, name) in ["a", "b"].into_iter().enumerate() {
            let pod = &pod;
            threads.spawn(move || {
                for restart_count in 0..200 {
                    pod.report([ContainerStatus { restart_count, ..seen(name, up()) }]).unwrap();
                    assert_eq!(
                        pod.status().container_statuses.unwrap()[at].restart_count,
                        restart_count
                    );
                }
            });
        }
    });
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert!(is_ready(&world.status("pod").await));
}

async fn a_new_runs_first_failed_probe_outranks_a_report(world: World) {
    let (_writer, pod) = world.tracked(probed()).await;
    pod.report([seen("app", up())]).unwrap();
    pod.report([again("app", up())]).unwrap();
    pod.set_container_ready("test://again", false);
    pod.report([ContainerStatus { ready: true, ..again("app", up()) }]).unwrap().await.unwrap();
    assert!(!is_ready(&world.status("pod").await));
}

async fn the_addresses_go_with_the_sandbox(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    let running = Report::new([seen("app", up())]).sandbox(Sandbox::Ready).pod_ips(["10.0.0.1"]);
    pod.report(running).unwrap().await.unwrap();
    let stopped = || Report::new([seen("app", exit(1))]).sandbox(Sandbox::NotReady);
    pod.report(stopped().pod_ips(["10.0.0.1"])).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["podIP"], "10.0.0.1");
    pod.report(stopped()).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["podIP"], Value::Null);
}

async fn a_step_on_the_way_that_the_server_alters_is_followed_by_the_status(world: World) {
    let spec = json!({"spec": {"restartPolicy": "OnFailure", "initContainers": [spec_of("init")]}});
    let (_writer, pod) = world.tracked(spec).await;
    pod.report([seen("init", exit(0))]).unwrap().await.unwrap();
    world.proxy.clear_log();
    // As a mutating webhook would.
    world.proxy.set(|sent| {
        if !sent.is_write() {
            return Fault::None;
        }
        let mut altered = sent.json();
        let is_the_step = exit_code(&altered["status"], "initContainerStatuses", 0) == Some(1);
        altered["status"]["initContainerStatuses"][0]["image"] = "altered".into();
        if is_the_step { Fault::Rewrite(altered.to_string().into()) } else { Fault::None }
    });
    let rerun = ContainerStatus { last_state: Some(typed(exit(1))), ..again("init", up()) };
    pod.report([rerun]).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["initContainerStatuses"][0]["state"], up());
    assert_eq!(world.requests().len(), 2);
}
