//! The writer's own list and watch of its node's pods.

use super::directory::{Shown, Source, name_key};
use super::shared::Shared;
use crate::api::{Fault, WatchEvent};
use crate::engine::backoff;
use crate::{Obstacle, WatchHealth};
use futures_util::FutureExt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const LIST_RETRY_CAP: Duration = Duration::from_secs(5);
/// Longer, since each of these rounds costs the server a whole list.
const WATCH_RETRY_CAP: Duration = Duration::from_secs(30);
/// A watch that lasted this long was working, so the backoff starts over.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);

/// Runs until aborted. A broken watch is always followed by a list: a server that was restored
/// would accept the old version and show nothing.
pub(super) async fn run(shared: Arc<Shared>, node: String) {
    let (mut failures, mut random) = (0_u32, fastrand::Rng::new());
    loop {
        let round = async {
            let version = match list(&shared, &node).await {
                Ok(version) => version,
                Err(fault) => return (fault, LIST_RETRY_CAP),
            };
            let began = Instant::now();
            let fault = follow(&shared, &node, version).await;
            if began.elapsed() >= HEALTHY_AFTER {
                failures = 0;
            }
            (fault, WATCH_RETRY_CAP)
        };
        // The client's middleware is the application's code, and runs in this task.
        let panicked = |_| (Obstacle::unavailable("the client panicked").into(), WATCH_RETRY_CAP);
        let (fault, cap) = AssertUnwindSafe(round).catch_unwind().await.unwrap_or_else(panicked);
        failures = failures.saturating_add(1);
        let obstacle = fault.into_obstacle();
        match obstacle {
            Obstacle::Throttled { retry_after } => shared.engine.pause(retry_after),
            // A watch that breaks once is routine.
            _ if failures == 2 => {
                tracing::warn!(node, %obstacle, "cannot follow the node's pods; trying on")
            }
            _ => tracing::debug!(node, %obstacle, "lost the watch"),
        }
        update_health(&shared, |health| {
            (health.connected, health.last_error) = (false, Some(obstacle));
            health.failures += 1;
        });
        sleep(backoff(failures, cap, &mut random)).await;
    }
}

async fn list(shared: &Shared, node: &str) -> Result<String, Fault> {
    wait_out_pause(shared).await;
    let asked = shared.tick();
    let listing = shared.api.list(node).await?;
    for pod in listing.items.into_iter().flatten() {
        shared.show(Source::OWN_WATCH, pod, Shown::OwnList(asked));
    }
    shared.show_list_end(Source::OWN_WATCH, asked);
    update_health(shared, |health| health.lists += 1);
    // Relaxed: it only chooses a level and words an error.
    if shared.awaits_first_list.swap(false, Relaxed) {
        shared.engine.hold(false);
    }
    Ok(listing.metadata.resource_version)
}

/// Watches from `version`, one request after another, until something goes wrong.
async fn follow(shared: &Shared, node: &str, mut version: String) -> Fault {
    let patience = shared.config.watch_timeout;
    // The server ends each watch on time. One that it does not end has gone silent.
    let length = Duration::from_secs((patience * 2 / 3).as_secs());
    loop {
        wait_out_pause(shared).await;
        let began = Instant::now();
        let trouble = match timeout(patience, watch(shared, node, &mut version, length)).await {
            Ok(Ok(())) if began.elapsed() >= length * 9 / 10 => continue,
            Ok(Ok(())) => "the watch was closed early",
            Ok(Err(fault)) => return fault,
            Err(_) => "the watch went silent",
        };
        return Obstacle::unavailable(trouble).into();
    }
}

async fn watch(
    shared: &Shared,
    node: &str,
    version: &mut String,
    length: Duration,
) -> Result<(), Fault> {
    let mut events = shared.api.watch(node, version, length).await?;
    update_health(shared, |health| (health.connected, health.last_error) = (true, None));
    while let Some(event) = events.next().await? {
        match event {
            WatchEvent::Bookmark(reached) => *version = reached,
            WatchEvent::Changed(pod) => {
                version.clone_from(&pod.version);
                shared.show(Source::OWN_WATCH, pod, Shown::Event);
            }
            WatchEvent::Deleted(pod) => {
                shared.show_gone(
                    &pod.uid,
                    pod.is_mirror.then(|| name_key(&pod.namespace, &pod.name)),
                );
                *version = pod.version;
            }
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

async fn wait_out_pause(shared: &Shared) {
    while let left = shared.engine.pause_left()
        && !left.is_zero()
    {
        sleep(left).await;
    }
}

fn update_health(shared: &Shared, change: impl FnOnce(&mut WatchHealth)) {
    change(shared.counters().watch.get_or_insert_default());
}
