//! Refusals: what is stored in place of a refused status, and what the caller is told.

use super::common::{MINE, container_run, status_with};
use crate::support::*;
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use k8s_openapi::jiff::Timestamp;
use podstatus::status::{MAX_STATUS_BYTES, Report, derive};
use podstatus::{Error, EventKind, Refusal};
use serde_json::{Value, json};

scenarios![
    a_refused_status_is_reported_once_and_the_next_one_lands,
    a_refused_status_keeps_neither_a_partial_one_nor_finish_from_landing,
    a_gate_is_followed_while_a_status_is_refused,
    a_failed_probe_lands_while_a_status_is_refused,
    an_exit_and_its_phase_land_though_their_own_time_and_words_are_refused,
    a_refused_status_after_fail_fails_its_ticket,
    finish_with_a_phase_that_the_server_rules_out_is_reported,
    a_status_with_no_phase_lands_after_another_client_ends_the_pod,
    odd_statuses_are_stored_or_refused,
    an_update_takes_back_the_bad_news_of_a_refused_one,
    an_update_that_agrees_with_a_refused_status_leaves_the_pod_unready,
    all_but_a_refused_field_is_stored_through_the_pods_life,
    only_the_container_at_fault_loses_the_field,
    a_field_that_is_mended_is_stored,
    a_refused_address_leaves_the_last_one,
    a_refusal_that_names_no_field_costs_only_the_details,
    a_condition_of_an_invalid_type_costs_only_itself,
    a_reports_ticket_tells_of_a_missing_field_though_finish_follows,
    a_refusal_by_the_rules_leaves_a_dead_pod_unready,
    a_refusal_by_the_server_leaves_a_dead_pod_unready_whatever_its_id,
    a_refusal_after_a_restart_leaves_a_dead_pod_unready,
    a_passed_probe_ends_the_doubt_about_a_running_container,
    a_terminal_phase_lands_though_the_server_refuses_the_rest,
    another_clients_phase_stands_beside_the_real_exit,
    an_exit_is_kept_from_a_status_that_another_clients_phase_rules_out,
    a_refused_report_leaves_a_dead_pod_unready,
];

const TOO_HIGH: i64 = 3_000_000_001;

fn run_as(name: &str, uid: i64, state: Value) -> ContainerStatus {
    let user = json!({"user": {"linux": {"uid": uid, "gid": 0}}});
    typed(merged(container(name, state, false), user))
}

#[track_caller]
fn left_out(outcome: Result<(), Error>) -> Vec<String> {
    match outcome {
        Err(Error::Refused(Refusal::ByServer { left_out, .. })) => left_out,
        other => panic!("{other:?}"),
    }
}

/// Has the server refuse `status`, with no word of which field is at fault.
fn unreadable(world: &World, status: PodStatus) -> PodStatus {
    world.proxy.set(|sent| {
        if String::from_utf8_lossy(&sent.body).contains("nonsense") {
            Fault::status(400, "cannot decode nonsense")
        } else {
            Fault::None
        }
    });
    status.with(json!({"podIP": "nonsense"}))
}

async fn a_refused_status_is_reported_once_and_the_next_one_lands(world: World) {
    let (writer, pod) = world.published(json!({}), running(false)).await;
    for _ in 0..3 {
        let error = pod.publish(unreadable(&world, running(true))).unwrap().await.unwrap_err();
        assert!(
            matches!(&error, Error::Refused(Refusal::ByServer { code: 400, message, .. }) if message.contains("nonsense"))
        );
        assert_eq!(writer.flush(PATIENCE).await[0].error, error);
    }
    world.settle(&writer).await;
    assert!(
        world.kinds() == [usual_write()] && matches!(world.events()[..], [EventKind::Refused(_)])
    );
    pod.publish(running(true).with(json!({"podIP": "10.0.0.1"}))).unwrap().await.unwrap();
    assert_eq!(writer.flush(PATIENCE).await, []);
}

async fn a_refused_status_keeps_neither_a_partial_one_nor_finish_from_landing(world: World) {
    let (writer, pod) = world.published(never(), running(false)).await;
    pod.publish(unreadable(&world, running(true))).unwrap();
    pod.publish(running(true).saying("no address given")).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["message"], "no address given");

    pod.publish(exited(0).with(json!({"podIP": "nonsense"}))).unwrap();
    pod.finish().await.unwrap();
    world.settle(&writer).await;
    let status = world.status("pod").await;
    assert_eq!(
        (&status["phase"], exit_code(&status, "containerStatuses", 0)),
        (&json!("Succeeded"), Some(0))
    );
    assert!(!is_ready(&status));
}

