//! What the watches show, and when the pod is read.

use super::rig::{PATIENCE, Rig, changed, stored};
use crate::api::{ApiError, Verb};
use crate::object::Origin;
use crate::pod::model::{ObservedPod, StoredStatus};
use crate::pod::sync::{Conclusion, Notice};
use serde_json::json;

#[test]
fn a_pod_that_is_not_shown_is_waited_for_and_then_read() {
    let mut rig = Rig::new();
    assert_eq!(rig.done(), Conclusion::Wait(Some(PATIENCE)));
    assert!(!rig.is_due());
    rig.now = PATIENCE;
    assert_eq!(rig.sends(), Verb::Get);
    assert_eq!(rig.answer(Ok(stored(1, "a"))), Conclusion::Again);
    assert_eq!(rig.done(), Conclusion::Stored);
}

#[test]
fn an_event_ends_the_wait() {
    let mut rig = Rig::new();
    rig.done();
    assert!(rig.show(stored(1, "a")));
    assert!(rig.is_due());
    assert_eq!(rig.done(), Conclusion::Stored);
}

#[test]
fn a_get_that_is_turned_away_is_followed_by_a_list() {
    let mut rig = Rig::new();
    rig.now = PATIENCE;
    rig.sends();
    assert_eq!(rig.answer(Err(ApiError::Hidden)), Conclusion::Again);
    assert_eq!(rig.sends(), Verb::List);
    assert_eq!(rig.answer(Err(ApiError::Gone)), Conclusion::Gone);
}

#[test]
fn a_read_that_finds_another_uid_finds_the_pod_gone() {
    let mut rig = Rig::new();
    rig.now = PATIENCE;
    rig.sends();
    assert_eq!(
        rig.answer(Ok(changed(1, "a", json!({"metadata": {"uid": "new"}})))),
        Conclusion::Gone
    );
}

#[test]
fn an_old_event_or_one_about_the_metadata_changes_nothing() {
    let mut rig = Rig::at_rest();
    assert!(!rig.show(stored(3, "a")));
    assert!(!rig.show(stored(2, "theirs")));
    assert!(!rig.is_due());
}

#[test]
fn another_clients_change_is_repaired() {
    let mut rig = Rig::at_rest();
    assert!(rig.show(stored(2, "theirs")));
    assert!(rig.is_due());
    assert_eq!(rig.sends(), Verb::Apply);
    assert_eq!(rig.answer(Ok(stored(3, "a"))), Conclusion::Stored);
    assert_eq!(rig.notices, [Notice::Repaired]);
}

#[test]
fn what_is_shown_during_a_write_is_looked_at_after_it() {
    for (version, message, has_news) in [(2, "b", false), (3, "theirs", true), (3, "a", true)] {
        let mut rig = Rig::writing();
        rig.show(stored(version, message));
        assert!(!rig.is_due());
        assert_eq!(rig.answer(Ok(stored(2, "b"))), Conclusion::Stored);
        assert_eq!((rig.has_news, rig.is_due()), (has_news, has_news));
    }
}

#[test]
fn a_read_that_is_demanded_is_made_whatever_is_shown() {
    let mut rig = Rig::at_rest();
    rig.state.demand_read();
    rig.show(stored(2, "a"));
    assert!(rig.is_due());
    assert_eq!(rig.sends(), Verb::Get);
}

#[test]
fn an_answer_with_a_lower_version_outranks_only_what_was_known_when_it_was_asked_for() {
    let mut rig = Rig::at_rest();
    let too_early = rig.moment();
    rig.show(stored(9, "a"));
    let (later, now) = (rig.moment(), rig.moment());
    assert!(!rig.state.observe(stored(5, "restored"), Origin::Answer(too_early), now));
    assert!(rig.state.observe(stored(5, "restored"), Origin::Answer(later), now));
    assert!(rig.is_due());
}

#[test]
fn a_copy_from_a_feed_is_read_before_a_json_patch_and_only_then() {
    let ready = json!({"type": "Ready", "status": "True"});
    let theirs = changed(2, "a", json!({"status": {"conditions": [ready]}}));
    let from_a_feed = |observed: ObservedPod| ObservedPod {
        status: StoredStatus::from_typed(&observed.status.typed().unwrap()),
        ..observed
    };
    let mut rig = Rig::at_rest();
    rig.show(from_a_feed(theirs));
    assert_eq!(rig.sends(), Verb::MergePatch);

    let mut rig = Rig::writing();
    for version in [2, 3] {
        rig.show(from_a_feed(stored(version, "a")));
        rig.answer(Err(ApiError::Conflict));
        assert_eq!(rig.sends(), if version == 2 { Verb::Apply } else { Verb::Get });
    }
    rig.answer(Ok(stored(3, "a")));
    assert_eq!(rig.sends(), Verb::JsonPatch);
}
