//! The generic engine's groups, flows, permits and hanging writes, on a paused clock.

mod membership;
mod pauses;
mod permits;
mod places;
mod retries;
mod rig;
mod turns;
