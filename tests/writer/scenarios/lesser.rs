//! What is written in place of a refused status, or beside a stored one, tells no false story.

use crate::support::*;
use k8s_openapi::api::core::v1::ContainerStatus;
use podstatus::{Error, EventKind};
use serde_json::{Value, json};

scenarios![
    a_phase_stays_held_while_the_running_container_is_denied,
    a_reports_ticket_tells_of_a_missing_field_though_finish_follows,
    an_exit_that_finish_stored_stands_when_the_next_agent_reports_the_wait,
    an_exit_is_not_recalled_across_a_run_that_ended_unseen,
    a_container_that_an_earlier_agent_gave_up_on_stays_as_stored,
    gates_that_change_are_no_fight,
];

fn run(count: i32, state: Value, last: Value) -> ContainerStatus {
    let id = format!("test://{count}");
    let changes = json!({"restartCount": count, "containerID": id, "lastState": last});
    typed(merged(container("app", state, false), changes))
}

async fn a_phase_stays_held_while_the_running_container_is_denied(world: World) {
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report([seen("app", waiting())]).unwrap().await.unwrap();
    world.proxy.set(|sent| match String::from_utf8_lossy(&sent.body).contains("\"running\"") {
        true => Fault::status(400, "admission webhook \"a\" denied the request"),
        false => Fault::None,
    });
    pod.report([seen("app", up())]).unwrap();
    _ = pod.evict("Evicted", "bye").unwrap().await;
    assert_eq!(world.status("pod").await["phase"], "Pending");
    assert_eq!((writer.stats().held, writer.shutdown(PATIENCE).await.len()), (1, 1));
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

async fn an_exit_that_finish_stored_stands_when_the_next_agent_reports_the_wait(world: World) {
    let backing_off = || [run(0, waiting(), exit(3))];
    let (writer, pod) = world.tracked(json!({})).await;
    pod.report(backing_off()).unwrap();
    pod.evict("Evicted", "bye").unwrap();
    pod.finish().await.unwrap();
    drop(writer);
    let (_writer, pod) = world.next_agent().await;
    pod.report(backing_off()).unwrap().await.unwrap();
    assert_eq!(exit_code(&world.status("pod").await, "containerStatuses", 0), Some(3));
}

async fn an_exit_is_not_recalled_across_a_run_that_ended_unseen(world: World) {
    let writer = world.writer();
    for (name, first, next) in [("ran", up(), 6), ("waited", waiting(), 7)] {
        let pod = writer.track(&world.create(name, json!({})).await).unwrap();
        pod.report([run(5, first, exit(137))]).unwrap().await.unwrap();
        pod.report([run(next, up(), Value::Null)]).unwrap().await.unwrap();
        let last = &world.status(name).await["containerStatuses"][0]["lastState"];
        assert!(last["terminated"].is_null(), "{name}: {last}");
    }
}

async fn a_container_that_an_earlier_agent_gave_up_on_stays_as_stored(world: World) {
    let unknown = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
    let mut stored = status("Failed", unknown, false);
    stored.container_statuses.as_mut().unwrap()[0].started = Some(false);
    drop(world.published(json!({}), stored).await);
    let (_writer, pod) = world.next_agent().await;
    pod.finish_with(status("Failed", waiting(), false)).unwrap().await.unwrap();
    assert!(!world.requests().iter().any(Sent::is_write));
}

async fn gates_that_change_are_no_fight(world: World) {
    let gates = json!([{"conditionType": GATE}, {"conditionType": "example.com/shut"}]);
    let gated = json!({"spec": {"readinessGates": gates}});
    let (writer, _pod) = world.published(gated, running(true)).await;
    for open in [true, false].repeat(3) {
        world.patch_status("pod", json!({"conditions": [condition(GATE, open)]})).await;
        world.settle(&writer).await;
    }
    assert!(!world.events().iter().any(|kind| matches!(kind, EventKind::Contested { .. })));
}
