//! Deriving: what `report` works out, beyond what the recorded lifecycles show.

use super::common::{
    add_a_debug_container, again, container_run, exit_of, listed, on_failure, run_after, sidecar,
};
use crate::support::*;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use kube::api::{Patch, PatchParams};
use podstatus::status::{Action, Report, Sandbox, action_for, should_restart};
use serde_json::{Value, json};

scenarios![
    an_exit_is_not_recalled_across_a_run_that_ended_unseen,
    a_failure_that_the_server_must_see_is_not_coalesced_away,
    the_last_exit_is_the_next_runs_last_state,
    an_empty_last_state_says_that_there_is_none,
    an_exit_with_no_reason_gets_the_usual_one,
    a_container_with_no_state_waits,
    an_ephemeral_container_waits_once_its_generation_is_observed,
    the_sandboxs_reason_and_message_are_stored,
    the_generation_follows_the_spec_with_no_report,
    a_generation_is_observed_only_by_a_report,
    a_new_sandbox_loses_what_ran_and_runs_the_init_containers_again,
    reports_from_two_threads_lose_nothing,
    a_step_on_the_way_that_the_server_alters_is_followed_by_the_status,
    a_pod_on_the_hosts_network_has_the_hosts_addresses,
];

fn nth_run(number: i32, state: Value) -> ContainerStatus {
    let container_id = Some(format!("test://run-{number}"));
    ContainerStatus { container_id, restart_count: number, ..seen("app", state) }
}

async fn stored_app(world: &World) -> Value {
    world.status("pod").await["containerStatuses"][0].take()
}

async fn an_exit_is_not_recalled_across_a_run_that_ended_unseen(world: World) {
    let writer = world.writer();
    for (name, first, next) in [("ran", up(), 6), ("waited", waiting(), 7)] {
        let pod = writer.track(&world.create(name, json!({})).await).unwrap();
        pod.report([run_after(5, first, exit(137))]).unwrap().await.unwrap();
        pod.report([run_after(next, up(), Value::Null)]).unwrap().await.unwrap();
        let last = &world.status(name).await["containerStatuses"][0]["lastState"];
        assert!(last["terminated"].is_null(), "{name}: {last}");
    }
}

async fn a_failure_that_the_server_must_see_is_not_coalesced_away(world: World) {
    let spec = merged(on_failure(), json!({"spec": {"initContainers": [spec_of("init")]}}));
    let init = |id, state, last| {
        let init = container_run("init", Some(id), 0, state, last);
        status("Pending", waiting(), false).with(json!({"initContainerStatuses": [init]}))
    };
    let by_its_status = vec![init("b", exit(1), Value::Null), init("c", up(), Value::Null)];
    let by_its_last_state = vec![init("c", up(), exit_of("b", 1))];
    for (name, statuses) in [("told", by_its_status), ("restarted", by_its_last_state)] {
        world.create(name, spec.clone()).await;
        world.patch_status(name, untyped(&init("a", exit(0), Value::Null))).await;
        let before = world.pods.get(name).await.unwrap();
        let writer = world.fed_writer();
        let pod = writer.track(&before).unwrap();
        let mut tickets: Vec<_> = statuses.into_iter().map(|it| pod.publish(it).unwrap()).collect();
        tickets.pop().unwrap().await.unwrap();
        let history = world.history(&before).await;
        let exits = history.iter().map(|status| exit_code(status, "initContainerStatuses", 0));
        assert_eq!(Vec::from_iter(exits), [Some(1), None]);
    }
}

async fn the_last_exit_is_the_next_runs_last_state(world: World) {
    let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
    let failed = json!({"terminated": {"exitCode": 1, "reason": "Error"}});
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report([nth_run(0, killed.clone())]).unwrap();
    for state in [up(), up(), failed.clone()] {
        pod.report([nth_run(1, state)]).unwrap().await.unwrap();
        assert_eq!(stored_app(&world).await["lastState"], killed);
    }
    drop(writer);

    let (_writer, pod) = world.next_agent().await;
    pod.report([nth_run(1, failed.clone())]).unwrap().await.unwrap();
    assert_eq!(world.kinds(), []);
    drop(_writer);

    let (_writer, pod) = world.next_agent().await;
    for _ in 0..2 {
        pod.report([nth_run(2, up())]).unwrap().await.unwrap();
        assert_eq!(stored_app(&world).await["lastState"], failed);
    }
    assert_eq!(world.kinds().len(), 1);
}

async fn an_empty_last_state_says_that_there_is_none(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    pod.report([nth_run(0, exit(1))]).unwrap().await.unwrap();
    let next = ContainerStatus { last_state: typed(json!({})), ..nth_run(1, up()) };
    pod.report([next]).unwrap().await.unwrap();
    assert!(stored_app(&world).await["lastState"]["terminated"].is_null());
}

async fn an_exit_with_no_reason_gets_the_usual_one(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    pod.report([ContainerStatus { last_state: typed(exit(2)), ..nth_run(1, exit(0)) }])
        .unwrap()
        .await
        .unwrap();
    let stored = stored_app(&world).await;
    let reasons = ["state", "lastState"].map(|field| &stored[field]["terminated"]["reason"]);
    assert_eq!(reasons, ["Completed", "Error"]);
}

async fn a_container_with_no_state_waits(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", Value::Null)]).unwrap().await.unwrap();
    assert_eq!(stored_app(&world).await["state"]["waiting"]["reason"], "ContainerCreating");
}

