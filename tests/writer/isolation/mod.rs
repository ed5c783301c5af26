//! "What matters goes first" and "trouble stays where it is", as bounds on waits and on requests.
//!
//! The writers have the default budget and cap, and the stand-in is 50 ms away. Each test prints
//! what it measured: `cargo test --test writer isolation -- --nocapture`.

mod at_rest;
mod beside_a_crowd;
mod callbacks;
mod failing_pods;
mod flapping;
mod mirrors;
mod outage;
mod real_server;
mod retries;
