//! A registered node on the stand-in, with scripted answers about its Node, Lease and Events.

use super::script::{PATIENCE, scripted};
use super::{Answer, NODE};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::Api;
use podstatus::{Config, Error, EventType, Writer, testing::StandIn};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const RENEWAL: Duration = Duration::from_secs(11);

pub(super) async fn check(script: Vec<Answer>) {
    let all_noise = script.iter().all(Answer::is_noise);
    let server = StandIn::new();
    let client = scripted(server.node_client(NODE), script);
    let writer = Writer::with_client(client, Config::for_node(NODE).clock(server.clock())).unwrap();
    let me = writer.register(Node::default()).unwrap();
    let mut changes = me.changes();
    tokio::spawn(async move { while changes.next().await.is_some() {} });

    for reason in ["First", "Second", "Third"] {
        me.event(EventType::Normal, "Starting", "Starting the agent");
        let stored = async { me.set_ready(true, reason, "")?.await };
        let stored = timeout(if all_noise { PATIENCE } else { PATIENCE / 60 }, stored).await;
        if all_noise {
            assert_eq!(stored, Ok(Ok(())));
            let node = Api::<Node>::all(server.client()).get(NODE).await.unwrap();
            let conditions = node.status.and_then(|it| it.conditions).unwrap_or_default();
            assert!(conditions.iter().any(|it| it.reason.as_deref() == Some(reason)));
        }
        sleep(RENEWAL).await;
    }

    // No answer may stop the renewals for good, unless it says that the Node is gone.
    let leases = Api::<Lease>::namespaced(server.client(), "kube-node-lease");
    let lease = async || leases.get_opt(NODE).await.unwrap();
    let is_deleted = || matches!(me.update(|_| ()), Err(Error::NodeDeleted));
    let (began, before) = (Instant::now(), lease().await);
    while !is_deleted() && (lease().await == before || writer.stats().events.waiting > 0) {
        assert!(began.elapsed() < PATIENCE, "the Lease or an Event is stuck: {:?}", writer.stats());
        sleep(RENEWAL).await;
    }
    assert!(!(all_noise && is_deleted()), "noise is taken for a deletion");
    writer.shutdown(Duration::from_secs(5)).await;
}
