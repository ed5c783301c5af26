//! Passes the list and watch of one Node to its state machine.

use super::{Registration, driver::Part, stored::StoredNode};
use crate::Obstacle;
use crate::api::{Follower, Object};
use crate::object::{Moment, Origin};

pub(super) struct NodeWatch<'a> {
    registration: &'a Registration,
    list_began: Moment,
    listed: Option<StoredNode>,
    has_failed: bool,
}

impl<'a> NodeWatch<'a> {
    pub(super) fn new(registration: &'a Registration) -> Self {
        Self { registration, list_began: Moment::default(), listed: None, has_failed: false }
    }

    fn show(&self, node: StoredNode, origin: Origin) {
        let driver = &self.registration.driver;
        if driver.change(|state| state.machine.show(node, origin, driver.context.clock.moment())) {
            self.registration.review();
        }
    }
}

impl Follower<StoredNode> for NodeWatch<'_> {
    fn list_begins(&mut self) {
        (self.list_began, self.listed) = (self.registration.driver.context.clock.moment(), None);
    }

    fn listed(&mut self, node: StoredNode, _: &str) {
        if node.name() == self.registration.driver.name {
            self.listed = Some(node);
        }
    }

    fn list_ends(&mut self) {
        match self.listed.take() {
            Some(node) => self.show(node, Origin::Answer(self.list_began)),
            None => {
                self.registration.driver.change(|state| state.machine.missing(self.list_began));
                self.registration.review();
            }
        }
    }

    fn changed(&mut self, node: StoredNode, _: &str) {
        self.show(node, Origin::Event);
    }

    fn deleted(&mut self, node: StoredNode, _: &str) {
        self.registration.driver.change(|state| {
            if state.machine.node().is_some_and(|known| known.uid() == node.uid()) {
                state.machine.deleted();
            }
        });
    }

    fn connected(&mut self) {
        if std::mem::take(&mut self.has_failed) {
            self.registration.driver.set_trouble(Part::Watch, None);
            self.registration.group.retry_now();
        }
    }

    fn failed(&mut self, obstacle: Obstacle) {
        self.has_failed = true;
        self.registration.driver.set_trouble(Part::Watch, Some(obstacle));
    }
}
