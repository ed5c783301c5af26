//! Passes the list and watch of one Node to its state machine.

use super::driver::TroubleSource;
use super::observed::ObservedNode;
use super::registration::Registration;
use crate::Obstacle;
use crate::api::{Follower, Object};
use crate::object::{Moment, Origin};

pub(super) struct NodeWatch<'a> {
    registration: &'a Registration,
    /// When the latest list began, to tell whether its answer is newer than what we know.
    list_began: Moment,
    /// Our Node, if the list that is under way has shown it.
    listed: Option<ObservedNode>,
    /// Whether a list or a watch has failed since the watch last connected.
    has_failed: bool,
}

impl<'a> NodeWatch<'a> {
    pub(super) fn new(registration: &'a Registration) -> Self {
        Self { registration, list_began: Moment::default(), listed: None, has_failed: false }
    }

    fn observe(&self, node: ObservedNode, origin: Origin) {
        let driver = &self.registration.driver;
        if driver.change(|state| state.machine.observe(node, origin, driver.context.clock.moment()))
        {
            self.registration.review();
        }
    }
}

impl Follower<ObservedNode> for NodeWatch<'_> {
    fn list_begins(&mut self) {
        let driver = &self.registration.driver;
        (self.list_began, self.listed) = (driver.context.clock.moment(), None);
        driver.change(|state| state.machine.list_began(driver.context.clock.now()));
    }

    fn listed(&mut self, node: ObservedNode, _: &str) {
        if node.name() == self.registration.driver.name {
            self.listed = Some(node);
        }
    }

    fn list_ends(&mut self) {
        match self.listed.take() {
            Some(node) => self.observe(node, Origin::Answer(self.list_began)),
            None => {
                self.registration
                    .driver
                    .change(|state| state.machine.observe_absence(self.list_began));
                self.registration.review();
            }
        }
    }

    fn changed(&mut self, node: ObservedNode, _: &str) {
        self.observe(node, Origin::Event);
    }

    fn deleted(&mut self, node: ObservedNode, _: &str) {
        self.registration.driver.change(|state| {
            if state.machine.node().is_some_and(|known| known.uid() == node.uid()) {
                state.machine.observe_deletion();
            }
        });
    }

    fn connected(&mut self) {
        self.registration.driver.change(|state| state.machine.watch_connected());
        if std::mem::take(&mut self.has_failed) {
            self.registration.driver.set_trouble(TroubleSource::Watching, None);
            self.registration.group.retry_now();
        }
    }

    fn failed(&mut self, obstacle: Obstacle) {
        self.has_failed = true;
        let driver = &self.registration.driver;
        driver.set_trouble(TroubleSource::Watching, Some(obstacle));
        if driver.change(|state| state.machine.watch_failed(driver.context.clock.now())) {
            self.registration.review();
        }
    }
}
