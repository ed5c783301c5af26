//! The kubelet's rules, as pure functions: what a pod's containers imply, which changes the API
//! server allows, and how a status is tidied before it is written.

mod action;
pub(crate) mod addresses;
pub(crate) mod derive;
pub(crate) mod ending;
pub(crate) mod gates;
pub(crate) mod implied_conditions;
pub(crate) mod implied_phase;
pub(crate) mod normalise;
pub(crate) mod readiness;
pub(crate) mod runs;
pub(crate) mod steps;
pub(crate) mod termination;

pub use action::{Action, Restart, action_for, restart_for, should_restart};
pub use derive::{conditions, derive, phase};
pub use termination::{TerminationSources, termination_message};
