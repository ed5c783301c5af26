//! Keys, and the queue's types as the engine uses them.

use super::progress::KeyState;
use crate::coalesce;

/// What identifies a value's destination.
pub trait Key: Clone + Eq + std::hash::Hash + Send + Sync + 'static {}

impl<K: Clone + Eq + std::hash::Hash + Send + Sync + 'static> Key for K {}

pub(super) type Slot<K, V, C> = coalesce::Slot<V, KeyState<K>, C>;
pub(super) type Claim<K, V, C> = coalesce::Claim<V, KeyState<K>, C>;
