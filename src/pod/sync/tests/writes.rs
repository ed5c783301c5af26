//! How the state machine handles each answer to a write.

use super::rig::{PATIENCE, Rig, changed, refusal, stored};
use crate::api::{ApiError, Obstacle, Verb};
use crate::pod::desired::PodCall;
use crate::pod::sync::{Conclusion, Notice};
use serde_json::json;
use std::time::Duration;

#[test]
fn calls_that_coalesce_cost_one_guarded_apply_and_a_repeat_costs_none() {
    let mut rig = Rig::at_rest();
    for message in ["x", "y", "b"] {
        rig.publish(message);
    }
    assert_eq!(rig.sends(), Verb::Apply);
    assert!(rig.body().contains(r#""resourceVersion":"1""#));
    assert_eq!(rig.answer(Ok(stored(2, "b"))), Conclusion::Stored);
    rig.publish("b");
    assert_eq!(rig.done(), Conclusion::Stored);
    assert_eq!(rig.notices, [Notice::Coalesced(2), Notice::Suppressed]);
}

#[test]
fn a_forced_write_is_made_once() {
    let mut rig = Rig::at_rest();
    rig.call(PodCall::Force);
    assert_eq!(rig.sends(), Verb::Apply);
    rig.answer(Ok(stored(1, "a")));
    assert_eq!(rig.done(), Conclusion::Stored);
}

#[test]
fn after_a_write_with_no_answer_the_copy_proves_nothing() {
    let lost = Obstacle::unavailable("reset");
    for is_told in [true, false] {
        let mut rig = Rig::writing();
        if is_told {
            assert_eq!(rig.answer(Err(lost.clone().into())), Conclusion::Failed(lost.clone()));
        }
        rig.publish("a");
        assert_eq!(rig.sends(), Verb::Apply);
        // The second write clearly fails, but the first write might still have been stored.
        rig.answer(Err(Obstacle::Throttled { retry_after: PATIENCE }.into()));
        assert_eq!(rig.sends(), Verb::Apply);
    }
}

#[test]
fn a_webhook_that_is_down_has_stored_nothing() {
    let (mut rig, down) = (Rig::writing(), Obstacle::unavailable("webhook"));
    assert_eq!(rig.answer(Err(ApiError::TurnedAway(down.clone()))), Conclusion::Failed(down));
    rig.publish("a");
    assert_eq!(rig.done(), Conclusion::Stored);
}

#[test]
fn conflicts_lead_to_a_wait_then_a_patch_then_reads_and_then_backoff() {
    let mut rig = Rig::writing();
    assert_eq!(rig.answer(Err(ApiError::Conflict)), Conclusion::Again);
    assert_eq!(rig.done(), Conclusion::Wait(Some(PATIENCE)));
    rig.show(stored(2, "a"));
    assert_eq!(rig.sends(), Verb::Apply);
    rig.answer(Err(ApiError::Conflict));
    for _ in 3..8 {
        assert_eq!(rig.sends(), Verb::JsonPatch);
        assert_eq!(rig.answer(Err(ApiError::Conflict)), Conclusion::Again);
        assert_eq!(rig.sends(), Verb::Get);
        rig.answer(Ok(stored(2, "a")));
    }
    rig.sends();
    assert_eq!(rig.answer(Err(ApiError::Conflict)), Conclusion::Failed(Obstacle::Contended));
}

#[test]
fn a_conflict_needs_no_wait_if_the_watch_was_quicker() {
    let mut rig = Rig::writing();
    rig.show(stored(2, "a"));
    rig.answer(Err(ApiError::Conflict));
    assert_eq!(rig.sends(), Verb::Apply);
}

#[test]
fn what_an_apply_cannot_do_is_done_by_one_patch() {
    let leftover = changed(2, "b", json!({"status": {"reason": "Theirs"}}));
    for answer in [Err(ApiError::CannotApply), Ok(leftover)] {
        let mut rig = Rig::writing();
        assert_eq!(rig.answer(answer), Conclusion::Again);
        assert_eq!(rig.sends(), Verb::MergePatch);
        assert_eq!(rig.answer(Ok(stored(3, "b"))), Conclusion::Stored);
        rig.publish("c");
        assert_eq!(rig.sends(), Verb::Apply);
    }
}

#[test]
fn a_status_that_the_server_alters_is_reported_once_and_left() {
    let mut rig = Rig::writing();
    assert_eq!(rig.answer(Ok(stored(2, "altered"))), Conclusion::Stored);
    assert!(!rig.is_due());
    assert_eq!(rig.done(), Conclusion::Stored);
    assert_eq!(rig.notices, [Notice::Diverged]);
}

#[test]
fn a_refused_status_is_reported_once_and_sent_again_only_if_published_much_later() {
    let mut rig = Rig::writing();
    assert_eq!(rig.answer(Err(ApiError::Refused(refusal()))), Conclusion::Again);
    assert_eq!(rig.done(), Conclusion::Refused(refusal().into()));
    rig.publish("b");
    assert_eq!(rig.done(), Conclusion::Refused(refusal().into()));
    assert_eq!(rig.notices, [Notice::Refused(refusal().into())]);
    rig.now = Duration::from_secs(30);
    assert!(!rig.is_due());
    rig.publish("b");
    assert_eq!(rig.sends(), Verb::Apply);
}

#[test]
fn a_new_spec_gives_a_refused_status_another_try() {
    let mut rig = Rig::writing();
    rig.answer(Err(ApiError::Refused(refusal())));
    rig.done();
    rig.show(changed(2, "a", json!({"spec": {"priority": 1}})));
    assert_eq!(rig.sends(), Verb::Apply);
}

#[test]
fn a_missing_permission_is_reported_once_and_tried_again() {
    let mut rig = Rig::writing();
    let denied = Obstacle::NotPermitted { permission: "patch pods/status", message: "no".into() };
    for _ in 0..2 {
        assert_eq!(rig.answer(Err(denied.clone().into())), Conclusion::Failed(denied.clone()));
        rig.sends();
    }
    assert_eq!(rig.notices, [Notice::NotPermitted(denied)]);
}

#[test]
fn fields_that_the_server_lacks_cost_one_more_turn_and_no_refusal() {
    let mut rig = Rig::writing();
    assert_eq!(rig.answer(Err(ApiError::UnknownFields(Vec::new(), refusal()))), Conclusion::Again);
    assert_eq!(rig.sends(), Verb::Apply);
}
