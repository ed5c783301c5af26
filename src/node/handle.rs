//! A registered Node as its agent sees it.

use super::difference::READY;
use super::{NodeChanges, Registration};
use crate::events::{Journal, Subject};
use crate::{Error, EventType, Ticket};
use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeStatus};
use std::{fmt, sync::Arc};

/// Publishes the status of a [registered](crate::Writer::register) Node.
///
/// Clones share the Node, and dropping one changes nothing: the Lease is renewed until the node or
/// the writer is shut down. As for a pod, the calls that change the status return at once, from any
/// thread, and take no lock but the one that tokio's wake may. The latest status wins, and one that
/// is stored already costs no request.
///
/// ```
/// use podstatus::k8s_openapi::api::core::v1::Node;
/// use podstatus::{EventType, NodeChange, Writer};
///
/// # async fn run(writer: Writer, manifest: Node) -> Result<(), Box<dyn std::error::Error>> {
/// let me = writer.register(manifest)?;
/// me.update(|status| status.images = Some(Vec::new()))?;
/// me.set_ready(false, "RuntimeDown", "The runtime does not answer")?.await?;
/// me.event(EventType::Warning, "RuntimeDown", "The runtime does not answer");
///
/// let mut changes = me.changes();
/// while let Some(change) = changes.next().await {
///     if let NodeChange::Changed(node) = change {
///         println!("pod CIDRs: {:?}", node.spec.and_then(|spec| spec.pod_cidrs));
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct NodeHandle {
    registration: Arc<Registration>,
    journal: Arc<Journal>,
}

impl NodeHandle {
    pub(crate) fn new(registration: Arc<Registration>) -> Self {
        Self { registration, journal: Arc::default() }
    }

    /// Has `change` edit the agent's part of the status, which begins as the manifest's. It runs
    /// again if another call came between.
    ///
    /// That part is each resource, condition, entry of `nodeInfo` and list that it names. Those are
    /// repaired if others change them, and removed if `change` drops them; the rest is left alone.
    /// Ready and the three pressure conditions cannot be dropped. The writer stamps the times.
    ///
    /// # Errors
    ///
    /// If the Node was deleted, or the writer is shut down.
    pub fn update(&self, change: impl FnMut(&mut NodeStatus)) -> Result<Ticket, Error> {
        let version = self.registration.update(change)?;
        Ok(Ticket::for_node(self.registration.slot.ticket(version)))
    }

    /// Sets the condition Ready. A change of it is [Critical](crate::Level::Critical).
    ///
    /// # Errors
    ///
    /// As [`update`](Self::update).
    pub fn set_ready(&self, ready: bool, reason: &str, message: &str) -> Result<Ticket, Error> {
        let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let condition = NodeCondition {
            type_: READY.into(),
            status: if ready { "True" } else { "False" }.into(),
            reason: text(reason),
            message: text(message),
            ..NodeCondition::default()
        };
        self.update(|status| status.conditions.get_or_insert_default().push(condition.clone()))
    }

    /// Resolves when the Node exists and has the latest status, or with the reason why it will not.
    pub fn stored(&self) -> Ticket {
        let slot = &self.registration.slot;
        Ticket::for_node(slot.ticket(slot.version()))
    }

    /// The Node as the server was last seen to hold it. `None` until then, and once it is deleted.
    pub fn node(&self) -> Option<Node> {
        let stored = self.registration.driver.state().machine.node().cloned();
        stored?.typed().ok()
    }

    /// The Node's changes, such as a cordon or its pod CIDRs, and its deletion.
    pub fn changes(&self) -> NodeChanges {
        NodeChanges::new(self.registration.driver.clone())
    }

    /// Records an Event about the Node, as [`PodHandle::event`](crate::PodHandle::event) does for a pod.
    pub fn event(&self, type_: EventType, reason: &str, message: &str) {
        let name = &self.registration.driver.name;
        // The kubelet gives the name for the UID too, and `kubectl describe` looks for that.
        let subject = Subject { kind: "Node", namespace: "", name, uid: name, host: name };
        self.registration.outbox.record(&self.journal, subject, (type_, reason, message));
    }
}

impl fmt::Debug for NodeHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NodeHandle").field(&self.registration.driver.name).finish()
    }
}
