//! The stand-in server, other clients' writes to it, and the faults between it and the writer.

use crate::history::History;
use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, DeleteParams, Patch, PatchParams};
use podstatus::testing::{Fault, Proxy, StandIn};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

pub(crate) const NODE: &str = "node-a";

/// No request is delivered later than this.
const LATEST_DELIVERY: Duration = Duration::from_secs(20);

pub(crate) struct Cluster {
    pub(crate) server: StandIn,
    /// The writer's way to the server.
    pub(crate) proxy: Proxy,
    pub(crate) history: History,
    pods: Api<Pod>,
}

impl Cluster {
    pub(crate) async fn start() -> Self {
        let server = StandIn::new();
        let proxy = Proxy::new(server.node_client(NODE));
        proxy.set_log_limit(usize::MAX);
        let client = server.client();
        let history = History::record(&client).await;
        Self { server, proxy, history, pods: Api::default_namespaced(client) }
    }

    pub(crate) fn stored(&self, name: &str) -> Option<Pod> {
        self.server.pod("default", name)
    }

    pub(crate) async fn create(&self, pod: &Pod) -> Pod {
        self.pods.create(&Default::default(), pod).await.unwrap()
    }

    /// Returns the pod if it is still there.
    pub(crate) async fn delete(&self, name: &str, grace_seconds: u32) -> Option<Pod> {
        let params = DeleteParams::default().grace_period(grace_seconds);
        // The writer may have deleted it a moment ago.
        self.pods.delete(name, &params).await.ok()?;
        self.stored(name)
    }

    /// Another client's patch. Returns `None` if the pod is gone, or the patch names an old version.
    pub(crate) async fn patch(&self, name: &str, subresource: &str, patch: Value) -> Option<Pod> {
        let (params, patch) = (PatchParams::apply("other"), Patch::Strategic(patch));
        let answer = match subresource {
            "" => self.pods.patch(name, &params, &patch).await,
            _ => self.pods.patch_subresource(subresource, name, &params, &patch).await,
        };
        match answer {
            Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => None,
            answer => Some(answer.unwrap()),
        }
    }

    pub(crate) async fn patch_status(&self, name: &str, status: Value) {
        self.patch(name, "status", json!({"status": status})).await;
    }

    /// Begins a fault, which lasts until another takes its place or [`heal`](Self::heal). Returns its name.
    pub(crate) fn begin_a_fault(&self, rng: &mut Rng) -> &'static str {
        let (proxy, mut dice) = (&self.proxy, rng.fork());
        match rng.u8(..9) {
            0 => {
                proxy.set(move |_| Fault::RoundTrip(Duration::from_millis(dice.u64(..400))));
                "requests are slow"
            }
            1 => {
                proxy.set(move |_| match dice.u8(..4) {
                    0 => Fault::None,
                    _ => Fault::code(429).retry_after(dice.u32(1..3)),
                });
                "most requests get 429"
            }
            2 => {
                proxy.set(move |_| if dice.bool() { Fault::code(503) } else { Fault::LoseRequest });
                proxy.cut_watches();
                "the server is down"
            }
            3 => {
                proxy.lag_events(Duration::from_millis(rng.u64(..6000)));
                "the watch lags"
            }
            4 => {
                proxy.hold_events(true);
                "the watch is silent"
            }
            5 => {
                proxy.cut_watches();
                proxy.hold_events(false);
                "the watch is cut"
            }
            _ => {
                proxy.set(move |sent| match dice.u8(..12) {
                    0 => Fault::LoseRequest,
                    1 | 2 => Fault::LoseAnswer,
                    3 => Fault::Stall,
                    4 | 5 if !sent.pod.is_empty() => {
                        let delay = sleep(LATEST_DELIVERY.mul_f64(dice.f64().powi(3)));
                        Fault::DeliverLate(Box::pin(delay), Box::new(drop))
                    }
                    _ => Fault::RoundTrip(Duration::from_millis(dice.u64(..100))),
                });
                "requests and answers are lost or late"
            }
        }
    }

    /// A webhook denies the writes that contain a certain word, or half of those. Returns the word.
    pub(crate) fn begin_denials(&self, rng: &mut Rng) -> &'static str {
        let word = rng.choice(["status", "resize", "terminated"]).unwrap();
        let (mut dice, denies_all) = (rng.fork(), rng.bool());
        self.proxy.set(move |sent| {
            if String::from_utf8_lossy(&sent.body).contains(word) && (denies_all || dice.bool()) {
                Fault::status(400, "admission webhook \"a.example.com\" denied the request")
            } else {
                Fault::None
            }
        });
        word
    }

    /// Ends all faults. Then waits for late requests to arrive, for a silent watch to be noticed,
    /// and for the slowest retry.
    pub(crate) async fn heal(&self) {
        self.proxy.heal();
        self.proxy.lag_events(Duration::ZERO);
        self.proxy.hold_events(false);
        sleep(LATEST_DELIVERY + Duration::from_secs(100)).await;
    }
}
