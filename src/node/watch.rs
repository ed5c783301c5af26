//! Passes the list and watch of one Node to its state machine.

use super::{Registration, driver::Part, stored::StoredNode};
use crate::api::{Follower, Object, Verb};
use crate::object::{Moment, Origin};
use crate::{Level, Obstacle};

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
        if driver.change(|state| state.machine.show(node, origin, driver.link.timeline.moment())) {
            self.registration.review();
        }
    }
}

impl Follower<StoredNode> for NodeWatch<'_> {
    async fn before_request(&mut self, verb: Verb) {
        if verb == Verb::List && self.registration.driver.link.added_name().is_some() {
            let level = if self.has_failed { Level::Normal } else { Level::High };
            // It fails only at a shutdown, which then ends this task.
            if self.registration.group.permit(level).await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    fn list_begins(&mut self) {
        (self.list_began, self.listed) = (self.registration.driver.link.timeline.moment(), None);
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