async fn a_gate_is_followed_while_a_status_is_refused(world: World) {
    let gated = json!({"spec": {"readinessGates": [{"conditionType": GATE}]}});
    let (writer, pod) = world.published(gated, running(true)).await;
    world.patch_status("pod", json!({"conditions": [condition(GATE, true)]})).await;
    until(async || is_ready(&world.status("pod").await)).await;
    assert!(pod.publish(unreadable(&world, running(true))).unwrap().await.is_err());
    world.patch_status("pod", json!({"conditions": [condition(GATE, false)]})).await;
    world.settle(&writer).await;
    assert!(!is_ready(&world.status("pod").await), "Ready behind a closed gate");
}

async fn a_failed_probe_lands_while_a_status_is_refused(world: World) {
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    assert!(pod.publish(unreadable(&world, running(true))).unwrap().await.is_err());
    let outcome = pod.set_container_ready(APP_ID, false).await;
    assert!(!is_ready(&world.status("pod").await), "still Ready: {outcome:?}");
}

async fn an_exit_and_its_phase_land_though_their_own_time_and_words_are_refused(world: World) {
    let (_writer, pod) = world.published(never(), running(true)).await;
    let mut ending = exited(3).saying("\u{1}".repeat(900_000));
    let state = ending.container_statuses.as_mut().unwrap()[0].state.as_mut().unwrap();
    state.terminated.as_mut().unwrap().finished_at = Some(Timestamp::MIN.into());
    assert!(pod.publish(ending).unwrap().await.is_err());
    let stored = world.status("pod").await;
    assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(3));
    assert!(stored["phase"] == "Failed" && !is_ready(&stored));
}

async fn a_refused_status_after_fail_fails_its_ticket(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    pod.fail("Evicted", "bye").unwrap().await.unwrap();
    let outcome = pod.publish(unreadable(&world, running(false))).unwrap().await;
    let left = writer.flush(PATIENCE).await;
    assert!(outcome.is_err(), "ticket {outcome:?}, flush {left:?}, {}", world.status("pod").await);
}

async fn finish_with_a_phase_that_the_server_rules_out_is_reported(world: World) {
    let created = world.create("pod", never()).await;
    world.patch_status("pod", untyped(&exited(1))).await;
    let writer = world.fed_writer();
    let outcome = match writer.track(&created).unwrap().finish_with(exited(0)) {
        Ok(ticket) => ticket.await,
        Err(error) => Err(error),
    };
    assert_eq!(world.status("pod").await["phase"], "Failed");
    assert!(outcome.is_err() || !world.events().is_empty(), "Succeeded was dropped in silence");
}

async fn a_status_with_no_phase_lands_after_another_client_ends_the_pod(world: World) {
    let (writer, pod) = world.published(never(), running(true)).await;
    world.patch_status("pod", json!({"phase": "Failed"})).await;
    world.settle(&writer).await;
    assert_eq!(pod.publish(exited(1).with(json!({"phase": null}))).unwrap().await, Ok(()));
}

