//! Composing a write: works out the status to send, from what was accepted and what the server holds.

mod build;
mod context;
#[cfg(test)]
pub(crate) mod field_tests;
mod hold;
mod merge;
mod second_pass;

pub(crate) use build::{Composed, compose, read_back};
pub(crate) use context::{Basis, Context};
pub use hold::HeldPhase;
pub(crate) use hold::Outlook;
