//! Many nodes in one writer, on the stand-in with a paused clock.

mod budget;
mod event_lane;
mod events;
mod fleet;
mod isolation;
mod membership;
mod overload;
mod recovery;
mod rejoining;
mod shapes;
mod shutdown;
