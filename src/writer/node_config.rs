use crate::api::is_name;
use crate::engine::ConfigError;

/// The settings of one [`Node`](super::Node). For the default settings, you can pass just the
/// node's name, which converts into a `NodeConfig`.
#[derive(Clone, Debug)]
#[must_use]
pub struct NodeConfig {
    pub(super) name: String,
    pub(super) has_own_watch: bool,
    pub(super) max_in_flight: Option<usize>,
}

impl NodeConfig {
    /// For the node of this name, whose pods the writer lists and watches itself.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), has_own_watch: true, max_in_flight: None }
    }

    /// The writer opens no watch of this node's pods. The agent runs its own watch, and passes each
    /// watch event to [`Node::feed`](super::Node::feed).
    pub fn for_feed(mut self) -> Self {
        self.has_own_watch = false;
        self
    }

    /// The node's own cap on requests in flight. The cap applies separately to the node's requests
    /// about pods and to its writes of Events. Default: half of [the writer's
    /// cap](super::Config::max_in_flight), so that a node whose requests hang leaves room for the
    /// other nodes.
    pub fn max_in_flight(mut self, requests: usize) -> Self {
        self.max_in_flight = Some(requests);
        self
    }

    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        ConfigError::check(is_name(&self.name), "node", "a node's name")
    }
}

impl From<&str> for NodeConfig {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<&String> for NodeConfig {
    fn from(name: &String) -> Self {
        Self::new(name)
    }
}

impl From<String> for NodeConfig {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}
