//! What the writer's own list and watch cost the server.

use super::{burst, track_new};
use crate::support::*;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use podstatus::{Config, PodEvent, PodEvents, Transport, Writer};
use serde_json::json;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::{Instant, sleep};

scenarios![
    a_broken_watch_resumes_and_misses_nothing,
    a_watch_that_cannot_resume_lists_from_the_cache,
    a_new_transport_reopens_the_watch,
];

fn lists(world: &World) -> Vec<Sent> {
    world.proxy.log().into_iter().filter(|sent| sent.kind == Kind::List).collect()
}

fn is_from_cache(list: &Sent) -> bool {
    list.uri.contains("resourceVersionMatch=NotOlderThan")
}

/// A writer whose watch is open and has shown everything, with its log cleared.
async fn following(world: &World) -> Writer {
    let pods = world.create_many(2).await;
    let writer = world.writer();
    burst(&[writer.track(&pods[0]).unwrap()], "first").await;
    world.settle(&writer).await;
    world.proxy.clear_log();
    writer
}

async fn a_broken_watch_resumes_and_misses_nothing(world: World) {
    let writer = following(&world).await;
    world.proxy.cut_watches();
    world.patch_status("pod-0", json!({"conditions": [condition("Ready", false)]})).await;
    until(async || is_ready(&world.status("pod-0").await)).await;
    assert_eq!(writer.stats().watch.unwrap().lists, 1);
    let [check] = &lists(&world)[..] else { panic!("{:?}", lists(&world)) };
    assert!(is_from_cache(check));
    assert!(check.uri.contains("metadata.name"));
}

/// Only on the paused clock, since the watch must have shown an event in the last 2 s.
#[tokio::test(start_paused = true)]
async fn a_watch_that_breaks_behind_a_burst_resumes() {
    let world = World::stand_in();
    let writer = following(&world).await;
    let pod = writer.get_by_name(&world.namespace, "pod-0").unwrap();
    world.proxy.hold_events(true);
    burst(&[pod], "which the watch does not show").await;
    world.proxy.cut_watches();
    until(async || writer.stats().watch.unwrap().failures == 1).await;
    world.proxy.hold_events(false);
    world.settle(&writer).await;
    assert_eq!(writer.stats().watch.unwrap().lists, 1);
}

async fn a_watch_that_cannot_resume_lists_from_the_cache(world: World) {
    let writer = following(&world).await;
    let expired = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410}});
    let mut expired = Some(Fault::answer(200, format!("{expired}\n")));
    world
        .proxy
        .set(move |sent| expired.take_if(|_| sent.kind == Kind::Watch).unwrap_or(Fault::None));
    world.proxy.cut_watches();
    world.delete("pod-0", 0).await;
    until(async || writer.get_by_name(&world.namespace, "pod-0").is_none()).await;
    until(async || writer.stats().watch.unwrap().lists == 2).await;
    assert!(lists(&world).iter().all(is_from_cache));
}

async fn a_new_transport_reopens_the_watch(world: World) {
    let writer = following(&world).await;
    let second = Proxy::new(world.admin.clone());
    world.proxy.hold_events(true);
    writer.set_transport(second.client().into());
    world.patch_status("pod-0", json!({"conditions": [condition("Ready", false)]})).await;
    until(async || is_ready(&world.status("pod-0").await)).await;
    assert!(world.proxy.log().is_empty());
    assert_eq!(writer.stats().watch.unwrap().failures, 0);
}

#[tokio::test(start_paused = true)]
async fn no_list_can_be_older_than_what_the_writer_knows() {
    let world = World::stand_in();
    let writer = world.writer();
    let pods = track_new(&world, &writer, 1).await;
    burst(&pods, "first").await;
    assert!(!lists(&world)[0].uri.contains("resourceVersion"));

    world.proxy.hold_events(true);
    burst(&pods, "which the watch does not show").await;
    let version = world.pods.get("pod-0").await.unwrap().metadata.resource_version.unwrap();
    // Its check before resuming then fails, and a whole list follows.
    world.patch_metadata("pod-0", json!({"labels": {"changed": "again"}})).await;
    world.proxy.cut_watches();
    until(async || writer.stats().watch.unwrap().lists == 2).await;
    let floor = format!("resourceVersion={version}&");
    assert!(lists(&world)[1..].iter().all(|list| list.uri.contains(&floor)));
}

#[tokio::test(start_paused = true)]
async fn nodes_that_lose_the_server_together_come_back_apart_and_to_its_cache() {
    let world = World::stand_in();
    let writers: Vec<_> = (0..200).map(|_| world.writer()).collect();
    let all_connected =
        async || writers.iter().all(|writer| writer.stats().watch.unwrap().connected);
    until(all_connected).await;
    world.proxy.set(|_| Fault::LoseRequest);
    world.proxy.cut_watches();
    sleep(Duration::from_secs(20)).await;
    world.proxy.heal();
    world.proxy.clear_log();
    let healed = Instant::now();
    until(all_connected).await;

    assert!(healed.elapsed() <= Duration::from_millis(10_100));
    let lists = lists(&world);
    assert_eq!(lists.len(), 200);
    assert!(lists.iter().all(is_from_cache));
    let in_the_first_second = lists.iter().filter(|list| list.at - healed < Duration::from_secs(1));
    assert!(in_the_first_second.count() < 80);
}

