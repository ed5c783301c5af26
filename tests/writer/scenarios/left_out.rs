//! One field that the server refuses does not cost the rest of the status.

use crate::support::*;
use k8s_openapi::api::core::v1::ContainerStatus;
use podstatus::status::Report;
use podstatus::{Error, EventKind, Refusal};
use serde_json::{Value, json};

scenarios![
    all_but_a_refused_field_is_stored_through_the_pods_life,
    only_the_container_at_fault_loses_the_field,
    a_field_that_is_mended_is_stored,
    a_refused_address_leaves_the_last_one,
    a_refusal_that_names_no_field_costs_only_the_details,
    a_condition_of_an_invalid_type_costs_only_itself,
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
