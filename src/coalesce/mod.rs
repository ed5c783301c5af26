//! A latest-value-wins [`Slot`] per key, and the [`ReadyQueue`] that says which slot to serve next.
//!
//! Use them when only the newest value of each key matters and the consumer is slower than the
//! producers. They are not a channel: values in between are dropped. Nothing here is async, reads
//! a clock or knows about Kubernetes.
//!
//! ```
//! use podstatus::coalesce::{Level, Placement, ReadyQueue};
//!
//! let mut queue = ReadyQueue::new(|| { /* wake the consumer */ });
//! let fan = queue.insert("fan", Placement::default());
//! let alarm = queue.insert("alarm", Placement::default());
//!
//! fan.publish(1200, Level::Normal)?;
//! fan.publish(1300, Level::Normal)?;
//! alarm.publish(1, Level::Critical)?;
//!
//! let (mut served, epoch) = (Vec::new(), std::time::Instant::now());
//! while let Some(claim) = queue.claim(epoch.elapsed()) {
//!     served.push((*claim.slot().tag(), claim.value().copied()));
//!     claim.complete();
//! }
//! assert_eq!(served, [("alarm", Some(1)), ("fan", Some(1300))]);
//! # Ok::<(), podstatus::coalesce::Closed>(())
//! ```
//!
//! # Progress
//!
//! | Operation | Guarantee of this module's code | Where it stops |
//! |---|---|---|
//! | [`Slot::publish`] | wait-free | the allocator, arc-swap's store (not with [`TakeOnly`]), the wake callback |
//! | [`Slot::publish_reusing`] | wait-free | the allocator, unless its [`Spare`] has a buffer; the wake callback |
//! | [`Slot::touch`], ending a [`Claim`] | wait-free | the wake callback |
//! | [`Slot::update`] | lock-free: repeats only if another store to this slot won | as `publish` |
//! | [`ReadyQueue`]'s methods | never wait for a producer | the allocator |
//!
//! "Wait-free" takes `fetch_add`, `fetch_or` and `swap` as one step each. They are on x86-64 and
//! on Arm with LSE; on other processors the hardware retries them.

mod activity;
mod bell;
mod cell;
mod claim;
mod entries;
mod entry;
mod level;
mod placement;
mod queue;
mod rank;
mod rank_set;
mod section;
mod slot;
mod spare;
mod state;
mod table;

pub use cell::{Cell, ReadBack, TakeOnly};
pub use claim::Claim;
pub use level::Level;
pub use placement::Placement;
pub use queue::ReadyQueue;
pub use slot::{Closed, Slot};
pub use spare::Spare;
pub use state::Version;

// For the engine, which keeps many sections and chooses among them itself.
pub(crate) use entries::Entries;
pub(crate) use entry::Entry;
pub(crate) use rank::{Rank, micros};
pub(crate) use section::{FAIR_SHARE, Lane, Pick, Section, Turns};
