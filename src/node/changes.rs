//! What the agent is told of its Node.

use super::driver::{NodeDriver, NodeState};
use super::observed::ObservedNode;
use crate::{Obstacle, api::Object};
use k8s_openapi::api::core::v1::Node;
use std::{fmt, sync::Arc};

/// What happened to a registered Node. See [`NodeChanges`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum NodeChange {
    /// The Node is new or has changed. The writer's own writes count as changes too. This copy of
    /// the Node has no `managedFields`.
    Changed(Box<Node>),
    /// Someone deleted the Node. The writer does not create it again and no longer renews its
    /// Lease, unless you register anew. The cluster will delete the node's pods.
    Deleted,
    /// The Node cannot be watched, some or all of it cannot be written, or its Lease cannot be
    /// renewed.
    Trouble(Obstacle),
}

/// The changes of a registered Node, from the watch that the writer has anyway.
///
/// The first change is the Node as it is now. A reader that falls behind holds up nothing, and gets
/// only the latest version. The changes end after [`NodeChange::Deleted`], or when the node or the
/// writer stops.
pub struct NodeChanges {
    driver: Arc<NodeDriver>,
    /// The version of the Node that the reader was last given.
    shown: Option<Arc<ObservedNode>>,
    /// The driver's `troubles` as this reader last saw them, so that each is reported once.
    troubles: [Option<Obstacle>; 3],
    has_ended: bool,
}

/// What `next` is to return. A Node is still unparsed here, so that the parsing happens after the
/// driver's lock is released.
enum UnreadChange {
    Node(Arc<ObservedNode>),
    /// `None` means that the changes have ended.
    Other(Option<NodeChange>),
}

impl NodeChanges {
    pub(super) fn new(driver: Arc<NodeDriver>) -> Self {
        Self { driver, shown: None, troubles: Default::default(), has_ended: false }
    }

    /// The next change, or `None` at the end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<NodeChange> {
        let driver = self.driver.clone();
        let mut changes = driver.state_changed.subscribe();
        loop {
            let unread = self.take_unread(&driver.state());
            match unread {
                Some(UnreadChange::Node(node)) => return Some(parse(&node)),
                Some(UnreadChange::Other(change)) => return change,
                None => changes.changed().await.ok()?,
            }
        }
    }

    fn take_unread(&mut self, state: &NodeState) -> Option<UnreadChange> {
        if state.has_ended {
            let is_unread = !self.has_ended && state.machine.is_deleted();
            self.has_ended = true;
            return Some(UnreadChange::Other(is_unread.then_some(NodeChange::Deleted)));
        }
        let shown = self.shown.as_ref().map(|node| node.version());
        if let Some(node) = state.machine.node().filter(|node| Some(node.version()) != shown) {
            return Some(UnreadChange::Node(self.shown.insert(node.clone()).clone()));
        }
        for (shown, trouble) in self.troubles.iter_mut().zip(&state.troubles) {
            if shown != trouble {
                shown.clone_from(trouble);
                if let Some(obstacle) = trouble {
                    return Some(UnreadChange::Other(Some(NodeChange::Trouble(obstacle.clone()))));
                }
            }
        }
        None
    }
}

fn parse(node: &ObservedNode) -> NodeChange {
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
