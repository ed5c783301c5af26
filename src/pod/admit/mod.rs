//! Admitting a call: combines it with what the agent said before, or refuses it.
//!
//! This runs on the caller's thread for every call, so its rules hold however many statuses
//! coalesce. The rules that need the server's status wait for `compose`.

pub(crate) mod accepted;
pub(crate) mod amend;
pub(crate) mod carry;
pub(crate) mod combine;
pub(crate) mod doubt;
pub(crate) mod first_pass;
pub(crate) mod kept;
pub(crate) mod publish;
pub(crate) mod record_probe;
pub(crate) mod refused;
pub(crate) mod runtime_state;

pub(crate) use accepted::Accepted;
pub(crate) use amend::Amendment;
pub(crate) use kept::Kept;
pub(crate) use publish::Admission;
