//! Admitting a call: combines it with what the agent said before, or refuses it.
//!
//! This runs on the caller's thread for every call, so its rules hold however many statuses
//! coalesce. The rules that need the server's status wait for `compose`.

pub(crate) mod accepted;
mod admission;
mod amend;
pub(crate) mod carry;
mod combine;
pub(crate) mod doubt;
pub(crate) mod first_pass;
mod kept;
mod publish;
pub(crate) mod published;
pub(crate) mod record_probe;
mod refused;
pub(crate) mod runtime_state;

pub(crate) use accepted::Accepted;
pub(crate) use admission::Admission;
pub(crate) use amend::Amendment;
pub(crate) use kept::Kept;
