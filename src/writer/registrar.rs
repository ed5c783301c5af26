//! Starts and stops the registration of one node's Node object.

use crate::engine::{self, ConfigError};
use crate::lease::Stagger;
use crate::lock;
use crate::node::{Counts, HealthCheck, NodeHandle, PodsOfNode, Registration, Surroundings};
use crate::pod::registry::{Group, NodePods, PodSlot, queue_if_due};
use k8s_openapi::api::core::v1::Node;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::{runtime::Handle as Runtime, task::AbortHandle};

/// What the tasks of a writer's nodes share.
pub(super) struct Tasks {
    pub(super) runtime: Runtime,
    pub(super) watch_timeout: Duration,
    /// Spreads out the first Lease renewals of nodes that register at the same time.
    pub(super) stagger: Mutex<Stagger>,
}

pub(super) struct Registrar {
    tasks: Arc<Tasks>,
    counts: Arc<Mutex<Counts>>,
    state: Mutex<RegistrarState>,
}

enum RegistrarState {
    Unregistered,
    Registered(Arc<Registration>, AbortHandle),
    Stopped,
}

impl Registrar {
    pub(super) fn new(tasks: Arc<Tasks>) -> Self {
        Self { tasks, counts: Arc::default(), state: Mutex::new(RegistrarState::Unregistered) }
    }

    pub(super) fn register(
        &self,
        node: &Arc<NodePods>,
        pods: &Group,
        manifest: Node,
        check: Option<HealthCheck>,
    ) -> Result<NodeHandle, ConfigError> {
        let expected = "given, by `Config::for_node` or `add_node`, to register it";
        let name = node
            .context
            .name
            .as_deref()
            .ok_or(ConfigError::Invalid { setting: "node", expected })?;
        let is_its_own = manifest.metadata.name.as_deref().is_none_or(|given| given == name);
        ConfigError::check(is_its_own, "metadata.name", "the node's own name, or left out")?;

        let mut state = lock(&self.state);
        match &*state {
            RegistrarState::Stopped => return Err(ConfigError::ShutDown),
            RegistrarState::Registered(earlier, task) => {
                ConfigError::check(
                    earlier.may_be_replaced(),
                    "node",
                    "registered only once, unless it is deleted or refused",
                )?;
                task.abort();
            }
            RegistrarState::Unregistered => {}
        }
        let group = node.context.join_nodes_lane().ok_or(ConfigError::ShutDown)?;
        // Remove an earlier registration's Node from the queue of writes now. That registration's
        // task does so too, but only once the abort has reached the task. A flush before then would
        // report the earlier registration's refusal as a refusal of the new one.
        for earlier in group.handles() {
            earlier.remove_because(engine::Error::ShutDown);
        }
        // Until it has passed its first check, the agent is not known to be healthy.
        if check.is_some() {
            node.context.set_healthy(false);
        }
        let around = Surroundings {
            context: node.context.clone(),
            outbox: node.outbox.clone(),
            group,
            pods: Box::new(pods.clone()),
            counts: self.counts.clone(),
        };
        let registration =
            Arc::new(Registration::new(name, manifest, around).map_err(|_| ConfigError::ShutDown)?);
        let lease_wait = lock(&self.tasks.stagger).wait(node.context.clock.now());
        let task = registration.clone().run(check, lease_wait, self.tasks.watch_timeout);
        *state = RegistrarState::Registered(
            registration.clone(),
            self.tasks.runtime.spawn(task).abort_handle(),
        );
        Ok(NodeHandle::new(registration))
    }

    pub(super) fn counts(&self) -> Counts {
        let mut counts = lock(&self.counts).clone();
        if let RegistrarState::Registered(registration, _) = &*lock(&self.state) {
            counts.leases.oldest = registration.lease_age();
        }
        counts
    }

    pub(super) fn stop(&self) {
        let state = std::mem::replace(&mut *lock(&self.state), RegistrarState::Stopped);
        if let RegistrarState::Registered(_, task) = state {
            task.abort();
        }
    }
}

impl PodsOfNode for Group {
    fn review_all(&self) {
        for slot in PodSlot::among(self.handles()) {
            queue_if_due(&slot);
        }
    }

    fn retry_now(&self) {
        Group::retry_now(self);
    }
}
