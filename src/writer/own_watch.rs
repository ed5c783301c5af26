//! Passes the writer's own list and watch of its node's pods to the index.

use super::WatchHealth;
use super::link::Link;
use super::source::Source;
use super::tracked::Group;
use crate::Obstacle;
use crate::api::{Follower, Verb, View, follow};
use std::sync::Arc;

pub(super) struct OwnWatch {
    pub(super) link: Arc<Link>,
    /// Held until the first list is in.
    pub(super) group: Group,
    pub(super) source: Source,
}

impl OwnWatch {
    /// Runs until aborted.
    pub(super) async fn run(self, node: String) {
        let link = self.link.clone();
        follow(&link.api, &node, link.config.watch_timeout, self).await;
    }

    fn note_life(&self) {
        self.link.watch_heard.set(self.link.timeline.stamp());
    }

    fn update_health(&self, change: impl FnOnce(&mut WatchHealth)) {
        change(self.link.counters().watch.get_or_insert_default());
    }
}

impl Follower for OwnWatch {
    async fn leave(&mut self, _: Verb) {
        while let left = self.group.pause_left()
            && !left.is_zero()
        {
            tokio::time::sleep(left).await;
        }
    }

    fn list_begins(&mut self) {
        self.source.list_begins();
    }

    fn listed(&mut self, pod: View, _: &str) {
        self.source.listed(pod);
    }

    fn list_ends(&mut self) {
        self.source.list_ends();
        self.link.newest_write.forget();
        self.note_life();
        self.update_health(|health| health.lists += 1);
        if self.link.list_arrived() {
            self.group.hold(false);
        }
    }

    fn changed(&mut self, pod: View, _: &str) {
        self.note_life();
        self.source.changed(pod);
    }

    fn deleted(&mut self, pod: View, _: &str) {
        self.source.deleted(&pod.uid, pod.is_mirror.then_some((&pod.namespace, &pod.name)));
    }

    fn connected(&mut self) {
        self.note_life();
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
