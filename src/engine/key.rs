//! The `Key` trait, and the slot and claim of `coalesce` as the engine uses them.

use super::progress::KeyState;
use crate::coalesce;

/// A type that identifies where a value is written to, as a pod's name does for a status.
pub trait Key: Clone + Eq + std::hash::Hash + Send + Sync + 'static {}

impl<K: Clone + Eq + std::hash::Hash + Send + Sync + 'static> Key for K {}

/// Holds the latest value of one key.
pub(super) type Slot<K, V, C> = coalesce::Slot<V, KeyState<K>, C>;
/// The sole right to write the value in one slot.
pub(super) type Claim<K, V, C> = coalesce::Claim<V, KeyState<K>, C>;