/// Each is stored or refused, by an apply and by a patch, and none is retried for ever.
async fn odd_statuses_are_stored_or_refused(world: World) {
    let app =
        |changes| json!({"containerStatuses": [merged(container("app", up(), true), changes)]});
    let cases = [
        app(json!({"allocatedResources": {"cpu": "lots"}})),
        app(json!({"allocatedResources": {"cpu": ""}})),
        app(json!({"resources": {"limits": {"cpu": "1n", "memory": "9e30"}}})),
        app(
            json!({"volumeMounts": [{"name": "a", "mountPath": "/a"}, {"name": "b", "mountPath": "/a"}]}),
        ),
        app(json!({"allocatedResourcesStatus": [{"name": "a"}, {"name": "a"}]})),
        app(json!({"state": {"running": {"startedAt": "0000-01-01T00:00:00Z"}}})),
        app(json!({"name": ""})),
        app(json!({"user": {"linux": {"uid": -1, "gid": 0}}})),
        json!({"podIP": "010.0.0.1"}),
        json!({"podIP": "FD00:0::1"}),
        json!({"podIPs": [{"ip": "10.0.0.1"}, {"ip": "10.0.0.2"}]}),
        json!({"observedGeneration": -1}),
        json!({"conditions": [{"type": "Ready", "status": ""}]}),
    ];
    let writer = world.writer();
    for (number, case) in cases.iter().enumerate() {
        for by_patch in [false, true] {
            let name = format!("pod-{number}-{by_patch}");
            let created = world.create(&name, json!({})).await;
            if by_patch {
                let stale = json!({"conditions": [condition("PodResizePending", true)]});
                world.patch_status(&name, stale).await;
            }
            let pod = writer.track(&created).unwrap();
            world.proxy.clear_log();
            let ticket = pod.publish(running(true).with(case.clone())).unwrap();
            let outcome = ticket.await;
            assert!(matches!(outcome, Ok(()) | Err(Error::Refused(_))), "{case}: {outcome:?}");
            assert!(world.kinds().iter().filter(|kind| **kind != Kind::Get).count() <= 3, "{case}");
            assert!(!format!("{outcome:?}").contains("duplicate entries"), "{outcome:?}");
        }
    }
}

async fn an_update_takes_back_the_bad_news_of_a_refused_one(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    let set_ready = |status: &mut PodStatus, ready: bool| {
        status.container_statuses.as_mut().unwrap()[0].ready = ready;
    };
    for is_about_a_container in [true, false] {
        let refused = pod.update(|status| {
            set_ready(status, !is_about_a_container);
            status.conditions = running(false).plus(condition(MINE, true)).conditions;
        });
        assert!(matches!(refused, Err(Error::Refused(Refusal::ConditionNotOwned { .. }))));
        pod.update(|status| status.message = Some(is_about_a_container.to_string())).unwrap();
        writer.flush(PATIENCE).await;
        assert!(!is_ready(&world.status("pod").await));

        let mended = pod.update(|status| {
            set_ready(status, true);
            status.conditions = running(true).conditions;
        });
        mended.unwrap().await.unwrap();
        assert!(is_ready(&world.status("pod").await));
    }
}

async fn an_update_that_agrees_with_a_refused_status_leaves_the_pod_unready(world: World) {
    let (_writer, pod) = world.published(json!({}), running(true)).await;
    let too_long = "x".repeat(podstatus::status::MAX_STATUS_BYTES);
    let dead = status("Running", exit(1), false);
    assert!(pod.publish(dead.clone().saying(&too_long)).is_err());
    let exited =
        pod.update(|status| status.container_statuses.clone_from(&dead.container_statuses));
    exited.unwrap().await.unwrap();
    pod.set_container_ready(APP_ID, true).await.unwrap();
    assert!(!is_ready(&world.status("pod").await));

    pod.publish(running(true).with(json!({"containerStatuses": null}))).unwrap();
    let unready = PodStatus { conditions: running(false).conditions, ..PodStatus::default() };
    assert!(pod.publish(unready.saying(&too_long)).is_err());
    pod.set_condition(typed(condition("ContainersReady", false))).unwrap().await.unwrap();
    assert!(!is_ready(&world.status("pod").await));
}

async fn all_but_a_refused_field_is_stored_through_the_pods_life(world: World) {
    let (_writer, pod) = world.tracked(never()).await;
    let seen = Report::new([run_as("app", TOO_HIGH, up())]).pod_ips(["10.0.0.5"]);
    let outcome = pod.report(seen).unwrap().await;
    let stored = world.status("pod").await;
    assert_eq!([&stored["phase"], &stored["podIP"]], ["Running", "10.0.0.5"]);
    assert!(is_ready(&stored) && stored["containerStatuses"][0]["user"].is_null());
    assert_eq!(left_out(outcome), ["containerStatuses[app].user"]);

    pod.report([run_as("app", TOO_HIGH, exit(3))]).unwrap();
    pod.finish().await.unwrap();
    let stored = world.status("pod").await;
    assert_eq!(stored["phase"], "Failed");
    assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(3));
    let refused = |kind: &EventKind| kind.to_string().contains("containerStatuses[app].user");
    assert!(matches!(&world.events()[..], [only] if refused(only)), "{:?}", world.events());
    assert!(world.kinds().len() <= 4, "the field was sent more than once: {:?}", world.kinds());
}

