//! Helpers that the models share.
//!
//! A *slot* holds the latest value of one key. A *claim* is the sole right to serve a slot, and the
//! queue hands out claims on the slots that have changed.

use crate::coalesce::{Cell, Claim, Level, Placement, ReadyQueue, Slot, Version};
use loom::thread::{self, JoinHandle};
use std::time::Duration;

pub(crate) const NOW: Duration = Duration::ZERO;

pub(crate) type Queue<C> = ReadyQueue<u32, (), C>;

/// Runs `model` through the schedules that have at most three preemptions.
pub(crate) fn check(model: impl Fn() + Send + Sync + 'static) {
    check_within(3, model);
}

/// As `check`, but with two preemptions, for a model that would take several seconds with three.
pub(crate) fn check_large(model: impl Fn() + Send + Sync + 'static) {
    check_within(2, model);
}

fn check_within(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(model);
}

/// Makes two tests of each generic model: one for each way in which a slot can store its value,
/// `ReadBack` and `TakeOnly`.
macro_rules! for_both_cells {
    ($($model:ident),+ $(,)?) => {$(
        mod $model {
            #[test]
            fn read_back() {
                super::$model::<crate::coalesce::ReadBack<u32>>();
            }

            #[test]
            fn take_only() {
                super::$model::<crate::coalesce::TakeOnly<u32>>();
            }
        }
    )+};
}
pub(crate) use for_both_cells;

pub(crate) fn one_slot<C: Cell<u32>>() -> (Queue<C>, Slot<u32, (), C>) {
    let mut queue = Queue::with_any_cell(|| {});
    let slot = queue.insert((), Placement::default());
    (queue, slot)
}

pub(crate) fn spawn_publish<C: Cell<u32>>(
    slot: &Slot<u32, (), C>,
    value: u32,
    level: Level,
) -> JoinHandle<Version> {
    let slot = slot.clone();
    thread::spawn(move || slot.publish(value, level).unwrap())
}

/// What a claim held.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Served {
    pub(crate) value: Option<u32>,
    pub(crate) version: Version,
    pub(crate) level: Level,
}

/// Completes the next claim, if there is one.
pub(crate) fn serve<C: Cell<u32>>(queue: &mut Queue<C>) -> Option<Served> {
    let claim = queue.claim(NOW)?;
    let served =
        Served { value: claim.value().copied(), version: claim.version(), level: claim.level() };
    claim.complete();
    Some(served)
}

pub(crate) fn serve_all<C: Cell<u32>>(queue: &mut Queue<C>) -> Vec<Served> {
    std::iter::from_fn(|| serve(queue)).collect()
}

/// The value that the destination would hold after these claims were written in order.
pub(crate) fn last_value(served: &[Served]) -> Option<u32> {
    served.iter().rev().find_map(|served| served.value)
}

/// The ways in which the holder of a claim can end it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    /// The value was served.
    Complete,
    /// The claim is dropped, which queues the slot again at once.
    Retry,
    /// The value was not served, and waits for the slot's next publish or `resume`.
    Defer,
}

impl End {
    pub(crate) const ALL: [End; 3] = [End::Complete, End::Retry, End::Defer];

    pub(crate) fn apply<T, C: Cell<u32>>(self, claim: Claim<u32, T, C>) {
        match self {
            End::Complete => claim.complete(),
            End::Retry => drop(claim),
            End::Defer => claim.defer(),
        }
    }
}
