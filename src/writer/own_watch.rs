//! Passes the writer's own list and watch of its node's pods to the index, and then to the agent.

use super::{PodId, WatchHealth};
use crate::api::{Follower, Verb, View, follow, on_node};
use crate::pod::tracking::{Audience, Group, Link, Source};
use crate::{Level, Obstacle};
use futures_util::future::select;
use std::{pin::pin, sync::Arc, time::Duration};

pub(super) struct OwnWatch {
    pub(super) link: Arc<Link>,
    /// Held until the first list is in.
    pub(super) group: Group,
    pub(super) source: Source,
    pub(super) audience: Arc<Audience>,
    /// More has gone wrong than one brief break.
    pub(super) keeps_failing: bool,
}

impl OwnWatch {
    /// Runs until aborted.
    pub(super) async fn run(mut self, node: String, timeout: Duration) {
        let (link, audience) = (self.link.clone(), self.audience.clone());
        let fields = [on_node(&node)];
        loop {
            let following = follow(&link.api, &node, &fields, timeout, &mut self);
            select(pin!(audience.wants_list.notified()), pin!(following)).await;
        }
    }

    fn has_failed(&self) -> bool {
        self.link.counters().watch.as_ref().is_some_and(|watch| watch.last_error.is_some())
    }

    /// The index comes first, so that the agent finds the writer up to date.
    fn show(&mut self, pod: View, json: &str, to_index: fn(&mut Source, View)) {
        let id = PodId {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
        };
        let version = pod.version.clone();
        to_index(&mut self.source, pod);
        self.audience.changed(&id, &version, json);
    }

    fn note_life(&self) {
        self.link.watch_heard.set(self.link.timeline.stamp());
    }

    fn update_health(&self, change: impl FnOnce(&mut WatchHealth)) {
        change(self.link.counters().watch.get_or_insert_default());
    }
}

/// Ends the agent's events too, if the task ends with its runtime.
impl Drop for OwnWatch {
    fn drop(&mut self) {
        self.audience.end();
    }
}

impl Follower<View> for &mut OwnWatch {
    async fn before_request(&mut self, verb: Verb) {
        if verb == Verb::List && self.link.added_name().is_some() {
            // Nodes whose lists keep failing must not take the budget from routine writes.
            let level = if self.keeps_failing { Level::Normal } else { Level::High };
            // It fails only at a shutdown, which then ends this task.
            if self.group.permit(level).await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    fn list_begins(&mut self) {
        self.source.list_begins();
        self.audience.list_begins();
    }

    fn listed(&mut self, pod: View, json: &str) {
        self.show(pod, json, Source::listed);
    }

    fn list_ends(&mut self) {
        self.source.list_ends();
        self.link.newest_write.forget();
        self.note_life();
        self.update_health(|health| health.lists += 1);
        if self.link.list_arrived() {
            self.group.hold(false);
        }
        self.audience.list_ends();
    }

    fn changed(&mut self, pod: View, json: &str) {
        self.note_life();
        self.show(pod, json, Source::changed);
    }

    fn deleted(&mut self, pod: View, _: &str) {
        self.source.deleted(&pod.uid, pod.is_mirror.then_some((&pod.namespace, &pod.name)));
        self.audience.gone(&pod.uid);
    }

    fn connected(&mut self) {
        if self.has_failed() {
            // Whatever broke the watch may have failed the writes too, and is over.
            self.group.retry_now();
            self.audience.trouble(None);
        }
        self.keeps_failing = false;
        self.note_life();
        self.update_health(|health| {
            health.connected = true;
            health.last_error = None;
        });
    }

    fn interrupted(&mut self, obstacle: Obstacle) {
        self.update_health(|health| {
            health.connected = false;
            health.last_error = Some(obstacle);
            health.failures += 1;
        });
    }

    fn failed(&mut self, obstacle: Obstacle) {
        self.keeps_failing = true;
        self.interrupted(obstacle.clone());
        self.audience.trouble(Some(&obstacle));
    }
}
