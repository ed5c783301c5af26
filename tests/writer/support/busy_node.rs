//! A node as it is in production: the default budget and cap, four shards, and a server 50 ms away.

use super::{Fault, PATIENCE, Sent, World, millis, pod_json, running, seconds, typed};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use podstatus::{Budget, Config, PodHandle, Ticket, Writer};
use serde_json::json;
use std::time::Duration;
use tokio::time::sleep;

pub(crate) const ROUND_TRIP: Duration = millis(50);
pub(crate) const REQUEST_TIMEOUT: Duration = seconds(15);
/// For how long a write that hangs is awaited, if the pod's write before it hung too.
pub(crate) const LONGEST_REQUEST: Duration = seconds(45);
pub(crate) const LONGEST_BACKOFF: Duration = seconds(60);

/// How long the default budget, when full, takes to allow this many requests.
pub(crate) fn budget_time(requests: usize) -> Duration {
    millis(20) * requests.saturating_sub(100) as u32
}

/// What a write meets in place of the server's usual answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trouble {
    /// A 500 that names a webhook.
    WebhookDown,
    /// A code that says nothing of its cause.
    Bare(u16),
    /// A 429 with this `Retry-After`.
    Throttled(u32),
    Reset,
    Hang,
}

impl Trouble {
    pub(crate) const ALL: [Self; 6] = [
        Self::WebhookDown,
        Self::Bare(500),
        Self::Bare(503),
        Self::Throttled(1),
        Self::Reset,
        Self::Hang,
    ];

    pub(crate) fn fault(self) -> Fault {
        let fault = match self {
            Self::WebhookDown => Fault::status(
                500,
                "Internal error occurred: failed calling webhook \"a.example.com\": \
                 failed to call webhook: connection refused",
            ),
            Self::Bare(code) => Fault::status(code, "not now"),
            Self::Throttled(pause) => Fault::status(429, "Too many requests").retry_after(pause),
            Self::Reset => Fault::LoseRequest,
            Self::Hang => Fault::Stall,
        };
        Fault::After(ROUND_TRIP, Box::new(fault))
    }
}

pub(crate) struct BusyNode {
    pub(crate) world: World,
    pub(crate) writer: Writer,
}

impl BusyNode {
    pub(crate) fn start() -> Self {
        Self::start_with(|config| config)
    }

    pub(crate) fn start_with(adjust: impl FnOnce(Config) -> Config) -> Self {
        let world = World::stand_in();
        world.stand_in.as_ref().unwrap().set_round_trip(ROUND_TRIP);
        let writer = world.start(adjust(world.config().budget(Budget::default()).shards(4)));
        Self { world, writer }
    }

    /// On the server, and not tracked yet.
    pub(crate) async fn create(&self, namespace: &str, name: &str) -> Pod {
        let pod = typed(pod_json(name, json!({"spec": {"nodeName": self.world.node}})));
        let pods = kube::Api::namespaced(self.world.admin.clone(), namespace);
        pods.create(&Default::default(), &pod).await.unwrap()
    }

    /// Pods `prefix-0` and so on that are stored as running and unready. The budget is full again.
    pub(crate) async fn unready(
        &self,
        namespace: &str,
        prefix: &str,
        count: usize,
    ) -> Vec<PodHandle> {
        let create = async |number| self.create(namespace, &format!("{prefix}-{number}")).await;
        let pods = futures_util::future::join_all((0..count).map(create)).await;
        let handles: Vec<_> = pods.iter().map(|pod| self.writer.track(pod).unwrap()).collect();
        publish_all(&handles, &running(false));
        assert_eq!(self.writer.flush(PATIENCE).await, []);
        sleep(seconds(3)).await;
        self.world.proxy.clear_log();
        handles
    }

    pub(crate) fn spoil(&self, trouble: Trouble, hits: impl Fn(&Sent) -> bool + Send + 'static) {
        self.world.proxy.set(move |sent| if hits(sent) { trouble.fault() } else { Fault::None });
    }

    /// How many requests about single pods are made in the time from now.
    pub(crate) async fn requests_in(&self, time: Duration) -> usize {
        self.world.proxy.clear_log();
        sleep(time).await;
        self.world.requests().len()
    }
}

pub(crate) fn publish_all(pods: &[PodHandle], status: &PodStatus) -> Vec<Ticket> {
    pods.iter().map(|pod| pod.publish(status.clone()).unwrap()).collect()
}
