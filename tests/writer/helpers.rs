//! The public helpers of `status`, where the kubelet's traces do not reach.

use crate::support::*;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use podstatus::Level;
use podstatus::status::{self, Action, Change, TerminationSources, termination_message};
use serde_json::{Value, json};

fn derived(spec: Value, status: Value) -> Value {
    untyped(&status::derive(&typed(pod_json("pod", json!({"spec": spec}))), typed(status)))
}

#[test]
fn a_missing_container_status_is_pending_and_unready() {
    let status = derived(json!({}), json!({}));
    assert_eq!(
        [&status["phase"], &condition_of(&status, "Ready")["reason"]],
        ["Pending", "ContainersNotReady"]
    );
}

#[test]
fn a_containers_own_restart_policy_decides_the_phase() {
    for (pod_policy, own_policy, phase) in
        [("Always", "Never", "Failed"), ("Never", "OnFailure", "Running")]
    {
        let spec = json!({"restartPolicy": pod_policy, "containers": [merged(spec_of("app"), json!({"restartPolicy": own_policy}))]});
        assert_eq!(
            derived(spec, json!({"containerStatuses": [container("app", exit(1), false)]}))["phase"],
            phase
        );
    }
}

#[test]
fn a_started_container_keeps_the_pod_initialized_through_a_sidecar_restart() {
    let spec =
        json!({"initContainers": [merged(spec_of("side"), json!({"restartPolicy": "Always"}))]});
    let seen = json!({
        "initContainerStatuses": [container("side", exit(1), false)],
        "containerStatuses": [container("app", up(), true)],
    });
    let status = derived(spec, seen);
    assert_eq!(
        [&status["phase"], &condition_of(&status, "Initialized")["status"]],
        ["Running", "True"]
    );
    assert!(!is_ready(&status));
}

#[test]
fn a_container_that_is_left_out_counts_as_the_pod_has_it() {
    let spec = json!({"restartPolicy": "Never", "initContainers": [spec_of("init")], "containers": [spec_of("app"), spec_of("done")]});
    let stored = json!({"containerStatuses": [container("done", exit(0), false)]});
    let pod = typed(pod_json("pod", json!({"spec": spec, "status": stored})));
    for (state, phase) in [(up(), "Running"), (exit(0), "Succeeded")] {
        let seen = typed(json!({"containerStatuses": [container("app", state, true)]}));
        let status = untyped(&status::derive(&pod, seen));
        assert_eq!(status["phase"], phase);
        assert!(!is_ready(&status));
    }
}