async fn an_ephemeral_container_waits_once_its_generation_is_observed(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report(Report::new([seen("app", up())]).generation(1)).unwrap().await.unwrap();
    let debug = Patch::Strategic(json!({"spec": {"ephemeralContainers": [spec_of("debug")]}}));
    let params = PatchParams::default();
    world.pods.patch_subresource("ephemeralcontainers", "pod", &params, &debug).await.unwrap();
    world.settle(&writer).await;
    let state =
        async || world.status("pod").await["ephemeralContainerStatuses"][0]["state"].clone();
    if world.minor >= 33 {
        assert_eq!(state().await, Value::Null);
    }
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert_eq!(state().await, json!({"waiting": {"reason": "ContainerCreating"}}));
    pod.report([seen("debug", up())]).unwrap().await.unwrap();
    assert_eq!(state().await, up());
}

async fn the_sandboxs_reason_and_message_are_stored(world: World) {
    const TYPE: &str = "PodReadyToStartContainers";
    let (_writer, pod) = world.tracked(json!({})).await;
    let said = async || {
        let stored = world.status("pod").await;
        json!(["status", "reason", "message"].map(|field| &condition_of(&stored, TYPE)[field]))
    };
    let why =
        merged(condition(TYPE, false), json!({"reason": "NoNetwork", "message": "no address"}));
    pod.report(PodStatus::default().plus(why)).unwrap().await.unwrap();
    pod.report([seen("app", waiting())]).unwrap().await.unwrap();
    assert_eq!(said().await, json!(["False", "NoNetwork", "no address"]));
    pod.report(Report::default().sandbox(Sandbox::Ready)).unwrap().await.unwrap();
    assert_eq!(said().await, json!(["True", null, null]));
}

async fn the_generation_follows_the_spec_with_no_report(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    add_a_debug_container(&world).await;
    world.settle(&writer).await;
    let stored = world.status("pod").await;
    let observed =
        [&stored, condition_of(&stored, "Ready")].map(|it| it["observedGeneration"].as_i64());
    assert_eq!(observed, [(world.minor >= 34).then_some(2); 2]);

    world.proxy.clear_log();
    pod.report([seen("app", up())]).unwrap().await.unwrap();
    assert!(world.minor < 34 || world.kinds().is_empty());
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

/// On the stand-in alone, since the real server has these rules behind a feature gate.
#[tokio::test(start_paused = true)]
async fn a_restart_of_all_containers_is_remembered_until_each_has_run_again() {
    const NAMES: [&str; 4] = ["init", "side", "app", "done"];
    let rule =
        json!({"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [88]}});
    let side = merged(sidecar("side"), json!({"restartPolicyRules": [rule]}));
    let spec = json!({
        "restartPolicy": "Never",
        "initContainers": [spec_of("init"), side],
        "containers": [spec_of("app"), spec_of("done")],
    });
    // The agent gives all containers or only the one that changed, and may restart before any step.
    let cases = (0..8).flat_map(|step| [(false, step), (true, step)]);
    for (gives_all, restarts_at) in cases {
        let world = World::stand_in();
        let (mut _writer, mut pod) = world.tracked(json!({"spec": spec})).await;
        let mut runtime = [exit(0), up(), up(), exit(0)]
            .into_iter()
            .zip(NAMES)
            .map(|(state, name)| seen(name, state))
            .collect::<Vec<_>>();
        pod.report(runtime.clone()).unwrap().await.unwrap();

        // Each step is a container's position, its state, and who is to be started after it.
        let steps: [(usize, i32, Value, &[&str]); 7] = [
            (1, 0, exit(88), &["init", "side", "done"]),
            (2, 0, exit(143), &NAMES),
            (0, 1, up(), &["side", "app", "done"]),
            (0, 1, exit(0), &["side", "app", "done"]),
            (1, 1, up(), &["app", "done"]),
            (2, 1, up(), &["done"]),
            (3, 1, exit(0), &[]),
        ];
        for (step, (at, restart_count, state, to_start)) in steps.into_iter().enumerate() {
            let container_id = Some(format!("test://{at}-{restart_count}"));
            let container_id =
                container_id.filter(|_| restart_count > 0).or(runtime[at].container_id.take());
            runtime[at] = ContainerStatus { restart_count, container_id, ..seen(NAMES[at], state) };
            if step == restarts_at {
                (_writer, pod) = world.next_agent().await;
            }
            let given = if gives_all { runtime.clone() } else { vec![runtime[at].clone()] };
            pod.report(given).unwrap().await.unwrap();

            let stored = world.pods.get("pod").await.unwrap();
            assert_eq!(action_for(&stored), Action::Run, "step {step}");
            let due = NAMES.into_iter().filter(|name| should_restart(&stored, &pod.status(), name));
            assert_eq!(
                Vec::from_iter(due),
                to_start,
                "step {step}, with a restart at {restarts_at}"
            );
        }
        assert_eq!(world.status("pod").await["phase"], "Running");
    }
}

async fn a_pod_on_the_hosts_network_has_the_hosts_addresses(world: World) {
    let (writer, pod) = world.tracked(json!({"spec": {"hostNetwork": true}})).await;
    for addresses in [&["10.1.0.1"][..], &["10.1.0.1", "fd01::1"]] {
        let report = Report::new([seen("app", up())]).host_ips(addresses.to_vec());
        pod.report(report).unwrap().await.unwrap();
        assert_eq!(world.status("pod").await["podIPs"], listed(addresses));
    }
    // They were never the sandbox's, so they do not go with it.
    pod.report(Report::new([seen("app", exit(0))]).sandbox(Sandbox::NotReady)).unwrap();
    pod.finish().await.unwrap();
    world.settle(&writer).await;
    assert_eq!(world.status("pod").await["podIP"], "10.1.0.1");
}