async fn only_the_container_at_fault_loses_the_field(world: World) {
    let three = json!({"spec": {"containers": (["c", "b", "a"].map(spec_of))}});
    let (_writer, pod) = world.tracked(three).await;
    let seen = [("c", -1), ("a", 7), ("b", TOO_HIGH)].map(|(name, uid)| run_as(name, uid, up()));
    let outcome = pod.report(seen).unwrap().await;
    let stored = world.status("pod").await;
    let uids = [0, 1, 2].map(|at| stored["containerStatuses"][at]["user"]["linux"]["uid"].as_i64());
    assert_eq!((uids, world.kinds().len()), ([Some(7), None, None], 2));
    assert_eq!(left_out(outcome), ["containerStatuses[b].user", "containerStatuses[c].user"]);
}

async fn a_field_that_is_mended_is_stored(world: World) {
    let (_writer, pod) = world.tracked(json!({})).await;
    assert!(pod.report([run_as("app", TOO_HIGH, up())]).unwrap().await.is_err());
    pod.report([run_as("app", 7, up())]).unwrap().await.unwrap();
    assert_eq!(world.status("pod").await["containerStatuses"][0]["user"]["linux"]["uid"], 7);
}

async fn a_refused_address_leaves_the_last_one(world: World) {
    let first = running(false).with(json!({"hostIP": "10.1.0.1"}));
    let (writer, pod) = world.published(json!({}), first).await;
    let bad = running(true).saying("new").with(json!({"hostIP": "nonsense"}));
    let outcome = pod.publish(bad).unwrap().await;
    world.patch_status("pod", json!({"message": "theirs"})).await;
    world.settle(&writer).await;
    let stored = world.status("pod").await;
    assert_eq!([&stored["hostIP"], &stored["message"]], ["10.1.0.1", "new"]);
    assert!(is_ready(&stored));
    assert_eq!(left_out(outcome), ["hostIPs"]);
}

async fn a_refusal_that_names_no_field_costs_only_the_details(world: World) {
    let (_writer, pod) = world.tracked(never()).await;
    let odd = |state| {
        let amount = json!({"allocatedResources": {"cpu": "lots"}});
        [typed(merged(container("app", state, false), amount))]
    };
    let outcome = pod.report(odd(up())).unwrap().await;
    assert!(is_ready(&world.status("pod").await));
    assert_eq!(left_out(outcome), ["containerStatuses[app].allocatedResources"]);
    pod.report(odd(exit(3))).unwrap();
    pod.finish().await.unwrap();
    assert_eq!(exit_code(&world.status("pod").await, "containerStatuses", 0), Some(3));
}

async fn a_condition_of_an_invalid_type_costs_only_itself(world: World) {
    let writer = world.start(world.config().own_condition("not a name").own_condition("fine"));
    let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
    let status = running(true).plus(condition("not a name", true)).plus(condition("fine", true));
    let outcome = pod.publish(status).unwrap().await;
    let stored = world.status("pod").await;
    assert!(is_ready(&stored) && condition_of(&stored, "fine")["status"] == "True");
    assert_eq!(left_out(outcome), ["conditions[not a name]"]);
}

async fn a_reports_ticket_tells_of_a_missing_field_though_finish_follows(world: World) {
    let user = json!({"user": {"linux": {"uid": 3_000_000_001_i64, "gid": 0}}});
    for (name, is_deleted) in [("stays", false), ("goes", true)] {
        let created = world.create(name, never()).await;
        if is_deleted {
            world.delete(name, 30).await;
        }
        let writer = world.fed_writer();
        let pod = writer.track(&created).unwrap();
        let last = typed(merged(container("app", exit(3), false), user.clone()));
        let (reported, finished) = (pod.report([last]).unwrap(), pod.finish());
        assert_eq!(finished.await, Ok(()));
        assert!(
            matches!(reported.await, Err(Error::Refused(why)) if why.to_string().contains("user"))
        );
        assert_eq!(writer.shutdown(PATIENCE).await.len(), usize::from(!is_deleted));
    }
}

