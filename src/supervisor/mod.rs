//! Runs a node's pods as the kubelet does, on a container runtime that you provide.
//!
//! You implement [`Runtime`]: how to start, signal, await and probe one container. The
//! [`Supervisor`] decides when. It starts init containers and sidecars in order, restarts
//! containers with the kubelet's back-off, runs probes and hooks, honours grace periods and
//! deadlines, picks up after a restart of the agent, and reports all of it through a
//! [`Writer`](crate::Writer).
//!
//! ```no_run
//! use podstatus::supervisor::{Runtime, Supervisor};
//! use podstatus::Writer;
//!
//! # async fn agent(writer: Writer, runtime: impl Runtime) -> Result<(), podstatus::ConfigError> {
//! Supervisor::new(&writer, runtime).run().await?;
//! # Ok(())
//! # }
//! ```
//!
//! The example `process_agent` is a whole agent, whose containers are child processes.
//!
//! | If you want | Use |
//! |---|---|
//! | The pods of a node to be run for you | [`Supervisor`], and [`Control`] for eviction, static pods and the node's shutdown |
//! | The same decisions in a loop of your own | [`Planner`], which does no I/O and reads no clock |
//! | To make the decisions yourself | [`container_status`], to build what you [report](crate::PodHandle::report) |
//!
//! # After a crash
//!
//! A restarted agent knows what the API server has stored, and what [`Runtime::recover`] finds. A
//! status that was not stored yet is lost with the process. So before the supervisor starts a
//! container that must not run twice, such as one with `restartPolicy: Never`, it waits until the
//! server has stored that the container is being started. If the agent then crashes and the runtime
//! has no trace of that container, the container counts as lost, with exit code 137.
//!
//! A runtime that [keeps records](Runtime::keeps_records) of its own does not need that wait.

mod calls;
pub mod container_status;
mod control;
mod driver;
mod planner;
mod runtime;
mod worker;

pub use control::Control;
pub use driver::Supervisor;
pub use planner::{Eviction, HookKind, Input, Now, Plan, Planner, ProbeKind, Settings, Step};
pub use runtime::{
    Exit, Found, Inventory, PodSandbox, ProbeResult, Rejection, RunId, Runtime, RuntimeError,
    Signal, StartError, Started,
};
