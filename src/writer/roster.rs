//! The nodes that were added to a writer.

use super::Stats;
use super::member::Member;
use crate::engine::ConfigError;
use crate::lock;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub(super) struct Roster(Mutex<State>);

#[derive(Default)]
struct State {
    by_name: BTreeMap<Box<str>, Arc<Member>>,
    /// What the nodes that were removed had counted, so that the writer's counters never fall.
    departed: Stats,
    is_closed: bool,
}

impl Roster {
    /// `start` runs only if the name is free.
    pub(super) fn add(
        &self,
        name: &str,
        start: impl FnOnce() -> Result<Member, ConfigError>,
    ) -> Result<Arc<Member>, ConfigError> {
        let mut state = lock(&self.0);
        if state.is_closed {
            return Err(ConfigError::ShutDown);
        }
        if state.by_name.contains_key(name) {
            return Err(ConfigError::NodeExists { node: name.to_owned() });
        }
        let member = Arc::new(start()?);
        state.by_name.insert(name.into(), member.clone());
        Ok(member)
    }

    pub(super) fn get(&self, name: &str) -> Option<Arc<Member>> {
        lock(&self.0).by_name.get(name).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<Member>> {
        lock(&self.0).by_name.values().cloned().collect()
    }

    pub(super) fn remove(&self, name: &str, member: &Arc<Member>) {
        let mut state = lock(&self.0);
        if state.by_name.get(name).is_some_and(|listed| Arc::ptr_eq(listed, member)) {
            state.by_name.remove(name);
            state.departed.add_departed(&Stats::of(member));
        }
    }

    /// Takes no more nodes, and returns those that it had.
    pub(super) fn close(&self) -> Vec<Arc<Member>> {
        let mut state = lock(&self.0);
        state.is_closed = true;
        let members: Vec<_> = std::mem::take(&mut state.by_name).into_values().collect();
        members.iter().for_each(|member| state.departed.add_departed(&Stats::of(member)));
        members
    }

    pub(super) fn add_to(&self, stats: &mut Stats) {
        let state = lock(&self.0);
        stats.add_counters(&state.departed);
        state.by_name.values().for_each(|member| stats.add_node(Stats::of(member)));
    }
}
