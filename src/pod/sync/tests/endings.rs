//! Tests the deletion of pods, and the replacement of a static pod's mirror pod on the server.

use super::rig::{PATIENCE, Rig, changed};
use crate::api::{ApiError, Obstacle, Verb};
use crate::pod::desired::PodCall;
use crate::pod::model::ObservedPod;
use crate::pod::sync::{Conclusion, Response, Vanished};
use serde_json::json;

fn being_deleted(version: u32, phase: &str) -> ObservedPod {
    let metadata = json!({"deletionTimestamp": "2020-01-01T00:00:00Z"});
    changed(version, "a", json!({"metadata": metadata, "status": {"phase": phase}}))
}

/// A finished pod, with its terminal phase stored and the delete under way.
fn deleting() -> Rig {
    let mut rig = Rig::at_rest();
    rig.show(being_deleted(2, "Running"));
    assert!(!rig.is_due());
    rig.call(PodCall::Finish);
    assert_eq!(rig.sends(), Verb::Apply);
    assert_eq!(rig.answer(Ok(being_deleted(3, "Failed"))), Conclusion::Again);
    assert_eq!(rig.sends(), Verb::Delete);
    rig
}

#[test]
fn a_pod_that_another_client_deletes_is_gone() {
    assert_eq!(Rig::at_rest().show_gone("uid"), Vanished::Gone);
    assert_eq!(Rig::writing().answer(Err(ApiError::Gone)), Conclusion::Gone);
}

#[test]
fn a_delete_that_succeeds_or_finds_no_pod_ends_it() {
    for result in [Ok(true), Err(ApiError::Gone)] {
        assert_eq!(
            deleting().respond(Response::Deleted(result)),
            Conclusion::Deleted { stored: true }
        );
    }
}

#[test]
fn a_finalizer_holds_the_pod_after_one_delete() {
    let mut rig = deleting();
    assert_eq!(rig.respond(Response::Deleted(Ok(false))), Conclusion::Again);
    assert_eq!(rig.done(), Conclusion::Stored);
    assert_eq!(rig.show_gone("uid"), Vanished::Deleted);
}

#[test]
fn the_watch_may_show_the_pod_go_before_the_answer() {
    let mut rig = deleting();
    assert_eq!(rig.show_gone("uid"), Vanished::Stays);
    assert_eq!(rig.respond(Response::Deleted(Ok(false))), Conclusion::Deleted { stored: true });
}

#[test]
fn a_delete_with_no_answer_is_ours_if_the_pod_then_goes_and_covers_no_later_call() {
    let mut rig = deleting();
    rig.respond(Response::Deleted(Err(Obstacle::unavailable("reset").into())));
    assert_eq!(rig.show_gone("uid"), Vanished::Stays);
    rig.call(PodCall::Force);
    assert_eq!(rig.done(), Conclusion::Deleted { stored: false });
}

#[test]
fn a_delete_that_was_turned_away_is_not_ours_if_the_pod_then_goes() {
    let (mut rig, denied) = (deleting(), Obstacle::Denied { message: "no".into() });
    let conclusion = rig.respond(Response::Deleted(Err(ApiError::TurnedAway(denied.clone()))));
    assert!(matches!(conclusion, Conclusion::Denied(why, _) if why == denied));
    assert_eq!(rig.show_gone("uid"), Vanished::Gone);
}

fn mirror(uid: &str, version: u32, message: &str) -> ObservedPod {
    let annotations = json!({"kubernetes.io/config.mirror": "hash"});
    changed(version, message, json!({"metadata": {"uid": uid, "annotations": annotations}}))
}

/// A static pod, with an apply to the mirror "first" under way.
fn static_pod() -> Rig {
    let mut rig = Rig::new();
    rig.pod.is_static = true;
    rig.show(mirror("first", 1, ""));
    rig.publish("a");
    assert_eq!(rig.sends(), Verb::Apply);
    rig
}

#[test]
fn a_static_pod_looks_for_the_next_mirror_once_and_then_waits_for_it() {
    let mut rig = static_pod();
    rig.answer(Ok(mirror("first", 2, "a")));
    assert_eq!(rig.show_gone("first"), Vanished::Stays);
    assert_eq!(rig.done(), Conclusion::Wait(Some(PATIENCE)));
    rig.now = PATIENCE;
    assert_eq!(rig.sends(), Verb::Get);
    assert_eq!(rig.answer(Err(ApiError::Gone)), Conclusion::Again);
    assert_eq!(rig.done(), Conclusion::Wait(None));
    rig.show(mirror("second", 3, ""));
    assert!(rig.is_due());
    assert_eq!(rig.sends(), Verb::Apply);
}

#[test]
fn a_mirror_that_is_shown_during_a_read_that_finds_none_is_kept() {
    let mut rig = static_pod();
    rig.answer(Err(ApiError::Gone));
    assert_eq!(rig.sends(), Verb::Get);
    rig.show(mirror("second", 2, ""));
    rig.answer(Err(ApiError::Gone));
    assert_eq!(rig.state.snapshot().observed.as_ref().unwrap().uid, "second");
}

#[test]
fn a_mirror_that_reads_find_and_writes_miss_backs_off() {
    let mut rig = static_pod();
    assert_eq!(rig.answer(Err(ApiError::Gone)), Conclusion::Again);
    assert_eq!(rig.sends(), Verb::Get);
    rig.answer(Ok(mirror("first", 1, "")));
    assert_eq!(rig.sends(), Verb::Apply);
    assert!(matches!(rig.answer(Err(ApiError::Gone)), Conclusion::Failed(Obstacle::Denied { .. })));
}

#[test]
fn a_mirror_that_a_read_found_gone_is_not_brought_back_by_a_lagging_watch() {
    let mut rig = static_pod();
    rig.answer(Err(ApiError::Gone));
    rig.sends();
    rig.answer(Err(ApiError::Gone));
    assert!(!rig.show(mirror("first", 2, "a")));
    assert_eq!(rig.done(), Conclusion::Wait(None));
}

#[test]
fn a_delete_with_no_answer_stays_ours_when_the_next_is_turned_away() {
    let mut rig = deleting();
    rig.respond(Response::Deleted(Err(Obstacle::unavailable("reset").into())));
    assert_eq!(rig.sends(), Verb::Delete);
    rig.respond(Response::Deleted(Err(Obstacle::Throttled { retry_after: PATIENCE }.into())));
    assert_eq!(rig.show_gone("uid"), Vanished::Stays);
}

#[test]
fn a_static_pods_finish_is_not_sent_to_its_next_mirror() {
    let mut rig = static_pod();
    rig.answer(Ok(mirror("first", 2, "a")));
    rig.call(PodCall::Finish);
    rig.call(PodCall::Force);
    rig.sends();
    assert_eq!(rig.answer(Ok(mirror("first", 3, "a"))), Conclusion::Stored);
    rig.show_gone("first");
    rig.show(mirror("second", 4, ""));
    assert_eq!(rig.done(), Conclusion::Stored);
}
