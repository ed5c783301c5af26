//! Writes pod statuses to the Kubernetes API.

#[cfg(feature = "testing")]
pub mod testing;
