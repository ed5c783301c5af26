//! Finds containers by name in constant time, so that every rule is linear in their number.

use super::containers;
use super::spec::{ContainerSpec, Kind, Spec};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use std::collections::HashMap;

/// Up to here a scan is quicker than a table, and allocates nothing.
const SHORT_LIST: usize = 16;

trait Named {
    fn name(&self) -> &str;
}

impl Named for ContainerStatus {
    fn name(&self) -> &str {
        &self.name
    }
}

impl Named for ContainerSpec {
    fn name(&self) -> &str {
        &self.name
    }
}

struct ByName<'a, T> {
    items: &'a [T],
    positions: Option<HashMap<&'a str, usize>>,
}

impl<'a, T: Named> ByName<'a, T> {
    fn new(items: &'a [T]) -> Self {
        let table = || items.iter().enumerate().rev().map(|(at, item)| (item.name(), at)).collect();
        Self { items, positions: (items.len() > SHORT_LIST).then(table) }
    }

    fn position(&self, name: &str) -> Option<usize> {
        match &self.positions {
            Some(positions) => positions.get(name).copied(),
            None => self.items.iter().position(|item| item.name() == name),
        }
    }

    fn get(&self, name: &str) -> Option<&'a T> {
        self.position(name).map(|at| &self.items[at])
    }
}

/// The containers of a status.
pub(crate) struct Statuses<'a>([ByName<'a, ContainerStatus>; 3]);

impl<'a> Statuses<'a> {
    pub(crate) fn of(status: &'a PodStatus) -> Self {
        Self(Kind::ALL.map(|kind| ByName::new(containers::list(status, kind))))
    }

    pub(crate) fn none() -> Self {
        Self(Kind::ALL.map(|_| ByName::new(&[])))
    }

    pub(crate) fn get(&self, kind: Kind, name: &str) -> Option<&'a ContainerStatus> {
        self.0[kind as usize].get(name)
    }

    /// In whichever list it is.
    pub(crate) fn named(&self, name: &str) -> Option<&'a ContainerStatus> {
        self.0.iter().find_map(|list| list.get(name))
    }

    /// Where [`containers::all`] yields it.
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        let mut before = 0;
        for list in &self.0 {
            if let Some(at) = list.position(name) {
                return Some(before + at);
            }
            before += list.items.len();
        }
        None
    }
}

/// The containers of a spec.
pub(crate) struct Specs<'a> {
    spec: &'a Spec,
    lists: [ByName<'a, ContainerSpec>; 3],
    /// Whether one container's exit can restart all the others too.
    pub(crate) may_restart_all: bool,
}

impl<'a> Specs<'a> {
    pub(crate) fn of(spec: &'a Spec) -> Self {
        Self {
            spec,
            lists: Kind::ALL.map(|kind| ByName::new(spec.list(kind))),
            may_restart_all: spec.may_restart_all(),
        }
    }

    pub(crate) fn get(&self, kind: Kind, name: &str) -> Option<&'a ContainerSpec> {
        self.lists[kind as usize].get(name)
    }

    pub(crate) fn position(&self, kind: Kind, name: &str) -> Option<usize> {
        self.lists[kind as usize].position(name)
    }

    pub(crate) fn kind_of(&self, name: &str) -> Option<Kind> {
        Kind::ALL.into_iter().find(|&kind| self.position(kind, name).is_some())
    }

    /// A pod may be tracked by its metadata alone, until the server's copy is read.
    pub(crate) fn are_unknown(&self) -> bool {
        self.spec.container_count() == 0
    }

    pub(crate) fn is_sidecar(&self, kind: Kind, name: &str) -> bool {
        kind == Kind::Init && self.get(kind, name).is_some_and(ContainerSpec::is_sidecar)
    }

    /// Whether the pod is ready only while this container is.
    pub(crate) fn decides_readiness(&self, kind: Kind, name: &str) -> bool {
        match kind {
            Kind::Regular => self.are_unknown() || self.get(kind, name).is_some(),
            _ => self.is_sidecar(kind, name),
        }
    }

    /// Whether the container may run again after exiting with `exit_code`, for whatever reason.
    pub(crate) fn may_restart(&self, kind: Kind, name: &str, exit_code: i32) -> bool {
        kind != Kind::Ephemeral
            && (self.may_restart_all || self.spec.restarts(self.get(kind, name), exit_code))
    }
}
