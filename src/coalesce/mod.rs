//! A [`Slot`] that keeps the latest value of one key, and a [`ReadyQueue`] that says which slot to
//! serve next.
//!
//! Suppose that many threads produce values for many keys, and that one consumer writes them to
//! something slow, such as a server. A channel would fill up with values that are out of date by
//! the time that they are read, and an urgent value would wait behind them all. If only the newest
//! value of each key matters, there is no need to keep the others.
//!
//! So each key gets a *slot*, which has room for one value. A publish replaces what is there. The
//! *queue* holds no values at all, only the slots that have changed, and it holds each such slot
//! only once. However fast the producers are, memory and the consumer's work are bounded by the
//! number of keys.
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
//! # How it works
//!
//! ```text
//!  producers, on any thread                             the one consumer
//!
//!  publish ──► slot "fan"   [1300] ──┐                ┌ Critical: alarm ┐
//!                                    ├─► ready bitmap ┤ High:           ├──► claim
//!  publish ──► slot "alarm" [1]    ──┘                └ Normal:   fan   ┘
//! ```
//!
//! A producer never touches the queue's order, which would need a lock. It does three things:
//!
//! 1. It stores the value in the slot.
//! 2. It adds one to the slot's [`Version`]. The same atomic step tells it whether the consumer
//!    already has the slot waiting at this [`Level`] or a higher one. If so, it is done.
//! 3. Otherwise it sets the slot's bit in a shared bitmap, and wakes the consumer if it is asleep.
//!
//! The consumer empties the bitmap, and sorts the slots whose bits were set into lists that only
//! the consumer sees. It then takes a [`Claim`] on the first slot. A claim is the sole right to
//! serve that slot, so one key is never served twice at once. Producers can go on publishing
//! meanwhile, and the slot is then queued again when the claim ends.
//!
//! A slot's latest value is never lost, because the two sides work in opposite orders. A producer
//! stores the value and then raises the version, and a claim reads the version and then the value.
//! So a claim has the value of the version that it read, or a newer value. A publish that raises
//! the version after that read queues the slot again.
//!
//! # What it costs
//!
//! - A value that is replaced before it is served is dropped. If each value matters, use a channel.
//! - Keys are not served in the order of their publishes. See [`ReadyQueue`] for the order.
//! - A publish that races with a claim can have its value served twice.
//! - There is one consumer. It can hand its claims to any number of threads.
//! - A publish allocates, unless it is [`Slot::publish_reusing`].
//!
//! Nothing here is async, reads a clock or knows about Kubernetes. The `engine` module adds tasks,
//! a request budget and retries.
//!
//! # Progress
//!
//! | Operation | Guarantee of this module's code | What the guarantee leaves out |
//! |---|---|---|
//! | [`Slot::publish`] | wait-free | the allocator, arc-swap's store (not with [`TakeOnly`]), the wake callback |
//! | [`Slot::publish_reusing`] | wait-free | the allocator, unless its [`Spare`] has a buffer; the wake callback |
//! | [`Slot::touch`], ending a [`Claim`] | wait-free | the wake callback |
//! | [`Slot::update`] | lock-free: repeats only if another store to this slot won | as `publish` |
//! | [`ReadyQueue`]'s methods | never wait for a producer | the allocator |
//!
//! "Wait-free" assumes that `fetch_add`, `fetch_or` and `swap` are one step each. That is true on
//! x86-64, and on Arm with LSE. On other processors the hardware retries them.

mod activity;
mod cell;
mod claim;
mod entries;
mod entry;
mod level;
mod placement;
mod queue;
mod rank;
mod rank_set;
mod ready_bitmap;
mod slot;
mod spare;
mod state;
mod table;
mod wait_list;

pub use cell::{Cell, ReadBack, TakeOnly};
pub use claim::Claim;
pub use level::Level;
pub use placement::Placement;
pub use queue::ReadyQueue;
pub use slot::{Closed, Slot};
pub use spare::Spare;
pub use state::Version;

// For the engine, which keeps many wait lists and chooses among them itself.
pub(crate) use entries::Entries;
pub(crate) use entry::Entry;
pub(crate) use rank::{Rank, micros};
pub(crate) use wait_list::{Band, FAIR_SHARE, Pick, Turns, WaitList};
