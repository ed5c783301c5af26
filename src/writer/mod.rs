//! Puts the engine, the pods and the API together, as the public `Writer`, `Node` and `Config`.
//!
//! If a thread takes the lock of the `NodeRegistry` together with other locks, it must take the
//! registry's lock first.

mod common;
mod config;
mod flush;
mod lanes;
mod node;
mod node_config;
mod node_registry;
mod owner;
mod registrar;
mod served_node;
mod stats;

pub use config::Config;
pub use lanes::ByLane;
pub use node::Node;
pub use node_config::NodeConfig;
pub use owner::Writer;
pub use stats::{LaneStats, Stats};