#[test]
fn a_restart_of_all_containers_is_no_failure() {
    let rule =
        json!({"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [88]}});
    let trigger =
        merged(spec_of("app"), json!({"restartPolicy": "Never", "restartPolicyRules": [rule]}));
    let spec = json!({"restartPolicy": "Never", "initContainers": [spec_of("init")], "containers": [trigger, spec_of("b")]});
    let removed = json!({"lastState": {"terminated": {"exitCode": 137, "reason": "RestartingAllContainers"}}});
    let [init, app, b] =
        ["init", "app", "b"].map(|name| merged(container(name, waiting(), false), removed.clone()));
    let seen = json!({"initContainerStatuses": [init], "containerStatuses": [app, b]});
    let status = derived(spec, seen);
    assert_eq!(
        [&status["phase"], &condition_of(&status, "Initialized")["status"]],
        ["Running", "True"]
    );
}

#[test]
fn after_a_reboot_the_pod_initialises_again() {
    let sidecar = merged(spec_of("init"), json!({"restartPolicy": "Always"}));
    let starting = merged(container("init", up(), false), json!({"started": false}));
    let seen = |app| json!({"initContainerStatuses": [starting], "containerStatuses": [app]});
    let status =
        derived(json!({"initContainers": [sidecar]}), seen(container("app", exit(255), false)));
    assert_eq!(status["phase"], "Pending");

    let waits = merged(container("app", waiting(), false), json!({"lastState": exit(255)}));
    let status = derived(json!({"initContainers": [spec_of("init")]}), seen(waits));
    let initialized = condition_of(&status, "Initialized");
    assert_eq!(
        [&initialized["status"], &initialized["message"]],
        ["False", "containers with incomplete status: [init]"]
    );
}

#[test]
fn a_derived_status_has_the_pods_generation_and_is_scheduled() {
    let pod = typed(pod_json("pod", json!({"metadata": {"generation": 2}})));
    let status = untyped(&status::derive(&pod, running(true)));
    assert_eq!(status["observedGeneration"], 2);
    for type_ in ["Initialized", "Ready", "ContainersReady", "PodScheduled"] {
        let condition = condition_of(&status, type_);
        assert_eq!(
            json!([condition["status"], condition["observedGeneration"]]),
            json!(["True", 2])
        );
    }
}

#[test]
fn a_termination_message_is_the_end_of_the_file_or_else_of_the_log() {
    let file = format!("start{}", "€".repeat(2000));
    assert_eq!(termination_message(TerminationSources::file(file.as_bytes())), "€".repeat(1365));

    let from_log = |log: &str, code, policy| {
        termination_message(TerminationSources::file(b"").log(log.as_bytes(), code, Some(policy)))
    };
    assert_eq!(from_log(&"a\n".repeat(100), 1, "FallbackToLogsOnError"), "a\n".repeat(80));
    assert_eq!(from_log(&"a".repeat(5000), 1, "FallbackToLogsOnError").len(), 2048);
    assert_eq!([from_log("a", 0, "FallbackToLogsOnError"), from_log("a", 1, "File")], ["", ""]);
    assert!(termination_message(TerminationSources::file(&[0xff; 5000])).len() <= 4096);
}

#[test]
fn the_built_in_classifier_gives_the_documented_levels() {
    let failing = || running(false).with(json!({"phase": "Failed"}));
    let cases: [(PodStatus, PodStatus, Level); 10] = [
        (running(false), running(true), Level::Critical),
        (running(true), running(false), Level::Critical),
        (running(false), exited(0), Level::Critical),
        (failing(), exited(1), Level::Critical),
        (running(false), running(false).with(json!({"podIPs": [{"ip": "10.0.0.1"}]})), Level::High),
        (status("Pending", up(), false), running(false), Level::High),
        (status("Running", waiting(), false), running(false), Level::High),
        (running(false), status("Running", exit(1), false), Level::High),
        (status("Running", exit(1), false), status("Running", waiting(), false), Level::Normal),
        (running(true), running(true).saying("hello"), Level::Normal),
    ];
    for (number, (previous, next, level)) in cases.iter().enumerate() {
        assert_eq!(Change::new(previous, next).default_level(), *level, "case {number}");
    }
}

#[test]
fn a_pod_is_run_until_it_is_deleted_or_has_nothing_left_to_do() {
    let done = json!({"containerStatuses": [container("app", exit(0), false)]});
    let mirror = json!({"annotations": {"kubernetes.io/config.mirror": "hash"}});
    for (changes, action) in [
        (json!({}), Action::Run),
        (json!({"status": done}), Action::Run),
        (merged(never(), json!({"status": done})), Action::Stop),
        (json!({"status": {"phase": "Failed"}}), Action::Stop),
        (json!({"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}}), Action::Stop),
        (json!({"metadata": mirror, "status": {"phase": "Failed"}}), Action::Ignore),
    ] {
        assert_eq!(
            status::action_for(&typed(pod_json("pod", changes.clone()))),
            action,
            "{changes}"
        );
    }
}

#[test]
fn a_container_restarts_by_its_own_rules_and_then_by_the_pods_policy() {
    let on = |code, action| json!([{"action": action, "exitCodes": {"operator": "In", "values": [code]}}]);
    let own = |name, policy, rules| {
        merged(spec_of(name), json!({"restartPolicy": policy, "restartPolicyRules": rules}))
    };
    let spec = json!({
        "restartPolicy": "OnFailure",
        "initContainers": [spec_of("init"), own("side", "Always", Value::Null)],
        "containers": [spec_of("app"), own("ruled", "Never", on(7, "Restart")), own("all", "Never", on(8, "RestartAllContainers")), spec_of("busy")],
        "ephemeralContainers": [spec_of("debug")],
    });
    let pod: Pod = typed(pod_json("pod", json!({"spec": spec})));
    let after = |code| -> PodStatus {
        let exited = |name| container(name, exit(code), false);
        typed(json!({
            "initContainerStatuses": [container("init", exit(0), true), exited("side")],
            "containerStatuses": [exited("app"), exited("ruled"), exited("all"), container("busy", up(), true)],
            "ephemeralContainerStatuses": [exited("debug")],
        }))
    };
    let restarted = |pod: &Pod, status: PodStatus| {
        let names = ["init", "side", "app", "ruled", "all", "busy", "debug", "unknown"];
        Vec::from_iter(names.into_iter().filter(|name| status::should_restart(pod, &status, name)))
    };
    assert_eq!(restarted(&pod, after(0)), ["side"]);
    assert_eq!(restarted(&pod, after(1)), ["side", "app"]);
    assert_eq!(restarted(&pod, after(7)), ["side", "app", "ruled"]);
    assert_eq!(restarted(&pod, after(8)), ["init", "side", "app", "ruled", "all"]);

    assert_eq!(restarted(&pod, after(1).with(json!({"phase": "Failed"}))), [""; 0]);
    let deleted = json!({"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z"}});
    assert_eq!(restarted(&typed(merged(untyped(&pod), deleted)), after(1)), [""; 0]);
}

#[test]
fn a_restart_of_all_containers_runs_each_init_container_once() {
    let rule =
        json!({"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [8]}});
    let app =
        merged(spec_of("app"), json!({"restartPolicy": "Never", "restartPolicyRules": [rule]}));
    let spec = json!({"initContainers": [spec_of("init")], "containers": [app]});
    let pod: Pod = typed(pod_json("pod", json!({"spec": spec})));
    let ended = |name, code, (second, restarts): (Option<u8>, u8)| {
        let at = second.map(|second| format!("2020-01-01T00:00:{second:02}Z"));
        let state = json!({"terminated": {"exitCode": code, "finishedAt": at}});
        merged(container(name, state, false), json!({"restartCount": restarts}))
    };
    // When each of the two ended, and after how many restarts.
    for (init, app, runs_again) in [
        ((Some(1), 0), (Some(5), 0), true),
        ((Some(1), 4), (Some(5), 0), true),
        ((Some(6), 1), (Some(5), 3), false),
        ((Some(5), 0), (Some(5), 0), true),
        ((Some(5), 1), (Some(5), 0), false),
        ((None, 1), (None, 1), true),
        ((None, 2), (None, 1), false),
    ] {
        let (inits, apps) = ([ended("init", 0, init)], [ended("app", 8, app)]);
        let status = typed(json!({"initContainerStatuses": inits, "containerStatuses": apps}));
        assert_eq!(status::should_restart(&pod, &status, "init"), runs_again, "{init:?}, {app:?}");
        assert!(status::should_restart(&pod, &status, "app"));
    }
}
