//! Where nothing changes, the requests come to an end.

use crate::support::*;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use podstatus::{Budget, Feed, PodHandle, Writer};
use serde_json::json;
use std::time::Duration;
use tokio::time::sleep;

const PODS: usize = 10;

fn writer_with_clock(world: &World, ahead: Duration) -> Writer {
    world.start(world.config().budget(Budget::default()).clock(world.clock_ahead(ahead)))
}

/// As in a rolling upgrade, where the old agent and the new one see the same containers.
#[tokio::test(start_paused = true)]
async fn two_writers_that_publish_the_same_come_to_rest() {
    type Call = fn(&PodHandle);
    let steps: [(&str, Call); 5] = [
        ("a first status", |pod| drop(pod.publish(running(false)).unwrap())),
        ("Ready", |pod| drop(pod.publish(running(true)).unwrap())),
        ("a failed probe", |pod| drop(pod.set_container_ready(APP_ID, false))),
        ("a passed probe", |pod| drop(pod.set_container_ready(APP_ID, true))),
        ("finish", |pod| drop(pod.finish())),
    ];
    let mut bounds = Bounds::default();
    for ahead in [Duration::ZERO, seconds(7)] {
        let world = World::stand_in();
        let pods = world.create_many(PODS).await;
        world.stand_in.as_ref().unwrap().set_round_trip(ROUND_TRIP);
        let writers = [Duration::ZERO, ahead].map(|ahead| writer_with_clock(&world, ahead));
        for (step, call) in steps {
            let call_on = |writer: &Writer| {
                for pod in pods.iter() {
                    call(&writer.track(pod).unwrap());
                }
            };
            call_on(&writers[0]);
            sleep(millis(1200)).await;
            call_on(&writers[1]);
            let case = format!("{step}, clocks {ahead:?} apart, {PODS} pods: requests");
            for (period, limit) in [("in 10 s", 4 * PODS), ("in the next 10 s", 0)] {
                world.proxy.clear_log();
                sleep(seconds(10)).await;
                bounds.at_most(format!("{case} {period}"), world.requests().len(), limit);
            }
        }
    }
    bounds.check();
}

fn list(feed: &mut Feed, pods: &[Pod]) {
    feed.observe(&Event::Init);
    for pod in pods.iter() {
        feed.observe(&Event::InitApply(pod.clone()));
    }
    feed.observe(&Event::InitDone);
}

#[tokio::test(start_paused = true)]
async fn pods_that_no_feed_shows_are_not_read_at_each_list_of_another() {
    let mut bounds = Bounds::default();
    for (case, had_a_feed) in [("whose feed was dropped", true), ("that no feed showed", false)] {
        let world = World::stand_in();
        let writer = world.fed_writer();
        let pods = world.create_many(110).await;
        let mut first = writer.feed();
        if had_a_feed {
            list(&mut first, &pods);
        }
        let handles: Vec<_> = pods.iter().map(|pod| writer.track(pod).unwrap()).collect();
        wait_for(publish_all(&handles, &running(true))).await;
        world.proxy.clear_log();

        drop(first);
        let mut others = Vec::new();
        for number in 0..20 {
            let mut feed = writer.feed();
            list(&mut feed, &[world.create(&format!("other-{number}"), json!({})).await]);
            others.push(feed);
            sleep(seconds(5)).await;
        }
        let requests = world.requests().len();
        bounds.at_most(format!("requests for 110 pods {case}, as 20 feeds list"), requests, 110);
        assert!(handles.iter().all(|pod| pod.confirmed().is_ok()));
    }
    bounds.check();
}
