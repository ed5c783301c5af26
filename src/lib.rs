//! Keeps the Kubernetes API server up to date with the statuses of a node's pods.
//!
//! This is a library for node agents: programs that join a cluster as a node in place of the
//! kubelet. A call never waits for the network, urgent changes go first, and a change costs one
//! request.
//!
#![cfg_attr(feature = "pods", doc = include_str!("overview.md"))]
//!
//! # Features
//!
//! | Feature | What it adds |
//! |---|---|
//! | `pods` | The writer and the supervisor, on any HTTP client and with no kube crate. |
//! | `kube` (default) | The same on kube's configuration, client and watcher. Your application chooses kube's TLS features and k8s-openapi's version. |
//! | `k8s-latest` | Chooses k8s-openapi's version, for an application that does not depend on that crate. |
//! | `http2` | One HTTP/2 connection with pings for `Writer::start`, on rustls. |
//! | `testing` | A stand-in for the API server that runs in your process. |
//!
//! With no feature at all you get [`coalesce`] and [`engine`], which know nothing of Kubernetes.
//! They keep the latest value of each key, and write the keys that have changed in order of urgency.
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
    api::Obstacle,
    events::{EventStats, EventType},
    k8s_openapi,
    node::{LeaseStats, NodeChange, NodeChanges, NodeHandle},
    object::Requests,
    pod::model::Refusal,
    pod::registry::{Feed, FeedHealth, PodEvent, PodEvents, WatchHealth},
    pod::{Error, Event, EventKind, Explanation, PodHandle, PodId},
    pod::{ResizePending, Ticket, Unconfirmed, WriteStrategy},
    transport::Transport,
    writer::{ByLane, Config, LaneStats, Node, NodeConfig, Stats, Writer},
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
