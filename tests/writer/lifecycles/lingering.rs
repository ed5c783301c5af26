//! What a linger saves on the recorded lifecycles, each played at its own pace.

use super::recording::{Action, LIFECYCLES, Lifecycle};
use crate::support::*;
use podstatus::Level;
use serde_json::json;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep, sleep_until};

const LINGER: Duration = seconds(2);

/// The number of writes, and the last status. Each critical change must be sent in that instant.
async fn play(lifecycle: &Lifecycle, linger: Duration) -> (usize, serde_json::Value) {
    let (world, name) = (World::stand_in(), &lifecycle.name);
    let spec = merged(lifecycle.spec.clone(), json!({"nodeName": world.node}));
    let metadata = json!({"finalizers": ["example.com/kept"]});
    let created = world.create(name, json!({"metadata": metadata, "spec": spec})).await;
    let is_critical = Arc::new(AtomicBool::new(false));
    let seen = is_critical.clone();
    let config = world.config().shards(1).acknowledge_after(Duration::ZERO);
    let config = config.linger(linger).classifier(move |change| {
        seen.fetch_or(change.default_level() == Level::Critical, Relaxed);
        change.default_level()
    });
    let (writer, began) = (world.start(config), Instant::now());
    let pod = writer.track(&created).unwrap();
    for step in &lifecycle.steps[..=lifecycle.last_write()] {
        sleep_until(began + step.at).await;
        match step.action {
            Action::OtherDeletes => world.delete(name, 3).await,
            Action::OtherEnds => {
                let end = json!({"phase": step.status["phase"], "reason": step.status["reason"]});
                world.patch_status(name, end).await;
            }
            Action::KubeletWrites => {
                is_critical.store(false, Relaxed);
                let is_accepted = pod.publish(typed(step.status.clone())).is_ok();
                if is_accepted && is_critical.load(Relaxed) {
                    sleep(millis(1)).await;
                    assert_eq!(pod.explain().delay, None, "{name} at {:?}", step.at);
                }
            }
        }
    }
    sleep(2 * LINGER).await;
    let status = world.status(name).await;
    let writes = world.requests().iter().filter(|sent| sent.is_write()).count();
    (writes, json!([status["phase"], status["containerStatuses"]]))
}

#[tokio::test(start_paused = true)]
async fn two_seconds_save_a_third_of_the_writes_and_delay_no_critical_change() {
    let (mut without, mut with) = (0, 0);
    for lifecycle in LIFECYCLES.iter().step_by(quick_or_thorough(8, 1)) {
        let (prompt, lingering) =
            (play(lifecycle, Duration::ZERO).await, play(lifecycle, LINGER).await);
        assert_eq!(prompt.1, lingering.1, "{}", lifecycle.name);
        (without, with) = (without + prompt.0, with + lingering.0);
    }
    let share = with as f64 / without as f64;
    println!("{with} writes with a linger, {without} with none: {share:.3}");
    assert!(share <= 0.67);
}
