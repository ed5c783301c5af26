//! The pod writer through its public interface.
//!
//! Each scenario runs twice: on the stand-in with a paused clock, and, ignored unless
//! `scripts/cluster` provides one, on a real API server.

#[macro_use]
mod support;

mod conformance;
mod connection;
mod denials;
mod examples;
mod explaining;
mod fights;
mod fleet;
mod helpers;
mod isolation;
mod lifecycles;
mod lingering;
mod random_runs;
mod readme;
mod real_only;
mod replay_input;
mod runtimes;
mod scenarios;
mod simulation;
mod stand_in_only;
mod takeover;
mod urgency;
mod webhook_answers;
mod whole_node;
