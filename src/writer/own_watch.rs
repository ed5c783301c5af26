//! Passes the writer's own list and watch of its node's pods to the directory.

use super::directory::{Shown, Source, name_key};
use super::shared::Shared;
use crate::api::{Follower, Verb, View, follow};
use crate::{Obstacle, WatchHealth};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Runs until aborted.
pub(super) async fn run(shared: Arc<Shared>, node: String) {
    let owner = OwnWatch { shared: &shared, list_began: 0 };
    follow(&shared.api, &node, shared.config.watch_timeout, owner).await;
}

struct OwnWatch<'a> {
    shared: &'a Shared,
    list_began: u64,
}

impl OwnWatch<'_> {
    fn update_health(&self, change: impl FnOnce(&mut WatchHealth)) {
        change(self.shared.counters().watch.get_or_insert_default());
    }
}

impl Follower for OwnWatch<'_> {
    async fn leave(&mut self, _: Verb) {
        while let left = self.shared.engine.pause_left()
            && !left.is_zero()
        {
            tokio::time::sleep(left).await;
        }
    }

    fn list_begins(&mut self) {
        self.list_began = self.shared.tick();
    }

    fn listed(&mut self, pod: View, _: &str) {
        self.shared.show(Source::OWN_WATCH, pod, Shown::OwnList(self.list_began));
    }

    fn list_ends(&mut self) {
        self.shared.show_list_end(Source::OWN_WATCH, self.list_began);
        self.update_health(|health| health.lists += 1);
        // Relaxed: it only chooses a level and words an error.
        if self.shared.awaits_first_list.swap(false, Relaxed) {
            self.shared.engine.hold(false);
        }
    }

    fn changed(&mut self, pod: View, _: &str) {
        self.shared.show(Source::OWN_WATCH, pod, Shown::Event);
    }

    fn deleted(&mut self, pod: View, _: &str) {
        let mirror_name = pod.is_mirror.then(|| name_key(&pod.namespace, &pod.name));
        self.shared.show_gone(&pod.uid, mirror_name);
    }

    fn connected(&mut self) {
        self.update_health(|health| {
            health.connected = true;
            health.last_error = None;
        });
    }

    fn failed(&mut self, obstacle: Obstacle) {
        self.update_health(|health| {
            health.connected = false;
            health.last_error = Some(obstacle);
            health.failures += 1;
        });
    }
}
