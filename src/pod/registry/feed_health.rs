//! What the statistics show of the feeds. A feed is a watch that the agent runs, and passes on to
//! the writer.

use crate::lock;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

/// The state of one [`Feed`](crate::Feed).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FeedHealth {
    /// The node of the first pod that the feed showed.
    pub node: Option<String>,
    /// The time since the agent last passed anything to the feed, or else since the feed was made.
    /// The writer's own writes come back as watch events, so a feed that is silent while its pods
    /// are written has stalled.
    pub silent_for: Duration,
    /// The number of lists that the feed has completed.
    pub lists: u64,
}

pub(crate) struct FeedActivity {
    pub(crate) node: Option<String>,
    pub(crate) last: Duration,
    pub(crate) lists: u64,
}

/// The feeds of a writer, oldest first.
#[derive(Default)]
pub(crate) struct Feeds(Mutex<Vec<Weak<Mutex<FeedActivity>>>>);

impl Feeds {
    pub(crate) fn add(&self, now: Duration) -> Arc<Mutex<FeedActivity>> {
        let activity = Arc::new(Mutex::new(FeedActivity { node: None, last: now, lists: 0 }));
        let mut all = lock(&self.0);
        if all.len() == all.capacity() {
            all.retain(|feed| feed.strong_count() > 0);
        }
        all.push(Arc::downgrade(&activity));
        activity
    }

    pub(crate) fn health(&self, now: Duration) -> Vec<FeedHealth> {
        let health = |activity: Arc<Mutex<FeedActivity>>| {
            let FeedActivity { node, last, lists } = &*lock(&activity);
            FeedHealth { node: node.clone(), silent_for: now.saturating_sub(*last), lists: *lists }
        };
        lock(&self.0).iter().filter_map(Weak::upgrade).map(health).collect()
    }
}
