//! The consumer's entries, in pages that match the bell's. An empty page is freed.

use super::Level;
use super::bell::{Bell, Page, ROOT_BITS, SLOTS_PER_PAGE};
use std::{collections::BTreeSet, sync::Arc};

struct Shelf<E> {
    page: Arc<Page>,
    entries: Vec<Option<E>>,
    vacant: Vec<u16>,
}

pub(super) struct Table<E> {
    shelves: Vec<Option<Shelf<E>>>,
    /// Filled lowest first, so that the high ones empty and can go.
    with_room: BTreeSet<usize>,
    len: usize,
}

impl<E> Table<E> {
    pub(super) fn new() -> Self {
        Self { shelves: Vec::new(), with_room: BTreeSet::new(), len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn insert(&mut self, bell: &Bell, make: impl FnOnce(Arc<Page>, u32) -> E) -> &E {
        let number = self.with_room.first().copied().unwrap_or_else(|| {
            self.shelves.push(None);
            self.with_room.insert(self.shelves.len() - 1);
            self.shelves.len() - 1
        });
        let shelf = self.shelves[number].get_or_insert_with(|| Shelf {
            page: bell.page(number),
            entries: Vec::new(),
            vacant: Vec::new(),
        });
        let offset = shelf.vacant.pop().map(usize::from).unwrap_or_else(|| {
            // In small steps: doubling would cost each key of a half-full page a second entry.
            if shelf.entries.len() == shelf.entries.capacity() {
                shelf.entries.reserve_exact(shelf.entries.len().clamp(1, 64));
            }
            shelf.entries.push(None);
            shelf.entries.len() - 1
        });
        if shelf.vacant.is_empty() && shelf.entries.len() == SLOTS_PER_PAGE {
            self.with_room.remove(&number);
        }
        self.len += 1;
        let index = (number * SLOTS_PER_PAGE + offset) as u32;
        shelf.entries[offset].insert(make(shelf.page.clone(), index))
    }

    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut E> {
        let (number, offset) = split(index);
        let shelf = self.shelves.get_mut(number)?.as_mut()?;
        shelf.entries.get_mut(offset)?.as_mut()
    }

    pub(super) fn remove(&mut self, index: u32) -> Option<E> {
        let (number, offset) = split(index);
        let shelf = self.shelves.get_mut(number)?.as_mut()?;
        let entry = shelf.entries.get_mut(offset)?.take()?;
        shelf.page.forget(offset);
        shelf.vacant.push(offset as u16);
        if shelf.vacant.len() == shelf.entries.len() {
            self.shelves[number] = None;
        }
        self.with_room.insert(number);
        while self.shelves.pop_if(|shelf| shelf.is_none()).is_some() {
            self.with_room.remove(&self.shelves.len());
        }
        if self.shelves.len() < self.shelves.capacity() / 4 {
            self.shelves.shrink_to(self.shelves.len() * 2);
        }
        self.len -= 1;
        Some(entry)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &E> {
        let shelves = self.shelves.iter().flatten();
        shelves.flat_map(|shelf| shelf.entries.iter().flatten())
    }

    /// Clears the bell, and visits each entry that was rung.
    pub(super) fn take_rung(
        &mut self,
        bell: &mut Bell,
        mut visit: impl FnMut(&mut E, Option<Level>),
    ) {
        for bit in bell.take() {
            let shelves = self.shelves.iter_mut().skip(bit).step_by(ROOT_BITS);
            for Shelf { page, entries, .. } in shelves.flatten() {
                page.take(|offset, level| {
                    if let Some(Some(entry)) = entries.get_mut(offset) {
                        visit(entry, level);
                    }
                });
            }
        }
    }
}

fn split(index: u32) -> (usize, usize) {
    (index as usize / SLOTS_PER_PAGE, index as usize % SLOTS_PER_PAGE)
}
