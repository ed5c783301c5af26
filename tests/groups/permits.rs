//! Permits, which an owner takes for requests of its own.

use crate::rig::*;
use podstatus::engine::{Config, Group};
use podstatus::{Budget, Level};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn a_permit_goes_ahead_of_a_burst_and_counts_against_the_budget() {
    let rig = Rig::start(Config::default().budget(Budget::new(10.0, 1)), 2);
    rig.publish_many(0, 1000, Answer::Stored);
    sleep(SECOND).await;
    for (level, grants) in [(Level::Critical, 1), (Level::Normal, 8)] {
        let began = Instant::now();
        rig.groups[0].permit(level).await.unwrap();
        assert!(began.elapsed() <= grants * SECOND / 10, "{level:?}: {:?}", began.elapsed());
    }
    rig.take_log();
    let began = Instant::now();
    for _ in 0..30 {
        rig.engine.permit(Level::Critical).await.unwrap();
    }
    let requests = 30 + rig.take_log().len() as u32;
    assert!(began.elapsed() >= (requests - 1) * SECOND / 10);
    assert!(requests >= 39, "permits must not starve the keys");
}

/// Asks for a Critical permit again and again, and returns its longest wait so far.
fn keep_heartbeat(group: &Group<Key, Answer>) -> Arc<Mutex<Duration>> {
    let (group, longest) = (group.clone(), Arc::<Mutex<Duration>>::default());
    let record = longest.clone();
    tokio::spawn(async move {
        loop {
            let began = Instant::now();
            let mut permit = std::pin::pin!(group.permit(Level::Critical));
            while tokio::time::timeout(SECOND / 10, &mut permit).await.is_err() {
                let mut longest = record.lock().unwrap();
                *longest = began.elapsed().max(*longest);
            }
            sleep(SECOND).await;
        }
    });
    longest
}

#[tokio::test(start_paused = true)]
async fn heartbeats_that_exceed_the_budget_starve_no_permit_and_no_busy_groups_heartbeat() {
    let rig = Rig::start(Config::default().budget(Budget::new(10.0, 1)), 30);
    let longest: Vec<_> = rig.groups.iter().map(keep_heartbeat).collect();
    rig.publish_many(0, 1000, Answer::Stored);
    sleep(10 * SECOND).await;
    let lists = rig.groups.iter().map(|group| group.permit(Level::High));
    tokio::time::timeout(MINUTE, futures_util::future::join_all(lists)).await.unwrap();
    assert!(longest.iter().all(|wait| *wait.lock().unwrap() < 5 * SECOND));
}
