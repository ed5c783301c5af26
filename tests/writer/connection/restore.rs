//! A restore of etcd, which takes statuses back and tells nobody.

use super::{burst, control, track_new};
use crate::support::*;
use podstatus::{Config, EventKind, WriteStrategy};
use serde_json::json;

async fn all_say(world: &World, count: usize, message: &str) -> bool {
    for number in 0..count {
        let pod = world.pods.get(&format!("pod-{number}")).await;
        if !pod.is_ok_and(|pod| untyped(&pod)["status"]["message"] == message) {
            return false;
        }
    }
    true
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_noticed_though_the_versions_have_caught_up() {
    let world = World::stand_in();
    let server = world.stand_in.clone().unwrap();
    let writer = world.writer();
    let pods = track_new(&world, &writer, 3).await;
    world.create("busy", json!({"spec": {"nodeName": "elsewhere"}})).await;
    burst(&pods, "in the backup").await;
    let backup = server.snapshot();
    burst(&pods, "lost").await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    server.restore(&backup);
    for number in 0..20 {
        world.patch_status("busy", json!({"message": number.to_string()})).await;
    }
    until(async || all_say(&world, 3, "lost").await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_restore_of_real_etcd_is_repaired_under_a_running_server_and_after_a_restart() {
    let world = World::real_and_alone().await;
    let writer = podstatus::Writer::start(world.direct_config().await, world.config()).unwrap();
    let pods = track_new(&world, &writer, 5).await;
    burst(&pods, "in the backup").await;
    control(&["backup"]).await;
    let lost = writer.track(&world.create("lost", json!({})).await).unwrap();
    burst(&[lost], "lost").await;
    for round in 0..5 {
        burst(&pods, round).await;
    }
    control(&["restore"]).await;
    until(async || all_say(&world, 5, "in the backup").await).await;
    pods[0].publish(running(false).saying(4)).unwrap();
    until(async || all_say(&world, 5, "4").await).await;
    until(async || world.events() == [EventKind::Gone]).await;

    // This time with no publish.
    control(&["restore"]).await;
    control(&["restart"]).await;
    until(async || all_say(&world, 5, "4").await).await;
}

#[tokio::test(start_paused = true)]
async fn one_answer_that_goes_back_has_every_pod_read_once() {
    // The first pod's status went back. The last one's did not, so its write goes through.
    let strategies = [WriteStrategy::Apply, WriteStrategy::Patch];
    for (published, strategy) in [0, 10].into_iter().flat_map(|at| strategies.map(|one| (at, one)))
    {
        let world = World::stand_in();
        let server = world.stand_in.clone().unwrap();
        let config = Config::for_feeds().write_strategy(strategy).acknowledge_after(PATIENCE);
        let writer = world.start(world.dated(config));
        let pods = track_new(&world, &writer, 11).await;
        burst(&pods, "in the backup").await;
        let backup = server.snapshot();
        burst(&pods[..10], "lost").await;
        burst(&pods[..10], "lost too").await;
        server.restore(&backup);
        world.proxy.clear_log();

        pods[published].publish(running(false).saying("lost too")).unwrap();
        until(async || all_say(&world, 10, "lost too").await).await;
        tokio::time::sleep(std::time::Duration::from_secs(60)).await;
        let reads = world.kinds().into_iter().filter(|kind| *kind == Kind::Get).count();
        assert!(reads <= pods.len(), "{reads}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_loses_only_what_the_watch_had_not_shown_is_noticed() {
    for is_silent_first in [false, true] {
        let world = World::stand_in();
        let server = world.stand_in.clone().unwrap();
        let writer = world.writer();
        let pods = track_new(&world, &writer, 3).await;
        world.create("busy", json!({"spec": {"nodeName": "elsewhere"}})).await;
        burst(&pods, "in the backup").await;
        world.settle(&writer).await;
        let backup = server.snapshot();
        world.proxy.hold_events(true);
        burst(&pods[..2], "lost").await;
        server.restore(&backup);
        let break_the_watch = async || {
            world.proxy.cut_watches();
            until(async || writer.stats().watch.unwrap().failures == 1).await;
            world.proxy.hold_events(false);
        };
        if !is_silent_first {
            break_the_watch().await;
        }
        for number in 0..20 {
            world.patch_status("busy", json!({"message": number.to_string()})).await;
        }
        // The newest change is now one that the restored server does have.
        burst(&pods[2..], "after the restore").await;
        if is_silent_first {
            tokio::time::sleep(std::time::Duration::from_secs(10)).await;
            break_the_watch().await;
        }
        until(async || all_say(&world, 2, "lost").await).await;
    }
}
