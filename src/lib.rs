//! Writes pod statuses to the Kubernetes API for node agents. Publishing never blocks, the latest
//! status wins, urgent changes go first, and a change costs one request.
//!
#![cfg_attr(
    feature = "pods",
    doc = "Start with [`Writer`] and [`PodHandle`]. [`status`] derives a phase and conditions from what a runtime sees. [`Writer::register`] also keeps the Node and its Lease."
)]
//! The layers below the pod writer, [`coalesce`] and [`engine`], know nothing of Kubernetes and
//! build with `default-features = false`.
//!
//! | Feature | What it adds |
//! |---|---|
//! | `pods` | The pod writer, on any HTTP client and with no kube crate. |
//! | `k8s-latest` | Chooses k8s-openapi's version, for an application that does not depend on it. |
//! | `kube` (default) | The pod writer on kube's configuration, client and watcher. The application chooses kube's TLS features and k8s-openapi's version. |
//! | `http2` | One HTTP/2 connection with pings for `Writer::start`, on rustls. |
//! | `testing` | An in-process stand-in for the API server. |
//!
//! The manual is in the package's `docs` folder.
#![forbid(unsafe_code)]

pub mod coalesce;
pub mod engine;
mod sync;

#[cfg(feature = "pods")]
mod api;
#[cfg(feature = "pods")]
mod digest;
#[cfg(feature = "pods")]
mod events;
#[cfg(feature = "pods")]
pub mod interop;
#[cfg(feature = "pods")]
mod lease;
#[cfg(feature = "pods")]
mod node;
#[cfg(feature = "pods")]
mod object;
#[cfg(feature = "pods")]
mod pod;
#[cfg(feature = "pods")]
pub mod status;
#[cfg(feature = "pods")]
pub mod supervisor;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "pods")]
mod transport;
#[cfg(feature = "pods")]
mod writer;

pub use coalesce::Level;
pub use engine::{Budget, ConfigError};
#[cfg(feature = "kube")]
pub use kube;
#[cfg(feature = "pods")]
pub use {
    api::Obstacle, events::*, k8s_openapi, node::*, object::Requests, pod::model::Refusal,
    transport::Transport, writer::*,
};

#[cfg(all(doctest, feature = "kube"))]
#[doc = include_str!("../README.md")]
struct Readme;

/// Locks `mutex` even if it is poisoned, so that one panic does not become many.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs the application's code, and returns `None` if it panics. The panic hook has reported that.
#[cfg(feature = "pods")]
fn catch_panic<T>(call: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).ok()
}
