//! Takes one node through arbitrary statuses, Events and restarts, on the stand-in.

mod generate;

use crate::statuses::generate::{Input, text};
use arbitrary::{Result, Unstructured};
use k8s_openapi::api::core::v1::{Event, Node, NodeStatus};
use kube::Api;
use podstatus::testing::{Proxy, Resource, StandIn};
use podstatus::{Config, Error, EventType, NodeHandle, Writer};
use serde_json::json;
use std::time::Duration;
use tokio::time::{sleep, timeout};

const NODE: &str = "node-a";
const MAX_STEPS: usize = 6;
/// Nothing fails here, so nothing takes this long.
const SOON: Duration = Duration::from_secs(5);

/// Panics if a call panics or hangs, a confirmed status is not stored or is written again, or an
/// Event is not one that the server takes.
pub fn check(input: &[u8]) {
    _ = crate::on_paused_clock(run(&mut Unstructured::new(input)));
}

async fn run(input: Input<'_, '_>) -> Result<()> {
    let server = StandIn::new();
    let mut agent = Agent::start(&server, generate::manifest(input)?);
    for _ in 0..MAX_STEPS {
        let stored = agent.settle(&server).await;
        if input.is_empty() {
            break;
        }
        match (input.int_in_range(0..=4)?, stored) {
            (0, _) => agent.record_events(&server, input).await?,
            (1, _) => {
                _ = agent.me.set_ready(input.arbitrary()?, &text(input)?, &text(input)?).unwrap()
            }
            (2, Some(status)) => {
                agent.writer.shutdown(SOON).await;
                agent = Agent::start(&server, Node { status: Some(status), ..agent.manifest });
                assert!(agent.settle(&server).await.is_some());
                assert_eq!(agent.node_writes(), 0, "a restart writes what is stored");
            }
            _ => {
                let next = generate::status(input)?;
                agent.me.update(|status| status.clone_from(&next)).unwrap();
            }
        }
    }
    Ok(())
}

struct Agent {
    manifest: Node,
    proxy: Proxy,
    writer: Writer,
    me: NodeHandle,
}

impl Agent {
    fn start(server: &StandIn, manifest: Node) -> Self {
        let proxy = Proxy::new(server.node_client(NODE));
        let writer =
            Writer::with_client(proxy.client(), Config::for_node(NODE).clock(server.clock()))
                .unwrap();
        let me = writer.register(manifest.clone()).unwrap();
        Self { manifest, proxy, writer, me }
    }

    fn node_writes(&self) -> usize {
        let log = self.proxy.log();
        let about_the_node = log.iter().filter(|sent| sent.resource == Some(Resource::Node));
        about_the_node.filter(|sent| sent.method != http::Method::GET).count()
    }

    /// The agent's status once it is stored, or `None` if it is refused.
    async fn settle(&self, server: &StandIn) -> Option<NodeStatus> {
        match timeout(SOON, self.me.stored()).await.expect("the ticket hangs") {
            Ok(()) => {}
            Err(Error::Refused(_)) => return None,
            Err(other) => panic!("{other}"),
        }
        let (writes, mut wanted) = (self.node_writes(), NodeStatus::default());
        self.me.update(|status| wanted.clone_from(status)).unwrap();
        sleep(SOON).await;
        assert_eq!(self.node_writes(), writes, "a stored status is written again");
        let node = Api::<Node>::all(server.client()).get(NODE).await.unwrap();
        assert_holds(node.status.unwrap_or_default(), wanted.clone());
        Some(wanted)
    }

    async fn record_events(&self, server: &StandIn, input: Input<'_, '_>) -> Result<()> {
        let reason = text(input)?;
        // More than ten that differ are combined, which makes the message longer.
        for _ in 0..input.int_in_range(1..=12)? {
            self.me.event(EventType::Warning, &reason, &text(input)?);
        }
        sleep(SOON).await;
        let stats = self.writer.stats().events;
        assert!(
            stats.written > 0 && stats.failed + stats.dropped == 0 && stats.waiting == 0,
            "{stats:?}"
        );
        let events = Api::<Event>::default_namespaced(server.client());
        for event in events.list(&Default::default()).await.unwrap() {
            let [reason, message] = [event.reason, event.message].map(Option::unwrap_or_default);
            assert!(reason.len() <= 128 && message.len() <= 1024, "{reason:?} {message:?}");
        }
        Ok(())
    }
}

/// Compares without the writer's own rules for what is equal.
fn assert_holds(stored: NodeStatus, wanted: NodeStatus) {
    let conditions = |status: &NodeStatus| -> Vec<_> {
        let all = status.conditions.clone().into_iter().flatten();
        all.map(|it| {
            [it.type_, it.status, it.reason.unwrap_or_default(), it.message.unwrap_or_default()]
        })
        .collect()
    };
    let held = conditions(&stored);
    assert!(conditions(&wanted).iter().all(|it| held.contains(it)), "{stored:?} for {wanted:?}");
    let (stored, wanted) = (json!(stored), json!(wanted));
    for list in ["addresses", "volumesInUse"] {
        if let Some(items) = wanted[list].as_array() {
            assert_eq!(stored[list].as_array().unwrap_or(&Vec::new()), items);
        }
    }
    for list in ["capacity", "allocatable"] {
        let mut named = wanted[list].as_object().into_iter().flatten();
        assert!(named.all(|(name, _)| stored[list][name].is_string()), "{stored} for {wanted}");
    }
    if let Some(flag) = wanted["features"]["supplementalGroupsPolicy"].as_bool() {
        assert_eq!(stored["features"]["supplementalGroupsPolicy"], flag);
    }
}
