//! A caller's code may use the writer from wherever the writer calls it, and sees it up to date.

use crate::support::*;
use futures_util::task::{ArcWake, waker};
use kube::runtime::watcher::Event;
use podstatus::{Config, EventKind, PodHandle, Writer};
use serde_json::json;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Context;
use tokio::time::sleep;

/// Uses the writer inline, as an executor that polls in `wake` would.
struct Meddler {
    writer: Arc<Writer>,
    pod: PodHandle,
    bystander: PodHandle,
    wakes: AtomicUsize,
}

impl ArcWake for Meddler {
    fn wake_by_ref(this: &Arc<Self>) {
        this.writer.stats();
        this.writer.pods();
        this.writer.get(&this.pod.id().uid);
        this.writer.get_by_name("default", "pod-0");
        _ = this.pod.confirmed();
        _ = this.bystander.publish(running(true));
        this.bystander.forget();
        this.wakes.fetch_add(1, Relaxed);
    }
}

#[derive(Clone, Copy, Debug)]
enum End {
    Stored,
    Refused,
    Gone,
    Forgotten,
    ShutDown,
}

async fn wake_a_meddler(end: End, awaits_a_flush: bool) {
    let node = BusyNode::start_with(|config| config.shards(1));
    let [pod, bystander] = node.unready("default", "pod", 2).await.try_into().unwrap();
    let BusyNode { world, writer } = node;
    let writer = Arc::new(writer);
    world.proxy.once(match end {
        End::Stored => Fault::None,
        End::Refused => Fault::answer(422, json!({"kind": "Status"}).to_string()),
        _ => Fault::Stall,
    });
    let ticket = pod.publish(running(true)).unwrap();
    let mut awaited = std::pin::pin!(async {
        if awaits_a_flush { drop(writer.flush(PATIENCE).await) } else { drop(ticket.await) }
    });
    let meddler =
        Arc::new(Meddler { writer: writer.clone(), pod: pod.clone(), bystander, wakes: 0.into() });
    let waker = waker(meddler.clone());
    assert!(awaited.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    sleep(millis(10)).await;
    match end {
        End::Stored | End::Refused => {}
        End::Gone => world.delete("pod-0", 0).await,
        End::Forgotten => pod.forget(),
        End::ShutDown => drop(writer.shutdown(millis(1)).await),
    }
    until(async || meddler.wakes.load(Relaxed) > 0).await;
}

#[test]
fn a_waker_may_use_the_writer_inline() {
    // A thread for each, since a deadlock takes its runtime's timers with it.
    let start = |end, awaits_a_flush| {
        let (done, outcome) = channel();
        std::thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().start_paused(true).build().unwrap();
            runtime.block_on(wake_a_meddler(end, awaits_a_flush));
            _ = done.send(());
        });
        (end, if awaits_a_flush { "flush" } else { "ticket" }, outcome)
    };
    let ends = [End::Stored, End::Refused, End::Gone, End::Forgotten, End::ShutDown];
    let runs: Vec<_> = ends.iter().flat_map(|&end| [start(end, false), start(end, true)]).collect();
    let deadline = std::time::Instant::now() + PATIENCE / 3;
    let mut bounds = Bounds::default();
    for (end, awaited, outcome) in runs {
        let left = deadline.saturating_duration_since(std::time::Instant::now());
        let outcome = outcome.recv_timeout(left);
        assert_ne!(outcome, Err(RecvTimeoutError::Disconnected), "{end:?} panicked");
        bounds.at_most(format!("{awaited}, {end:?}: deadlocks"), usize::from(outcome.is_err()), 0);
    }
    bounds.check();
}

#[derive(Clone, Copy, Debug)]
enum Exit {
    OwnWatch,
    AnswerToAWrite,
    FedDelete,
    FedList,
    OwnDelete,
    OwnDeleteAfterAFinalizer,
}

/// The event, and each way in which the pod still seemed tracked during the callback.
async fn seen_in_the_callback(exit: Exit) -> (EventKind, Vec<&'static str>) {
    let world = World::stand_in();
    let subject = Arc::new(OnceLock::<(Weak<Writer>, PodHandle)>::new());
    let seen = Arc::new(Mutex::new(None));
    let config = match exit {
        Exit::AnswerToAWrite | Exit::FedDelete | Exit::FedList => world.dated(Config::for_feeds()),
        _ => world.config(),
    };
    let writer = Arc::new(world.start(config.on_event({
        let (subject, seen) = (subject.clone(), seen.clone());
        move |event| {
            let (writer, pod) = subject.get().unwrap();
            *seen.lock().unwrap() = Some((event.kind, signs(&writer.upgrade().unwrap(), pod)));
        }
    })));
    let is_held = matches!(exit, Exit::OwnDeleteAfterAFinalizer);
    let finalizers = is_held.then_some(["example.com/hold"]);
    let created = world.create("pod", json!({"metadata": {"finalizers": finalizers}})).await;
    let mut feed = writer.feed();
    feed.observe(&Event::Apply(created.clone()));
    let pod = writer.track(&created).unwrap();
    subject.set((Arc::downgrade(&writer), pod.clone())).unwrap();
    pod.publish(running(false)).unwrap().await.unwrap();

    let is_graceful = is_held || matches!(exit, Exit::OwnDelete);
    world.delete("pod", if is_graceful { 30 } else { 0 }).await;
    match exit {
        Exit::OwnWatch => {}
        Exit::AnswerToAWrite => drop(pod.publish(running(true))),
        Exit::FedDelete => feed.observe(&Event::Delete(created)),
        Exit::FedList => {
            feed.observe(&Event::Init);
            feed.observe(&Event::InitDone);
        }
        Exit::OwnDelete => drop(pod.finish()),
        Exit::OwnDeleteAfterAFinalizer => {
            pod.finish();
            sleep(seconds(5)).await;
            world.patch_metadata("pod", json!({"finalizers": null})).await;
        }
    }
    until(async || seen.lock().unwrap().is_some()).await;
    seen.lock().unwrap().take().unwrap()
}

fn signs(writer: &Writer, pod: &PodHandle) -> Vec<&'static str> {
    let signs = [
        ("is_tracked", pod.is_tracked()),
        ("get", writer.get(&pod.id().uid).is_some()),
        ("get_by_name", writer.get_by_name("default", "pod").is_some()),
        ("pods", !writer.pods().is_empty()),
        ("stats", writer.stats().pods > 0),
        ("publish", pod.publish(pod.status()).is_ok()),
    ];
    signs.into_iter().filter_map(|(sign, shows)| shows.then_some(sign)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_pod_is_no_longer_tracked_when_its_end_is_reported() {
    let mut bounds = Bounds::default();
    for (exit, expected) in [
        (Exit::OwnWatch, EventKind::Gone),
        (Exit::AnswerToAWrite, EventKind::Gone),
        (Exit::FedDelete, EventKind::Gone),
        (Exit::FedList, EventKind::Gone),
        (Exit::OwnDelete, EventKind::Deleted),
        (Exit::OwnDeleteAfterAFinalizer, EventKind::Deleted),
    ] {
        let (kind, signs) = seen_in_the_callback(exit).await;
        assert_eq!(kind, expected, "{exit:?}");
        bounds.at_most(format!("{exit:?}: still tracked by {signs:?}"), signs.len(), 0);
    }
    bounds.check();
}
