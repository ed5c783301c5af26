//! The calls about nodes, as the writer's nodes grow and as a Node's status does.

use super::suite::{Fixture, Sizes, Suite, runtime};
use crate::figures::Figures;
use crate::sample;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use podstatus::testing::StandIn;
use podstatus::{Budget, Config, EventType, Node, NodeHandle, Writer};
use serde_json::{from_value, json};
use std::time::Duration;
use tokio::runtime::Runtime;

pub(super) const NODES: Sizes = Sizes { unit: "nodes", small: 5, large: 3_000 };
pub(super) const IMAGES: Sizes = Sizes { unit: "images", small: 1, large: 50 };

/// A writer of many nodes, each with a watch of its own and no pods.
struct Fleet {
    first: Node,
    /// The nodes that the last batch of calls has added.
    visitors: Vec<Node>,
    counter: usize,
    server: StandIn,
    writer: Writer,
    runtime: Runtime,
}

impl Fleet {
    fn new(nodes: usize) -> Self {
        let (runtime, server) = (runtime(), StandIn::new());
        let config = Config::for_nodes().budget(Budget::unlimited());
        let writer = runtime.block_on(async { Writer::for_nodes(config) }).unwrap();
        let first = writer.add_node(sample::NODE, server.transport()).unwrap();
        for number in 1..nodes {
            writer.add_node(format!("node-{number}"), server.transport()).unwrap();
        }
        runtime.block_on(async {
            while writer.stats().nodes_disconnected > 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        });
        Self { first, visitors: Vec::new(), counter: nodes, server, writer, runtime }
    }

    fn add_visitor(&mut self) -> Node {
        self.counter += 1;
        let name = format!("node-{}", self.counter);
        self.writer.add_node(name, self.server.transport()).unwrap()
    }

    fn new_pod(&mut self) -> Pod {
        self.counter += 1;
        sample::pod(self.counter, 2)
    }
}

impl Fixture for Fleet {
    fn settle(&mut self) {
        self.first.keep_only::<&str>([]);
        self.runtime.block_on(async {
            for node in self.visitors.drain(..) {
                node.shutdown(Duration::ZERO).await;
            }
            tokio::task::yield_now().await;
        });
    }
}

pub(super) fn measure_by_nodes(figures: &mut Figures) {
    let mut suite = Suite { figures, sizes: NODES, set_up: Fleet::new };
    suite.time("add_node", |fleet| {
        let node = fleet.add_visitor();
        fleet.visitors.push(node);
    });
    suite.time_with("Node::shutdown", Fleet::add_visitor, |fleet, node| {
        fleet.runtime.block_on(node.shutdown(Duration::MAX))
    });
    suite.time_with("track", Fleet::new_pod, |fleet, pod| (fleet.writer.track(&pod).unwrap(), pod));
    suite.time("Writer::node", |fleet| fleet.writer.node(sample::NODE).unwrap());
    suite.time("Writer::nodes", |fleet| fleet.writer.nodes());
    suite.time("Writer::stats", |fleet| fleet.writer.stats());
    suite.time("Node::stats", |fleet| fleet.first.stats());
    suite.time("Node::flush", |fleet| fleet.runtime.block_on(fleet.first.flush(Duration::MAX)));
}

/// A writer whose Node is registered and stored.
struct Registered {
    handle: NodeHandle,
    counter: usize,
    _writer: Writer,
    runtime: Runtime,
}

impl Registered {
    fn new(images: usize) -> Self {
        let image = |number| {
            let name = format!("images.example/team/app-{number}");
            json!({"names": [format!("{name}@sha256:{number:064x}"), format!("{name}:1.2.3")], "sizeBytes": 50_000_000})
        };
        let resources =
            json!({"cpu": "16", "memory": "64Gi", "ephemeral-storage": "200Gi", "pods": "110"});
        let status = json!({
            "capacity": resources, "allocatable": resources,
            "addresses": [{"type": "InternalIP", "address": "192.0.2.10"}, {"type": "Hostname", "address": sample::NODE}],
            "images": (0..images).map(image).collect::<Vec<_>>(),
        });
        let (runtime, transport) = (runtime(), StandIn::new().node_transport(sample::NODE));
        let config = Config::for_node(sample::NODE).budget(Budget::unlimited());
        let writer = runtime.block_on(async { Writer::with_transport(transport, config) }).unwrap();
        let handle = writer.register(from_value(json!({"status": status})).unwrap()).unwrap();
        runtime.block_on(handle.stored()).unwrap();
        Self { handle, counter: 0, _writer: writer, runtime }
    }

    fn count(&mut self) -> usize {
        self.counter += 1;
        self.counter
    }
}

impl Fixture for Registered {
    fn settle(&mut self) {
        self.runtime.block_on(self.handle.stored()).unwrap();
    }
}

pub(super) fn measure_by_images(figures: &mut Figures) {
    let mut suite = Suite { figures, sizes: IMAGES, set_up: Registered::new };
    suite.time_with(
        "NodeHandle::update",
        |node| Quantity(node.count().to_string()),
        |node, pods| {
            let update = node.handle.update(|status| {
                status.allocatable.get_or_insert_default().insert("pods".into(), pods.clone());
            });
            update.unwrap()
        },
    );
    suite.time("NodeHandle::update, unchanged", |node| node.handle.update(|_| {}).unwrap());
    suite.time_with(
        "NodeHandle::set_ready",
        |node| node.count().is_multiple_of(2),
        |node, ready| node.handle.set_ready(ready, "Checked", "The runtime was checked").unwrap(),
    );
    suite.time("NodeHandle::node", |node| node.handle.node().unwrap());
    suite.time("NodeHandle::event", |node| {
        node.handle.event(EventType::Normal, "Starting", "Starting the agent")
    });
}
