//! The reusing publisher's allocations, counted at the allocator.

use podstatus::coalesce::Spare;
use podstatus::engine::{Config, Engine, Error, Outcome, Placement, Sink};
use podstatus::{Budget, Level};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use std::sync::{Arc, Mutex};
use std::{alloc::System, collections::BTreeMap, fmt::Write, time::Duration};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const KEYS: usize = 100;

#[derive(Clone, Default)]
struct Store(Arc<Mutex<BTreeMap<usize, String>>>);

impl Sink<usize, String> for Store {
    async fn write(&self, key: &usize, value: &String) -> Outcome {
        self.0.lock().unwrap().insert(*key, value.clone());
        Outcome::stored()
    }
}

fn text(old: Option<String>, key: usize, round: usize) -> String {
    let mut text = old.unwrap_or_else(|| String::with_capacity(32));
    text.clear();
    write!(text, "key {key}, round {round}").unwrap();
    text
}

/// One test, since the allocator counts for every thread. The engine runs only while it awaits.
#[tokio::test(start_paused = true)]
async fn a_reusing_publisher_allocates_nothing_while_values_coalesce() {
    let store = Store::default();
    let config = Config::default().budget(Budget::unlimited());
    let engine = Engine::start_take_only(store.clone(), config).unwrap();
    let register = |key| engine.register(key, Placement::default()).unwrap();
    let handles: Vec<_> = (0..KEYS).map(register).collect();
    let mut spare = Spare::new();
    let mut allocations_in = |rounds: std::ops::Range<usize>| {
        let region = Region::new(ALLOCATOR);
        for round in rounds {
            for (key, handle) in handles.iter().enumerate() {
                let level = Level::ALL[round % 3];
                handle.publish_reusing(&mut spare, level, |old| text(old, key, round)).unwrap();
            }
        }
        let change = region.change();
        change.allocations + change.reallocations
    };

    // A buffer and its text, for each key and for the spare.
    assert_eq!(allocations_in(0..2), 2 * (KEYS + 1));
    assert_eq!(allocations_in(2..100), 0);
    assert!(engine.flush(Duration::MAX).await.is_empty());
    let expected: BTreeMap<_, _> = (0..KEYS).map(|key| (key, text(None, key, 99))).collect();
    assert_eq!(*store.0.lock().unwrap(), expected);
    assert_eq!(allocations_in(100..200), 2 * KEYS, "each written value is replaced once");

    handles[0].remove();
    let refused = handles[0].publish_reusing(&mut spare, Level::Normal, |_| unreachable!());
    assert!(matches!(refused, Err(Error::Removed)));
}
