//! A registered Node as its agent sees it.

use super::changes::NodeChanges;
use super::field::READY;
use super::registration::Registration;
use crate::events::{Journal, Subject};
use crate::{Error, EventType, Ticket};
use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeStatus};
use std::{fmt, sync::Arc};

/// Keeps the status of a Node. [`Writer::register`](crate::Writer::register) returns one.
///
/// You say what the status should be, with [`update`](Self::update) and
/// [`set_ready`](Self::set_ready). You can call both from any thread, and they return at once. They
/// take no lock, except that tokio might take a lock to wake a task. The writer then stores the
/// status in the background, and retries if the write fails. Await the returned [`Ticket`] if you
/// need to know when the status is stored. If several changes wait, only the latest status is sent.
/// A status that is stored already costs no request.
///
/// The writer also renews the node's Lease every 10 s, which tells the cluster that the node is
/// alive. Clones of the handle share the Node, and dropping them changes nothing: the Lease is
/// renewed until the Node is deleted, or the node or the writer is shut down.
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
///
/// # Other clients
///
/// Cloud controllers, problem detectors and administrators write to a Node too. The writer changes
/// only these parts of it, and leaves the rest alone:
///
/// | Part | When it is written |
/// |---|---|
/// | The parts of the status that you name, Ready, and the three pressure conditions | Whenever the stored value differs. [`update`](Self::update) lists the exceptions. |
/// | `allocatable` for an extended resource that another client adds to `capacity` | Whenever it differs from that capacity |
/// | The labels for OS and architecture, and the annotation `alpha.kubernetes.io/provided-node-ip` | Whenever the stored value differs |
/// | The labels for hostname, zone, region and instance type, and the annotation `volumes.kubernetes.io/controller-managed-attach-detach` | When the Node is created, and once at each later `register` |
/// | The manifest's other labels and annotations, and its spec with the taints | Only when the Node is created |
///
/// # After a restart
///
/// What an earlier process wrote under the same [field manager](crate::Config::field_manager) is
/// still yours, and is removed if your status no longer has it. A resource is removed as soon as
/// you give a `capacity` without it. So put every resource that you still have in the manifest,
/// which is the Node that you pass to `register`. Other parts of the status stay for a minute,
/// which gives you time to measure and report them again. `volumesInUse` stays until you give a
/// value for it.
#[derive(Clone)]
pub struct NodeHandle {
    registration: Arc<Registration>,
    /// The Node's recent Events, by which repeats and spam are recognised.
    journal: Arc<Journal>,
}

impl NodeHandle {
    pub(crate) fn new(registration: Arc<Registration>) -> Self {
        Self { registration, journal: Arc::default() }
    }

    /// Calls `change` to edit the agent's part of the status. At first, that part is the status in
    /// the manifest that you registered. `change` runs again if another thread has updated the
    /// status in the meantime.
    ///
    /// The agent owns each resource, condition, entry of `nodeInfo` and list that this status has.
    /// The writer puts those back if another client changes them, and removes them if `change`
    /// drops them. The writer leaves the rest of the Node alone, and fills in the times of the
    /// conditions.
    ///
    /// - Ready and the three pressure conditions cannot be dropped. A pressure condition that you
    ///   have not given is False. But for a minute after a restart, such a condition keeps its
    ///   stored value, and `change` sees it as Unknown.
    /// - If `allocatable` leaves out a resource, the writer works out the amount from `capacity`.
    /// - `NetworkUnavailable` is written when you change it, but is not repaired or removed.
    ///   `volumesAttached` is never written.
    /// - If the manifest expects a cloud controller, your `addresses` are written only while the
    ///   Node has no addresses.
    /// - `declaredFeatures` tells the scheduler which features of a pod's spec the node supports.
    ///
    /// The ticket fails if the server refuses or alters a field. The other fields are stored all
    /// the same, and the writer keeps trying to store the refused field. A field that the server is
    /// too old to know does not fail the ticket, and is reported as
    /// [`NodeChange::Trouble`](crate::NodeChange::Trouble).
    ///
    /// # Errors
    ///
    /// If the Node was deleted, or the writer is shut down.
    pub fn update(&self, change: impl FnMut(&mut NodeStatus)) -> Result<Ticket, Error> {
        let version = self.registration.update(change)?;
        Ok(Ticket::for_node(self.registration.slot.ticket(version)))
    }

    /// Sets the condition Ready, which decides whether new pods are scheduled onto the node. A
    /// change between ready and not ready is [Critical](crate::Level::Critical), so it goes ahead
    /// of other work.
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

    /// Returns a ticket that resolves when the Node exists and has the latest status. If the status
    /// cannot be stored, the ticket fails with the reason.
    pub fn stored(&self) -> Ticket {
        let slot = &self.registration.slot;
        Ticket::for_node(slot.ticket(slot.version()))
    }

    /// The Node as the writer last saw it on the server. `None` before the writer has seen the
    /// Node, and after the Node is deleted.
    pub fn node(&self) -> Option<Node> {
        let stored = self.registration.driver.state().machine.node().cloned();
        stored?.typed().ok()
    }

    /// The Node's changes, such as a cordon or its pod CIDRs, and its deletion.
    pub fn changes(&self) -> NodeChanges {
        NodeChanges::new(self.registration.driver.clone())
    }

    /// Records an Event about the Node, as [`PodHandle::event`](crate::PodHandle::event) does for a
    /// pod.
    pub fn event(&self, type_: EventType, reason: &str, message: &str) {
        let name = &self.registration.driver.name;
        // The kubelet uses the Node's name as the UID in such an Event, and `kubectl describe`
        // looks for Events with that UID.
        let subject = Subject { kind: "Node", namespace: "", name, uid: name, host: name };
        self.registration.outbox.record(&self.journal, subject, (type_, reason, message));
    }
}

impl fmt::Debug for NodeHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NodeHandle").field(&self.registration.driver.name).finish()
    }
}
