//! What only the stand-in can show exactly: delays, restores and the end of the history.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, WatchEvent, WatchParams},
    runtime::watcher::{self, Event, watcher},
};
use podstatus::testing::StandIn;
use serde_json::json;
use tokio::time::Instant;

pub(super) type Events = BoxStream<'static, kube::Result<WatchEvent<Pod>>>;

pub(super) fn pods(server: &StandIn) -> Api<Pod> {
    Api::default_namespaced(server.client())
}

pub(super) async fn create(server: &StandIn, name: &str, node: &str) -> Pod {
    let pod = json!({"metadata": {"name": name}, "spec": {"nodeName": node, "containers": [{"name": "app"}]}});
    pods(server).create(&Default::default(), &serde_json::from_value(pod).unwrap()).await.unwrap()
}

pub(super) async fn set_message(server: &StandIn, name: &str, message: &str) -> Pod {
    let patch = Patch::Merge(json!({"status": {"message": message}}));
    pods(server).patch_status(name, &Default::default(), &patch).await.unwrap()
}

pub(super) async fn watch_after(server: &StandIn, pod: &Pod) -> Events {
    let parameters = WatchParams::default().fields("spec.nodeName=node-a").timeout(60);
    pods(server).watch(&parameters, &pod.resource_version().unwrap()).await.unwrap().boxed()
}

#[tokio::test(start_paused = true)]
async fn a_write_is_stored_after_half_a_round_trip_and_seen_after_a_whole_one() {
    let server = StandIn::new();
    let mut events = watch_after(&server, &create(&server, "web", "node-a").await).await;
    server.set_round_trip(Duration::from_millis(200));

    let start = Instant::now();
    let message_at = async |millis| {
        tokio::time::sleep_until(start + Duration::from_millis(millis)).await;
        server.pod("default", "web").unwrap().status.unwrap().message
    };
    let ((_, answered), (event, seen), before, after) = tokio::join!(
        async { (set_message(&server, "web", "hello").await, start.elapsed()) },
        async { (events.try_next().await.unwrap(), start.elapsed()) },
        message_at(99),
        message_at(101),
    );
    assert_eq!((before, after), (None, Some("hello".into())));
    assert_eq!((answered.as_millis(), seen.as_millis()), (200, 200));
    assert!(matches!(event, Some(WatchEvent::Modified(_))), "{event:?}");
}

#[tokio::test(start_paused = true)]
async fn a_watch_ends_at_its_timeout_with_a_bookmark_past_other_pods() {
    let server = StandIn::new();
    let start = Instant::now();
    let events = watch_after(&server, &create(&server, "web", "node-a").await).await;
    let latest = create(&server, "other", "node-b").await.resource_version().unwrap();

    let events: Vec<_> = events.try_collect().await.unwrap();
    assert!(
        matches!(&events[..], [WatchEvent::Bookmark(mark)] if mark.metadata.resource_version == latest)
    );
    assert_eq!(start.elapsed(), Duration::from_secs(60));
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_falls_behind_the_history_gets_410() {
    let server = StandIn::new();
    let events = watch_after(&server, &create(&server, "web", "node-a").await).await;
    let megabyte = "x".repeat(1 << 20);
    for round in 0..33 {
        set_message(&server, "web", &format!("{round}{megabyte}")).await;
    }
    let events: Vec<_> = events.try_collect().await.unwrap();
    assert!(
        matches!(&events[..], [WatchEvent::Error(error)] if error.code == 410 && error.reason == "Expired")
    );
}

#[tokio::test(start_paused = true)]
async fn a_restore_takes_pods_and_versions_back_and_breaks_watches() {
    let server = StandIn::new();
    let created = create(&server, "web", "node-a").await;
    let saved = set_message(&server, "web", "saved").await;
    let snapshot = server.snapshot();
    let lost = create(&server, "lost", "node-a").await;
    let mut open = watch_after(&server, &lost).await;

    let (broken, ()) = tokio::join!(biased; open.try_next(), async { server.restore(&snapshot) });
    assert!(broken.is_err(), "{broken:?}");
    assert_eq!((server.pod("default", "web"), server.pod("default", "lost")), (Some(saved), None));

    let too_old = watch_after(&server, &created).await.try_next().await.unwrap();
    assert!(matches!(too_old, Some(WatchEvent::Error(error)) if error.code == 410));
    let too_new =
        pods(&server).list(&ListParams::default().at(&lost.resource_version().unwrap())).await;
    assert!(matches!(too_new, Err(kube::Error::Api(error)) if error.code == 504));

    let again = create(&server, "lost", "node-a").await;
    assert_eq!(again.resource_version(), lost.resource_version());
    assert_ne!(again.uid(), lost.uid());
}

#[tokio::test(start_paused = true)]
async fn the_kube_watcher_follows_a_node_across_watch_timeouts() {
    let server = StandIn::new();
    create(&server, "web", "node-a").await;
    create(&server, "other", "node-b").await;
    let config = watcher::Config::default().fields("spec.nodeName=node-a");
    let events = watcher(Api::<Pod>::all(server.node_client("node-a")), config)
        .take(4)
        .try_collect::<Vec<_>>();
    let (events, _) = tokio::join!(events, async {
        tokio::time::sleep(Duration::from_secs(1000)).await;
        set_message(&server, "web", "later").await
    });

    let events = events.unwrap();
    let [Event::Init, Event::InitApply(listed), Event::InitDone, Event::Apply(changed)] =
        &events[..]
    else {
        panic!("{events:?}")
    };
    assert_eq!(listed.name_any(), "web");
    assert_eq!(Some(changed), server.pod("default", "web").as_ref());
}

#[tokio::test(start_paused = true)]
async fn what_it_cannot_do_is_refused_and_not_ignored() {
    let answer = pods(&StandIn::new()).list(&ListParams::default().labels("app=web")).await;
    assert!(
        matches!(answer, Err(kube::Error::Api(error)) if error.message.contains("does not support labelSelector"))
    );
}
