//! Each scenario runs on the stand-in and on the real server.

mod common;

// The rules of `docs/status-rules.md`, by its sections.
mod accepting;
mod deriving;
mod ending;
mod normalising;
mod ownership;
mod readiness;
mod refusals;
mod removal;
mod static_pods;
mod stored_status;
mod updating;

// How pods are tracked, and how their writes are made.
mod faults;
mod feeds;
mod input;
mod order;
mod strategies;
mod tracking;
