//! What a refused status does, and does not, hold up.

use crate::support::*;
use k8s_openapi::api::core::v1::PodStatus;
use podstatus::{Error, EventKind, Refusal};
use serde_json::json;

scenarios![
    a_refused_status_is_reported_once_and_the_next_one_lands,
    a_refused_status_keeps_neither_a_partial_one_nor_finish_from_landing,
    a_gate_is_followed_while_a_status_is_refused,
    a_failed_probe_lands_while_a_status_is_refused,
    drift_is_repaired_while_a_status_is_refused,
    a_refused_status_after_fail_fails_its_ticket,
    finish_with_a_phase_that_the_server_rules_out_is_reported,
    a_status_with_no_phase_lands_after_another_client_ends_the_pod,
    fail_before_the_first_list_does_not_block_later_statuses,
    odd_statuses_are_stored_or_refused,
];

/// Has the server refuse `status`, with no word of which field is at fault.
fn unreadable(world: &World, status: PodStatus) -> PodStatus {
    world.proxy.set(|sent| match String::from_utf8_lossy(&sent.body).contains("nonsense") {
        true => Fault::status(400, "cannot decode nonsense"),
        false => Fault::None,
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

async fn drift_is_repaired_while_a_status_is_refused(world: World) {
    let (writer, pod) = world.published(json!({}), running(true)).await;
    assert!(pod.publish(unreadable(&world, running(true))).unwrap().await.is_err());
    world.patch_status("pod", json!({"conditions": [condition("Ready", false)]})).await;
    world.settle(&writer).await;
    assert!(is_ready(&world.status("pod").await), "not repaired");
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

async fn fail_before_the_first_list_does_not_block_later_statuses(world: World) {
    let created = world.create("pod", never()).await;
    world.patch_status("pod", untyped(&exited(0))).await;
    let writer = world.fed_writer();
    let pod = writer.track(&created).unwrap();
    assert!(pod.fail("DeadlineExceeded", "late").unwrap().await.is_err());
    assert_eq!(pod.publish(exited(0).saying("done")).unwrap().await, Ok(()));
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
