//! Writes pod statuses to the Kubernetes API.
#![forbid(unsafe_code)]

pub mod coalesce;
pub mod engine;
mod sync;

#[cfg(feature = "kube")]
mod api;
#[cfg(feature = "kube")]
pub mod status;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "kube")]
mod writer;

#[cfg(feature = "kube")]
pub use {
    api::Obstacle,
    k8s_openapi, kube,
    status::Refusal,
    writer::{
        Config, Error, Event, EventKind, Feed, PodHandle, PodId, Requests, Stats, Ticket,
        Unconfirmed, WatchHealth, Writer,
    },
};

pub use coalesce::Level;
pub use engine::{Budget, ConfigError};

/// Locks `mutex` even if it is poisoned, so that one panic does not become many.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
