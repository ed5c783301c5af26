//! What needs an exact clock, or a fault that the real server cannot be made to show.

use crate::support::*;
use kube::runtime::watcher::Event;
use podstatus::{Budget, Config, ConfigError, Error, EventKind, Obstacle, Writer};
use serde_json::json;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Collects this thread's log lines from warnings up.
fn capture_warnings() -> (Arc<Mutex<Vec<u8>>>, impl Sized) {
    struct Lines(Arc<Mutex<Vec<u8>>>);
    impl std::io::Write for Lines {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let text = Arc::<Mutex<Vec<u8>>>::default();
    let sink = text.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(move || Lines(sink.clone()));
    // With one subscriber alone, tracing lets any thread's lack of one disable a call site.
    let second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::default());
    (text, (second, tracing::subscriber::set_default(subscriber.finish())))
}

fn line_count(text: &Mutex<Vec<u8>>) -> usize {
    text.lock().unwrap().iter().filter(|byte| **byte == b'\n').count()
}

fn status_answer(code: u16, message: &str) -> Fault {
    Fault::answer(code, json!({"kind": "Status", "code": code, "message": message}).to_string())
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_starts_at_once_costs_one_write_and_a_slow_one_two() {
    let world = World::stand_in();
    let (pods, writer) = (world.create_many(2).await, world.writer());
    for (pod, delay) in pods.iter().zip([950, 1050]) {
        let handle = writer.track(pod).unwrap();
        sleep(Duration::from_millis(delay)).await;
        handle.publish(running(true)).unwrap().await.unwrap();
    }
    assert_eq!(
        world.requests().iter().map(|sent| &sent.pod).collect::<Vec<_>>(),
        ["pod-0", "pod-1", "pod-1"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_gets_a_few_retries_and_log_lines_and_then_critical_writes_first() {
    let (world, (log, _guard)) = (World::stand_in(), capture_warnings());
    let writer = world.start(world.config().budget(Budget::default()).shards(1));
    let pods: Vec<_> =
        world.create_many(300).await.iter().map(|pod| writer.track(pod).unwrap()).collect();
    for pod in pods.iter() {
        pod.publish(running(false)).unwrap();
    }
    writer.flush(PATIENCE).await;

    world.proxy.set(|_| Fault::code(503));
    world.proxy.cut_watches();
    let (routine, urgent) = pods.split_at(280);
    for pod in routine.iter() {
        pod.publish(running(false).saying("routine")).unwrap();
    }
    sleep(Duration::from_secs(10)).await;
    for pod in urgent.iter() {
        pod.publish(running(true)).unwrap();
    }
    // Each change has its first attempt.
    sleep(Duration::from_secs(1)).await;
    world.proxy.clear_log();
    sleep(Duration::from_secs(60)).await;
    assert!((30..=60).contains(&world.requests().len()), "{}", world.requests().len());
    assert!(
        writer.stats().in_outage
            && writer.stats().oldest_unconfirmed >= Some(Duration::from_secs(70))
    );
    assert_eq!(line_count(&log), 2);

    world.proxy.heal();
    world.proxy.clear_log();
    until(async || pods.iter().all(|pod| pod.confirmed().is_ok())).await;
    let first: Vec<_> = world.requests().into_iter().take(24).map(|sent| sent.pod).collect();
    assert!(urgent.iter().all(|pod| first.contains(&pod.id().name)), "{first:?}");
}

#[tokio::test(start_paused = true)]
async fn pods_that_always_fail_do_not_hold_up_the_others() {
    let world = World::stand_in();
    let writer = world.writer();
    world.proxy.set(|sent| {
        if sent.pod.starts_with("pod-") {
            status_answer(500, "failed calling webhook")
        } else {
            Fault::None
        }
    });
    for pod in world.create_many(20).await {
        writer.track(&pod).unwrap().publish(running(true)).unwrap();
    }
    sleep(Duration::from_secs(60)).await;
    let healthy = writer.track(&world.create("healthy", json!({})).await).unwrap();
    for (message, limit) in [("a", 0), ("b", 0)] {
        let began = Instant::now();
        healthy.publish(running(false).saying(message)).unwrap().await.unwrap();
        assert!(
            began.elapsed() <= Duration::from_millis(limit),
            "{message}: {:?}",
            began.elapsed()
        );
        sleep(Duration::from_secs(30)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_outlasts_a_flush_and_does_not_hold_back_the_watch() {
    let world = World::stand_in();
    let (writer, pod) = world.published(json!({}), running(false)).await;
    world.settle(&writer).await;
    world.proxy.clear_log();
    world.proxy.once(Fault::answer(429, "").retry_after(5));
    let ticket = pod.publish(running(true)).unwrap();
    sleep(Duration::from_millis(1)).await;
    world.proxy.cut_watches();
    assert_eq!(writer.flush(Duration::from_millis(4900)).await.len(), 1);
    assert_eq!(world.proxy.log().iter().filter(|sent| sent.is_write()).count(), 1);
    assert!(writer.stats().watch.unwrap().connected);
    ticket.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_idle_writer_sends_only_a_watch_about_every_thirty_seconds() {
    let world = World::stand_in();
    let (writer, _) = world.published(json!({}), running(true)).await;
    sleep(Duration::from_secs(1)).await;
    world.proxy.clear_log();
    sleep(Duration::from_secs(600)).await;
    let log = world.proxy.log();
    assert!(log.iter().all(|sent| sent.kind == Kind::Watch));
    assert!((17..=24).contains(&log.len()), "{}", log.len());
    let gaps: Vec<_> = log.windows(2).map(|pair| (pair[1].at - pair[0].at).as_secs()).collect();
    assert!(gaps.iter().all(|gap| (25..=35).contains(gap)), "{gaps:?}");
    assert!(gaps.iter().any(|gap| *gap != gaps[0]), "nodes would renew in step");

    world.proxy.hold_events(true);
    sleep(Duration::from_secs(46)).await;
    assert_eq!(writer.stats().watch.unwrap().lists, 2);
}

#[tokio::test(start_paused = true)]
async fn a_restore_of_etcd_is_repaired_with_no_publish() {
    let world = World::stand_in();
    let server = world.stand_in.clone().unwrap();
    let (writer, pod) = world.published(json!({}), running(false)).await;
    let deleted = world.create("deleted", json!({})).await;
    let backup = server.snapshot();
    world.delete("deleted", 0).await;
    let lost = writer.track(&world.create("lost", json!({})).await).unwrap();
    for number in 0..5 {
        pod.publish(running(true).saying(number)).unwrap().await.unwrap();
    }
    server.restore(&backup);
    until(async || world.status("pod").await["message"] == "4").await;
    assert_eq!(lost.publish(running(true)).unwrap_err(), Error::Gone);
    writer.track(&deleted).unwrap().publish(running(true)).unwrap().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_repaired_through_a_feed_or_with_none() {
    for relists in [true, false] {
        let world = World::stand_in();
        let server = world.stand_in.clone().unwrap();
        let writer = world.start(world.dated(Config::for_feeds()));
        let (created, mut feed) = (world.create("pod", json!({})).await, writer.feed());
        let backup = server.snapshot();
        feed.observe(&Event::Apply(created.clone()));
        let pod = writer.track(&created).unwrap();
        pod.publish(running(true)).unwrap().await.unwrap();
        server.restore(&backup);
        if relists {
            for event in [Event::Init, Event::InitApply(created), Event::InitDone] {
                feed.observe(&event);
            }
        } else {
            pod.publish(running(true).saying("next")).unwrap();
        }
        assert_eq!(writer.flush(PATIENCE).await, []);
        assert!(is_ready(&world.status("pod").await));
    }
}

#[tokio::test(start_paused = true)]
async fn fields_that_the_server_lacks_get_one_warning() {
    let (world, (log, _guard)) = (World::stand_in(), capture_warnings());
    world.proxy.set(|sent| {
        let lacks = |field: &&str| sent.is_write() && !sent.json()["status"][field].is_null();
        let field = ["observedGeneration", "resize"].into_iter().find(lacks);
        field.map_or(Fault::None, |field| status_answer(500, &format!("failed to create typed patch object: .status.{field}: field not declared in schema")))
    });
    let writer = world.writer();
    for pod in world.create_many(5).await {
        writer
            .track(&pod)
            .unwrap()
            .publish(running(true).with(json!({"observedGeneration": 1, "resize": "x"})))
            .unwrap();
    }
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert_eq!((line_count(&log), world.events()), (1, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_cannot_apply_to_a_pod_gets_a_patch() {
    let world = World::stand_in();
    let repeated_env = "failed to create typed live object: .spec.containers[0].env: duplicate entries for key [name=\"A\"]";
    world.proxy.set(|sent| {
        if sent.kind == Kind::Apply { status_answer(500, repeated_env) } else { Fault::None }
    });
    let _pod = world.published(json!({}), running(true)).await;
    assert!(is_ready(&world.status("pod").await));
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_not_the_pod_confirms_nothing() {
    let world = World::stand_in();
    let (_writer, pod) = world.published(json!({}), running(false)).await;
    world.proxy.once(Fault::code(200));
    pod.publish(running(true)).unwrap().await.unwrap();
    assert!(is_ready(&world.status("pod").await));
}

#[tokio::test(start_paused = true)]
async fn endless_status_conflicts_back_off() {
    let world = World::stand_in();
    let (_writer, pod) = world.published(json!({}), running(false)).await;
    world
        .proxy
        .set(|sent| if sent.is_write() { status_answer(409, "modified") } else { Fault::None });
    pod.publish(running(true)).unwrap();
    sleep(Duration::from_secs(60)).await;
    assert!(world.requests().len() < 80, "{}", world.requests().len());
    assert_eq!(pod.confirmed(), Err(Error::Pending(Some(Obstacle::Contended))));
}

#[tokio::test(start_paused = true)]
async fn callbacks_may_panic_or_use_the_writer() {
    let world = World::stand_in();
    let (own, kinds) = (
        Arc::new(std::sync::OnceLock::<std::sync::Weak<Writer>>::new()),
        Arc::new(Mutex::new(vec![])),
    );
    let (way_back, record) = (own.clone(), kinds.clone());
    let config = world.config().clock(|| panic!("no clock")).on_event(move |event| {
        let writer = way_back.get().unwrap().upgrade().unwrap();
        record.lock().unwrap().push((
            event.kind,
            writer.stats().publishes,
            writer.get_by_name("default", "pod").is_some(),
        ));
        panic!("a bad callback");
    });
    let writer = Arc::new(world.start(config));
    own.set(Arc::downgrade(&writer)).unwrap();
    for _ in 0..2 {
        let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
        pod.publish(running(true)).unwrap().await.unwrap();
        world.delete("pod", 0).await;
        until(async || writer.pods().is_empty()).await;
    }
    assert_eq!(*kinds.lock().unwrap(), [(EventKind::Gone, 1, false), (EventKind::Gone, 2, false)]);
}

#[tokio::test(start_paused = true)]
async fn a_nonsensical_config_names_its_setting() {
    let world = World::stand_in();
    let base = || Config::for_node("node-a");
    let cases = [
        (Config::for_node(""), "node"),
        (Config::for_node("a,spec.nodeName=b"), "node"),
        (base().budget(Budget::new(f64::NAN, 1)), "budget"),
        (base().budget(Budget::new(0.0, 1)), "budget"),
        (base().budget(Budget::new(1.0, 0)), "budget"),
        (base().max_in_flight(0), "max_in_flight"),
        (base().shards(0), "shards"),
        (base().shards(usize::MAX), "shards"),
        (base().field_manager("a\nb"), "field_manager"),
        (base().own_condition(""), "own_condition"),
        (base().acknowledge_after(Duration::MAX), "acknowledge_after"),
        (base().request_timeout(Duration::ZERO), "request_timeout"),
        (base().watch_timeout(Duration::MAX), "watch_timeout"),
    ];
    for (config, name) in cases {
        let error = Writer::with_client(world.proxy.client(), config).unwrap_err();
        assert!(
            matches!(error, ConfigError::Invalid { setting, .. } if setting == name),
            "{error}"
        );
    }
    assert!(world.writer().set_budget(Budget::new(-1.0, 1)).is_err());
}

#[tokio::test(start_paused = true)]
async fn each_warning_of_the_server_is_logged_once() {
    let (text, _guard) = capture_warnings();
    let world = World::stand_in();
    let client = world.proxy.client();
    let transport = podstatus::Transport::new(move |request: http::Request<Vec<u8>>| {
        let client = client.clone();
        async move {
            let mut answer = client.send(request.map(Into::into)).await?;
            for warning in [r#"299 - "one is deprecated""#, r#"299 - "two is too""#] {
                answer.headers_mut().append(http::header::WARNING, warning.parse().unwrap());
            }
            Ok::<_, kube::Error>(answer)
        }
    });
    let writer = podstatus::Writer::with_transport(transport, world.config()).unwrap();
    let pod = writer.track(&world.create("pod", json!({})).await).unwrap();
    pod.publish(running(true)).unwrap().await.unwrap();
    assert_eq!(line_count(&text), 2);
    assert!(String::from_utf8_lossy(&text.lock().unwrap()).contains("two is too"));
}

/// On the system's calendar, each bound in these tests would depend on the machine's speed.
#[tokio::test(start_paused = true)]
async fn a_writer_on_the_stand_ins_calendar_stamps_by_the_paused_clock() {
    let world = World::stand_in();
    let (_writer, pod) = world.published(json!({}), running(false)).await;
    tokio::time::sleep(seconds(90)).await;
    pod.publish(running(true)).unwrap().await.unwrap();
    let status = world.status("pod").await;
    assert_eq!(status["startTime"], "2025-01-01T00:00:00Z");
    assert_eq!(condition_of(&status, "Ready")["lastTransitionTime"], "2025-01-01T00:01:30Z");
}
