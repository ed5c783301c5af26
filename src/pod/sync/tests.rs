//! Tests each transition of the state machine. The tests supply the server's answers themselves.

mod endings;
mod fields;
mod observing;
mod rig;
mod writes;
