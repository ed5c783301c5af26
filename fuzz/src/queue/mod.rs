//! Runs one sequence of operations on a real queue and on a model, with each kind of cell.

mod model;

use arbitrary::{Result, Unstructured};
use model::{End, Model};
use podstatus::coalesce::{Cell, Claim, Level, Placement, ReadyQueue, Slot, Version};
use std::time::Duration;

const MAX_SLOTS: usize = 24;
/// Enough idle slots to spread the others over three pages.
const MAX_IDLE_SLOTS: usize = 2100;
/// A slot that only takes up an index.
const IDLE: usize = usize::MAX;

/// Panics if the queue and the model disagree.
pub fn check(input: &[u8]) {
    Pair::new(ReadyQueue::new(|| {}), true).run(input);
    Pair::new(ReadyQueue::take_only(|| {}), false).run(input);
}

/// Each slot's tag is its position in `slots`, `versions` and the model.
struct Pair<C: Cell<u32>> {
    queue: ReadyQueue<u32, usize, C>,
    slots: Vec<Slot<u32, usize, C>>,
    versions: Vec<Version>,
    claims: Vec<Claim<u32, usize, C>>,
    model: Model,
    now: Duration,
    next_value: u32,
}

impl<C: Cell<u32>> Pair<C> {
    fn new(queue: ReadyQueue<u32, usize, C>, keeps_served_values: bool) -> Self {
        Self {
            queue,
            slots: Vec::new(),
            versions: Vec::new(),
            claims: Vec::new(),
            model: Model::new(keeps_served_values),
            now: Duration::ZERO,
            next_value: 0,
        }
    }

    fn run(mut self, input: &[u8]) {
        let mut input = Unstructured::new(input);
        while !input.is_empty() {
            // An operation fails if there is no slot or claim to choose, and is then skipped.
            _ = self.step(&mut input);
        }
        while let Some(claim) = self.claims.pop() {
            self.end(claim, End::Retry);
        }
        self.resume_all();
        while let Some(claim) = self.claim() {
            self.end(claim, End::Complete);
        }
        assert!(self.model.all_is_served());
    }

    fn step(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        match input.int_in_range(0..=15_u8)? {
            0 => self.insert(input)?,
            1..=5 => self.publish(input)?,
            6..=8 => {
                let claim = self.claim();
                self.claims.extend(claim);
            }
            9..=11 => {
                let claim = self.claims.swap_remove(input.choose_index(self.claims.len())?);
                self.end(claim, *input.choose(&[End::Complete, End::Retry, End::Defer])?);
            }
            12 => self.collect(),
            13 => self.now += Duration::from_millis(input.arbitrary::<u16>()?.into()),
            14 => self.manage(input)?,
            _ => self.park(),
        }
        Ok(())
    }

    fn insert(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        if self.slots.len() == MAX_SLOTS {
            return Ok(());
        }
        let idle = *input.choose(&[0, 0, 0, 0, 0, 15, 15, 1023])?;
        for _ in 0..idle.min(MAX_IDLE_SLOTS.saturating_sub(self.queue.len())) {
            self.queue.insert(IDLE, Placement::default());
        }
        let priority = *input.choose(&[0, 0, 0, 1, -1, i32::MAX, i32::MIN])?;
        let first_wait = input.arbitrary::<Option<u8>>()?.map(|at| Duration::from_secs(at.into()));
        let placement = Placement::default().priority(priority);
        let placement = first_wait.map_or(placement, |time| placement.first_wait_from(time));
        self.slots.push(self.queue.insert(self.slots.len(), placement));
        self.versions.push(Version::default());
        self.model.insert(priority, first_wait);
        Ok(())
    }

    fn publish(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        let (tag, level) = (input.choose_index(self.slots.len())?, *input.choose(Level::ALL)?);
        self.next_value += 1;
        let value = input.ratio(3, 4_u8)?.then_some(self.next_value);
        let result = match value {
            Some(value) => self.slots[tag].publish(value, level),
            None => self.slots[tag].touch(level),
        };
        assert_eq!(result.is_ok(), self.model.publish(tag, value, level));
        if let Ok(version) = result {
            assert!(version > std::mem::replace(&mut self.versions[tag], version));
        }
        Ok(())
    }

    fn manage(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        let tag = input.choose_index(self.slots.len())?;
        let slot = &self.slots[tag];
        match input.int_in_range(0..=3_u8)? {
            0 => assert_eq!(self.queue.remove(slot), self.model.remove(tag)),
            1 => {
                assert_eq!(slot.close(), self.versions[tag]);
                self.model.close(tag);
            }
            2 => {
                slot.mark_ending();
                self.model.mark_ending(tag);
            }
            _ => self.resume(tag),
        }
        Ok(())
    }

    fn resume(&mut self, tag: usize) {
        if !self.model.is_removed(tag) {
            self.slots[tag].resume();
            self.model.resume(tag);
        }
    }

    fn resume_all(&mut self) {
        for tag in 0..self.slots.len() {
            self.resume(tag);
        }
    }

    fn collect(&mut self) {
        self.queue.collect(self.now);
        self.model.collect(self.now);
        self.compare_lengths();
    }

    fn compare_lengths(&self) {
        for &level in Level::ALL {
            assert_eq!(self.queue.waiting(level), self.model.waiting(level), "{level:?}");
        }
    }

    fn park(&mut self) {
        if self.queue.park() {
            // There is nothing to collect, so the model must find nothing.
            self.model.collect(self.now);
            self.compare_lengths();
        }
    }

    fn claim(&mut self) -> Option<Claim<u32, usize, C>> {
        self.model.collect(self.now);
        let claim = self.queue.claim(self.now);
        if let Some(claim) = &claim {
            let tag = *claim.slot().tag();
            let held = (claim.value().copied(), claim.level(), claim.since());
            assert_eq!(held, self.model.claim(tag, self.now));
            assert_eq!(claim.version(), self.versions[tag]);
        } else {
            assert!(Level::ALL.iter().all(|&level| self.model.waiting(level) == 0));
        }
        self.compare_lengths();
        claim
    }

    fn end(&mut self, claim: Claim<u32, usize, C>, end: End) {
        let tag = *claim.slot().tag();
        match end {
            End::Complete => claim.complete(),
            End::Retry => drop(claim),
            End::Defer => claim.defer(),
        }
        self.model.end(tag, end);
        // The notification of a removed slot may resume whichever slot has its index now.
        if self.model.is_removed(tag) {
            self.resume_all();
        }
    }
}
