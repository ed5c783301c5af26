//! The newest version of an object that is known to be stored, and when to read a newer one.

use crate::api::{Object, compare_versions};
use std::{sync::Arc, time::Duration};

/// How long to wait for the watch to show an object, or a newer version of it, before reading it.
const WATCH_PATIENCE: Duration = Duration::from_millis(200);

/// A logical time: a number from the writer's counter. It tells, for example, whether a request was
/// sent before or after a watch event arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub(crate) u64);

/// Where a version of the object came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Origin {
    /// A watch, which may lag by any amount.
    Event,
    /// The answer to a request that was sent at this moment. The answer replaces any copy that was
    /// known before that moment, even if the answer has a lower version. That happens after a
    /// restore of etcd.
    Answer(Moment),
}

/// Whether the copy is fresh enough to make the next write from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Freshness {
    Good,
    /// A newer version is needed. If the watch shows no newer version by this time, the object is
    /// read.
    AwaitsWatch(Duration),
    /// The object is read, whatever the watch shows meanwhile.
    MustRead,
}

/// What a version that has arrived means for the copy.
pub(crate) struct Arrival {
    /// The version that arrived should [`replace`](ServerCopy::replace) the copy.
    pub(crate) supersedes: bool,
    /// The copy was not good enough to write from, and now is.
    pub(crate) ends_wait: bool,
}

pub(crate) struct ServerCopy<K> {
    object: Option<Arc<K>>,
    /// When `object` arrived.
    learned_at: Moment,
    freshness: Freshness,
}

impl<K: Object> ServerCopy<K> {
    /// A copy of an object that has not been seen yet. It waits briefly for the watch to show one.
    pub(crate) fn unknown(now: Duration) -> Self {
        let freshness = Freshness::AwaitsWatch(now + WATCH_PATIENCE);
        Self { object: None, learned_at: Moment::default(), freshness }
    }

    pub(crate) fn get(&self) -> Option<&Arc<K>> {
        self.object.as_ref()
    }

    pub(crate) fn is_at(&self, version: &str) -> bool {
        self.get().is_some_and(|object| object.version() == version)
    }

    /// Whether there is a copy, and it arrived before `moment`.
    pub(crate) fn was_known_before(&self, moment: Moment) -> bool {
        self.object.is_some() && self.learned_at < moment
    }

    pub(crate) fn freshness(&self) -> Freshness {
        self.freshness
    }

    pub(crate) fn await_watch(&mut self, now: Duration) {
        if self.freshness != Freshness::MustRead {
            self.freshness = Freshness::AwaitsWatch(now + WATCH_PATIENCE);
        }
    }

    pub(crate) fn demand_read(&mut self) {
        self.freshness = Freshness::MustRead;
    }

    /// Records that the server does not have the object. This also cancels any wait or pending
    /// read.
    pub(crate) fn discard(&mut self) {
        self.object = None;
        self.freshness = Freshness::Good;
    }

    /// Says what to do with a version that has arrived. This is separate from `replace`, so that
    /// the caller does no work for a version that is out of date.
    pub(crate) fn arrived(&mut self, version: &str, origin: Origin) -> Arrival {
        let is_newer =
            self.get().is_none_or(|old| compare_versions(version, old.version()).is_gt());
        let outranks = matches!(origin, Origin::Answer(asked) if asked > self.learned_at);
        let ends_wait = match self.freshness {
            Freshness::Good => false,
            Freshness::AwaitsWatch(_) => origin != Origin::Event || is_newer,
            Freshness::MustRead => origin != Origin::Event,
        };
        if ends_wait {
            self.freshness = Freshness::Good;
        }
        Arrival { supersedes: is_newer || outranks, ends_wait }
    }

    pub(crate) fn replace(&mut self, object: Arc<K>, now: Moment) {
        self.object = Some(object);
        self.learned_at = now;
    }
}
