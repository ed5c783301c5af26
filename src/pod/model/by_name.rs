//! Finds containers by name in constant time, so that every rule is linear in their number.

use std::cell::OnceCell;
use std::collections::HashMap;

/// Up to this length a scan is quicker than a table, and allocates nothing.
const SHORT_LIST: usize = 16;

pub(super) trait Named {
    fn name(&self) -> &str;
}

/// A list that can be searched by name. If two items have the same name, the first is found.
pub(super) struct ByName<'a, T> {
    items: &'a [T],
    /// The first look-up in a long list builds this table, since many rules never look anything up.
    positions: OnceCell<HashMap<&'a str, usize>>,
}

impl<'a, T: Named> ByName<'a, T> {
    pub(super) fn new(items: &'a [T]) -> Self {
        Self { items, positions: OnceCell::new() }
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        let items = self.items;
        if items.len() <= SHORT_LIST {
            return items.iter().position(|item| item.name() == name);
        }
        let table = || items.iter().enumerate().rev().map(|(at, item)| (item.name(), at)).collect();
        self.positions.get_or_init(table).get(name).copied()
    }

    pub(super) fn get(&self, name: &str) -> Option<&'a T> {
        self.position(name).map(|at| &self.items[at])
    }
}
