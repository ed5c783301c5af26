//! The consumer's entries, one for each key. They are kept in blocks, and each block goes with one
//! page of the ready bitmap, through which producers say which keys have changed. A block that
//! becomes empty is freed.

use super::Level;
use super::ready_bitmap::{Page, ROOT_BITS, ReadyBitmap, SLOTS_PER_PAGE};
use std::{collections::BTreeSet, sync::Arc};

struct Block<E> {
    page: Arc<Page>,
    entries: Vec<Option<E>>,
    /// The offsets in `entries` that are free for reuse.
    vacant: Vec<u16>,
}

pub(super) struct Table<E> {
    blocks: Vec<Option<Block<E>>>,
    /// The numbers of the blocks that have room. The lowest is filled first, so that the higher
    /// blocks tend to become empty and can be freed.
    with_room: BTreeSet<usize>,
    len: usize,
}

impl<E> Table<E> {
    pub(super) fn new() -> Self {
        Self { blocks: Vec::new(), with_room: BTreeSet::new(), len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn insert(
        &mut self,
        bitmap: &ReadyBitmap,
        make: impl FnOnce(Arc<Page>, u32) -> E,
    ) -> &E {
        let number = self.with_room.first().copied().unwrap_or_else(|| {
            self.blocks.push(None);
            self.with_room.insert(self.blocks.len() - 1);
            self.blocks.len() - 1
        });
        let block = self.blocks[number].get_or_insert_with(|| Block {
            page: bitmap.page(number),
            entries: Vec::new(),
            vacant: Vec::new(),
        });
        let offset = block.vacant.pop().map(usize::from).unwrap_or_else(|| {
            // Grow in small steps. Doubling could leave half of the vector unused, which would
            // double the memory for each key.
            if block.entries.len() == block.entries.capacity() {
                block.entries.reserve_exact(block.entries.len().clamp(1, 64));
            }
            block.entries.push(None);
            block.entries.len() - 1
        });
        if block.vacant.is_empty() && block.entries.len() == SLOTS_PER_PAGE {
            self.with_room.remove(&number);
        }
        self.len += 1;
        let index = (number * SLOTS_PER_PAGE + offset) as u32;
        block.entries[offset].insert(make(block.page.clone(), index))
    }

    pub(super) fn get(&self, index: u32) -> Option<&E> {
        let (number, offset) = split(index);
        self.blocks.get(number)?.as_ref()?.entries.get(offset)?.as_ref()
    }

    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut E> {
        let (number, offset) = split(index);
        let block = self.blocks.get_mut(number)?.as_mut()?;
        block.entries.get_mut(offset)?.as_mut()
    }

    pub(super) fn remove(&mut self, index: u32) -> Option<E> {
        let (number, offset) = split(index);
        let block = self.blocks.get_mut(number)?.as_mut()?;
        let entry = block.entries.get_mut(offset)?.take()?;
        block.page.forget(offset);
        block.vacant.push(offset as u16);
        if block.vacant.len() == block.entries.len() {
            self.blocks[number] = None;
        }
        self.with_room.insert(number);
        while self.blocks.pop_if(|block| block.is_none()).is_some() {
            self.with_room.remove(&self.blocks.len());
        }
        if self.blocks.len() < self.blocks.capacity() / 4 {
            self.blocks.shrink_to(self.blocks.len() * 2);
        }
        self.len -= 1;
        Some(entry)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &E> {
        let blocks = self.blocks.iter().flatten();
        blocks.flat_map(|block| block.entries.iter().flatten())
    }

    /// Clears the bitmap, and visits each entry that was notified.
    pub(super) fn take_notified(
        &mut self,
        bitmap: &mut ReadyBitmap,
        mut visit: impl FnMut(&mut E, Option<Level>),
    ) {
        for bit in bitmap.take() {
            let blocks = self.blocks.iter_mut().skip(bit).step_by(ROOT_BITS);
            for Block { page, entries, .. } in blocks.flatten() {
                page.take(|offset, level| {
                    if let Some(Some(entry)) = entries.get_mut(offset) {
                        visit(entry, level);
                    }
                });
            }
        }
    }
}

/// Splits an index into the number of its block and its offset within that block.
fn split(index: u32) -> (usize, usize) {
    (index as usize / SLOTS_PER_PAGE, index as usize % SLOTS_PER_PAGE)
}