#[tokio::test(start_paused = true)]
async fn a_429_for_a_list_or_a_watch_holds_back_no_write() {
    for throttled in [Kind::List, Kind::Watch] {
        let world = World::stand_in();
        let writer = following(&world).await;
        world.proxy.set(move |sent| {
            if sent.kind == throttled {
                Fault::answer(429, "storage is (re)initializing").retry_after(30)
            } else {
                Fault::None
            }
        });
        world.proxy.cut_watches();
        sleep(Duration::from_secs(2)).await;
        let began = Instant::now();
        burst(&[writer.get_by_name("default", "pod-0").unwrap()], "meanwhile").await;
        assert_eq!(began.elapsed(), Duration::ZERO);

        let tries = || world.proxy.log().iter().filter(|sent| sent.kind == throttled).count();
        sleep(Duration::from_secs(28)).await;
        assert_eq!(tries(), 1);
        sleep(Duration::from_secs(4)).await;
        assert_eq!(tries(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_that_never_ends_is_given_up_before_much_is_held() {
    const CHUNK: usize = 64 << 10;
    for (start, limit) in
        [("", 2 << 20), (r#"{"items":["#, 2 << 20), (r#"{"items":[{"a":""#, 17 << 20)]
    {
        let sent = Arc::new(AtomicUsize::new(0));
        let counted = sent.clone();
        let transport = Transport::new(move |_| {
            let counted = counted.clone();
            let spaces = stream::repeat(Bytes::from(vec![b' '; CHUNK]))
                .inspect(move |_| _ = counted.fetch_add(CHUNK, Relaxed));
            let frames = stream::iter([Bytes::from(start)]).chain(spaces).map(Frame::data);
            let body = StreamBody::new(frames.map(Ok::<_, Infallible>));
            std::future::ready(Ok::<_, Infallible>(http::Response::new(body)))
        });
        let writer = Writer::with_transport(transport, Config::for_node("node-a")).unwrap();
        until(async || writer.stats().watch.unwrap().failures > 0).await;
        assert!(sent.load(Relaxed) < limit, "{start}");
    }
}

fn troubles(events: &mut PodEvents) -> usize {
    let ready = std::iter::from_fn(|| events.next().now_or_never().flatten());
    ready.filter(|event| matches!(event, PodEvent::Trouble(_))).count()
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_the_next_try_mends_is_no_trouble() {
    let world = World::stand_in();
    let writer = following(&world).await;
    let mut events = writer.pod_events().unwrap();
    let expired = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410}});
    for (body, times, is_trouble) in
        [(String::new(), 1, false), (format!("{expired}\n"), 1, false), (String::new(), 2, true)]
    {
        let mut ends = std::iter::repeat_n(body, times).map(|body| Fault::answer(200, body));
        world.proxy.set(move |sent| match sent.kind {
            Kind::Watch => ends.next().unwrap_or(Fault::None),
            _ => Fault::None,
        });
        sleep(Duration::from_secs(60)).await;
        assert_eq!(troubles(&mut events) > 0, is_trouble, "{times}");
    }
    world.proxy.cut_watches();
    sleep(Duration::from_secs(2)).await;
    assert_eq!(troubles(&mut events), 0);
    assert_eq!(writer.stats().watch.unwrap().failures, 5);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_ends_every_watch_after_one_event_is_followed_with_no_trouble() {
    let world = World::stand_in();
    let writer = following(&world).await;
    let mut events = writer.pod_events().unwrap();
    let mut version = 1000;
    world.proxy.set(move |sent| {
        if sent.kind != Kind::Watch {
            let pod = json!({"namespace": "default", "name": "pod-0", "uid": "u", "resourceVersion": "999"});
            let list = json!({"metadata": {"resourceVersion": "999"}, "items": [{"metadata": pod}]});
            return Fault::answer(200, list.to_string());
        }
        version += 1;
        let mark = json!({"metadata": {"resourceVersion": version.to_string()}});
        Fault::answer(200, format!("{}\n", json!({"type": "BOOKMARK", "object": mark})))
    });
    world.proxy.cut_watches();
    sleep(Duration::from_secs(20)).await;
    assert_eq!(troubles(&mut events), 0);
    assert!(world.proxy.log().iter().filter(|sent| sent.kind == Kind::Watch).count() >= 18);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_first_waits_in_the_servers_queue_is_not_taken_for_dead() {
    let world = World::stand_in();
    world.proxy.set(|sent| match sent.kind {
        Kind::Watch => Fault::After(Duration::from_secs(15), Box::new(Fault::None)),
        _ => Fault::None,
    });
    let writer = world.writer();
    sleep(Duration::from_secs(1800)).await;
    let watch = writer.stats().watch.unwrap();
    assert_eq!((watch.failures, watch.lists), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_list_heeds_the_retry_after_of_a_5xx() {
    let world = World::stand_in();
    world.proxy.set(|_| Fault::code(503).retry_after(30));
    let _writer = world.writer();
    sleep(Duration::from_secs(45)).await;
    assert_eq!(lists(&world).len(), 2);
}
