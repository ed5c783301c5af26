//! The generic engine's groups, flows, permits and hanging writes, on a paused clock.

mod in_flight;
mod membership;
mod pauses;
mod permits;
mod retries;
mod rig;
mod turns;
