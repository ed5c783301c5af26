//! What the agent is told of its Node.

use super::driver::{Driver, State};
use super::stored::StoredNode;
use crate::{Obstacle, api::Object};
use k8s_openapi::api::core::v1::Node;
use std::{fmt, sync::Arc};

/// What happened to a registered Node. See [`NodeChanges`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum NodeChange {
    /// The Node is new or has changed, by the writer's own writes too. It has no `managedFields`.
    Changed(Box<Node>),
    /// Someone deleted the Node. It is not created again and its Lease is no longer renewed, unless
    /// you register anew. The cluster will delete its pods.
    Deleted,
    /// The Node cannot be watched or written, or its Lease cannot be renewed.
    Trouble(Obstacle),
}

/// The changes of a registered Node, from the watch that the writer has anyway.
///
/// It begins with the Node as it is. A reader that falls behind holds up nothing, and gets only the
/// latest version. It ends after [`NodeChange::Deleted`], or when its node or writer stops.
pub struct NodeChanges {
    driver: Arc<Driver>,
    shown: Option<Arc<StoredNode>>,
    troubles: [Option<Obstacle>; 3],
    has_ended: bool,
}

enum Unread {
    Node(Arc<StoredNode>),
    Other(Option<NodeChange>),
}

impl NodeChanges {
    pub(super) fn new(driver: Arc<Driver>) -> Self {
        Self { driver, shown: None, troubles: Default::default(), has_ended: false }
    }

    /// The next change, or `None` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<NodeChange> {
        let (driver, mut news) = (self.driver.clone(), self.driver.news.subscribe());
        loop {
            let unread = self.take_unread(&driver.state());
            match unread {
                Some(Unread::Node(node)) => return Some(parse(&node)),
                Some(Unread::Other(change)) => return change,
                None => news.changed().await.ok()?,
            }
        }
    }

    fn take_unread(&mut self, state: &State) -> Option<Unread> {
        if state.has_ended {
            let is_news =
                !std::mem::replace(&mut self.has_ended, true) && state.machine.is_deleted();
            return Some(Unread::Other(is_news.then_some(NodeChange::Deleted)));
        }
        let shown = self.shown.as_ref().map(|node| node.version());
        if let Some(node) = state.machine.node().filter(|node| Some(node.version()) != shown) {
            return Some(Unread::Node(self.shown.insert(node.clone()).clone()));
        }
        let changed =
            self.troubles.iter_mut().zip(&state.troubles).filter(|(told, now)| told != now);
        let mut news = changed.filter_map(|(told, now)| {
            told.clone_from(now);
            now.clone()
        });
        Some(Unread::Other(Some(NodeChange::Trouble(news.next()?))))
    }
}

fn parse(node: &StoredNode) -> NodeChange {
    match node.typed() {
        Ok(node) => NodeChange::Changed(Box::new(node)),
        Err(why) => NodeChange::Trouble(Obstacle::unavailable(format_args!(
            "the Node cannot be read: {why}"
        ))),
    }
}

impl fmt::Debug for NodeChanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NodeChanges").field(&self.driver.name).finish()
    }
}
