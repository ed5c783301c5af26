//! Each transition of the state machine, with the server's part played by hand.

mod endings;
mod fields;
mod observing;
mod rig;
mod writes;
