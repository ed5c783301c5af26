//! The supervisor through its public interface.
//!
//! Most tests run it on a scripted runtime and the stand-in, with a paused clock. Those that need a
//! real API server are ignored unless `scripts/cluster` provides one.

mod ending;
mod kubelet_starts;
mod kubelet_times;
mod machine;
mod planner;
#[cfg(unix)]
mod process_agent;
mod restarting;
mod running;
mod simulation;
mod trouble;
mod world;
