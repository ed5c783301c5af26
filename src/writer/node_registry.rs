//! The nodes that were added to a writer.

use super::lanes::Lanes;
use super::served_node::ServedNode;
use super::stats::Stats;
use crate::engine::ConfigError;
use crate::lock;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

pub(super) struct NodeRegistry {
    /// The registry needs these because the default rate limit for requests about Nodes grows with
    /// the number of nodes.
    pub(super) lanes: Arc<Lanes>,
    table: Mutex<NodeTable>,
}

#[derive(Default)]
struct NodeTable {
    by_name: BTreeMap<Box<str>, Arc<ServedNode>>,
    /// What the nodes that were removed had counted, so that the writer's counters never fall.
    removed: Stats,
    is_closed: bool,
}

impl NodeRegistry {
    pub(super) fn new(lanes: Arc<Lanes>) -> Self {
        Self { lanes, table: Mutex::default() }
    }

    /// Adds the node that `start` returns. `start` runs only if no node has this name.
    pub(super) fn add(
        &self,
        name: &str,
        start: impl FnOnce() -> Result<ServedNode, ConfigError>,
    ) -> Result<Arc<ServedNode>, ConfigError> {
        let mut table = lock(&self.table);
        if table.is_closed {
            return Err(ConfigError::ShutDown);
        }
        if table.by_name.contains_key(name) {
            return Err(ConfigError::NodeExists { node: name.to_owned() });
        }
        let node = Arc::new(start()?);
        table.by_name.insert(name.into(), node.clone());
        self.resize_budget(&table);
        Ok(node)
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<ServedNode>> {
        lock(&self.table).by_name.get(name).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<ServedNode>> {
        lock(&self.table).by_name.values().cloned().collect()
    }

    /// Removes `node`, unless a newer node has taken its name.
    pub(super) fn remove(&self, name: &str, node: &Arc<ServedNode>) {
        let mut table = lock(&self.table);
        if table.by_name.get(name).is_some_and(|listed| Arc::ptr_eq(listed, node)) {
            table.by_name.remove(name);
            table.removed.add_counters(&node.stats());
            self.resize_budget(&table);
        }
    }

    /// Makes every later `add` fail.
    pub(super) fn close(&self) {
        lock(&self.table).is_closed = true;
    }

    /// Stops and removes every node, and makes every later `add` fail. Returns how many Events were
    /// lost.
    pub(super) fn stop_all(&self) -> usize {
        self.close();
        let nodes = lock(&self.table).by_name.clone();
        let mut lost_events = 0;
        for (name, node) in &nodes {
            lost_events += node.stop();
            self.remove(name, node);
        }
        lost_events
    }

    pub(super) fn add_to(&self, stats: &mut Stats) {
        let table = lock(&self.table);
        stats.add_counters(&table.removed);
        for node in table.by_name.values() {
            stats.add_node(node.stats());
        }
    }

    fn resize_budget(&self, table: &NodeTable) {
        // This cannot fail: the budgets were valid, and they stay valid with any number of nodes.
        _ = self.lanes.change_budgets(|settings| settings.added_nodes = table.by_name.len());
    }
}