async fn a_refusal_by_the_rules_leaves_a_dead_pod_unready(world: World) {
    let dead =
        || status_with("Running", container_run("app", Some("another"), 1, exit(1), Value::Null));
    let (writer, pod) = world.published(json!({}), running(true)).await;
    assert!(pod.publish(dead().saying("x".repeat(MAX_STATUS_BYTES))).is_err());
    pod.set_container_ready(APP_ID, true);
    assert!(pod.publish(running(true).saying("x".repeat(MAX_STATUS_BYTES))).is_err());
    world.patch_status("pod", json!({"conditions": [condition("Ready", true)]})).await;
    world.settle(&writer).await;
    assert!(!is_ready(&world.status("pod").await));

    pod.publish(running(true)).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await), "an accepted status ends the doubt");
}

async fn a_refusal_by_the_server_leaves_a_dead_pod_unready_whatever_its_id(world: World) {
    let writer = world.writer();
    for (name, id, state) in
        [("a", None, waiting()), ("b", Some("new"), up()), ("c", Some("new"), exit(1))]
    {
        let pod = writer.track(&world.create(name, json!({})).await).unwrap();
        pod.publish(running(true)).unwrap().await.unwrap();
        let refused = status_with("Running", container_run("app", id, 1, state, Value::Null))
            .with(json!({"podIP": "nonsense"}));
        assert!(pod.publish(refused).unwrap().await.is_err());
        pod.set_container_ready(APP_ID, true);
        world.settle(&writer).await;
        assert!(!is_ready(&world.status(name).await), "{name}");
    }
}

/// The refusal comes from the server's copy, which another client has ended.
async fn a_refusal_after_a_restart_leaves_a_dead_pod_unready(world: World) {
    let created = world.create("pod", json!({})).await;
    world.patch_status("pod", untyped(&running(true).with(json!({"phase": "Failed"})))).await;
    let writer = world.fed_writer();
    let ticket = writer.track(&created).unwrap().publish(status("Running", exit(1), false));
    assert!(ticket.unwrap().await.is_err());
    assert!(!is_ready(&world.status("pod").await));
}

async fn a_passed_probe_ends_the_doubt_about_a_running_container(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    assert!(pod.publish(running(false).saying("x".repeat(MAX_STATUS_BYTES))).is_err());
    writer.flush(PATIENCE).await;
    assert!(!is_ready(&world.status("pod").await));
    pod.set_container_ready(APP_ID, true).await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

async fn a_terminal_phase_lands_though_the_server_refuses_the_rest(world: World) {
    let (_writer, pod) = world.published(never(), running(true)).await;
    assert!(pod.publish(exited(3).with(json!({"podIP": "nonsense"}))).unwrap().await.is_err());
    let stored = world.status("pod").await;
    assert_eq!(stored["phase"], "Failed");
    assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(3));
}

async fn another_clients_phase_stands_beside_the_real_exit(world: World) {
    let writer = world.writer();
    for (name, knows) in [("fresh", true), ("stale", false)] {
        let created = world.create(name, never()).await;
        let pod = writer.track(&created).unwrap();
        pod.publish(running(true)).unwrap().await.unwrap();
        world.patch_status(name, json!({"phase": "Succeeded"})).await;
        world.settle(&writer).await;

        let copy = if knows { world.pods.get(name).await.unwrap() } else { created };
        let seen = typed(json!({"containerStatuses": [container("app", exit(143), false)]}));
        pod.finish_with(derive(&copy, seen)).unwrap().await.unwrap();
        let stored = world.status(name).await;
        assert_eq!(stored["phase"], "Succeeded");
        assert_eq!(exit_code(&stored, "containerStatuses", 0), Some(143));
        assert_eq!(condition_of(&stored, "Ready")["reason"], "PodCompleted");
    }
    let overruled = |event: &EventKind| matches!(event, EventKind::Refused(Refusal::PhaseIsFinal { published, .. }) if published == "Failed");
    assert_eq!(world.events().into_iter().filter(overruled).count(), 1);
}

async fn an_exit_is_kept_from_a_status_that_another_clients_phase_rules_out(world: World) {
    let (writer, pod) = world.published(never(), running(true)).await;
    world.patch_status("pod", json!({"phase": "Succeeded"})).await;
    world.settle(&writer).await;
    assert!(pod.publish(exited(143)).is_err());
    pod.finish().await.unwrap();
    assert_eq!(exit_code(&world.status("pod").await, "containerStatuses", 0), Some(143));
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
