//! Many nodes in one writer, on the stand-in with a paused clock.

mod budget;
mod events;
mod fleet;
mod isolation;
mod membership;
mod overload;
mod rejoining;
mod shapes;
