//! Callers with no runtime or an unfit one, and a client that panics.

use crate::support::*;
use futures_executor::block_on;
use podstatus::{Config, ConfigError, Error, Writer};
use serde_json::json;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};

#[test]
fn starting_outside_a_runtime_is_an_error() {
    let cluster = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
    assert!(matches!(Writer::start(cluster, Config::for_feeds()), Err(ConfigError::NoRuntime)));
}

#[test]
fn starting_on_a_runtime_with_no_timer_is_an_error() {
    let start = async { Writer::with_client(World::stand_in().admin, Config::for_feeds()) };
    let started = Builder::new_current_thread().build().unwrap().block_on(start);
    assert!(matches!(started, Err(ConfigError::NoRuntime)));
}

#[test]
fn a_thread_with_no_runtime_can_wait_flush_and_shut_down() {
    let runtime = Runtime::new().unwrap();
    let world = runtime.block_on(async { World::stand_in() });
    let (writer, pod) = runtime.block_on(world.tracked(json!({})));

    assert_eq!(block_on(pod.publish(running(true)).unwrap()), Ok(()));
    pod.publish(running(false)).unwrap();
    assert_eq!(block_on(writer.flush(PATIENCE)), []);

    world.proxy.set(|_| Fault::Stall);
    pod.publish(running(true)).unwrap();
    let left = block_on(writer.shutdown(Duration::from_millis(1)));
    assert!(matches!(&left[..], [only] if matches!(only.error, Error::Pending(_))), "{left:?}");
}

#[test]
fn a_flush_keeps_its_deadline_while_the_writers_own_runtime_stands_still() {
    let paused = || Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let own = paused();
    let (writer, pod) = own.block_on(async { World::stand_in().tracked(json!({})).await });
    pod.publish(running(true)).unwrap();
    assert_eq!(paused().block_on(writer.flush(PATIENCE)).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_panics_costs_the_watch_one_attempt() {
    static HAS_PANICKED: AtomicBool = AtomicBool::new(false);
    let world = World::stand_in();
    let (pod, sound) = (world.create("pod", json!({})).await, world.proxy.client());
    let faulty = tower::service_fn(move |request| {
        let sound = sound.clone();
        async move {
            assert!(HAS_PANICKED.swap(true, Relaxed), "as the test intends");
            sound.send(request).await
        }
    });
    let writer = Writer::with_client(kube::Client::new(faulty, "default"), world.config()).unwrap();

    writer.track(&pod).unwrap().publish(running(true)).unwrap();
    assert_eq!(writer.flush(PATIENCE).await, []);
    assert_eq!(writer.stats().watch.unwrap().failures, 1);
}
