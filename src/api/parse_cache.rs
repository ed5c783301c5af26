//! Parses a written object once, though the server sends it twice: in the answer and on the watch.
//!
//! Either copy can arrive first. The first copy is parsed, and the result is put in an inbox for
//! the other side: for the watch if a write parsed it, and for the writes if the watch did. The
//! other side uses the result only if its own JSON is the same, byte for byte.

use super::Object;
use crate::lock;
use std::{collections::VecDeque, sync::Mutex};

/// The most JSON that one inbox holds. Some entries are never taken: for example, a write that
/// changes nothing causes no watch event.
const MAX_BYTES: usize = 1 << 20;

pub(super) struct ParseCache<K> {
    for_writes: Mutex<Inbox<K>>,
    for_the_watch: Mutex<Inbox<K>>,
}

/// Objects that the other side has parsed, with their JSON. The inbox is empty while no `Reader` is
/// open on it.
struct Inbox<K> {
    readers: usize,
    parsed: VecDeque<(Box<str>, K)>,
    bytes: usize,
}

/// The access of one write, or one watch, to the cache. It is kept for as long as that request is
/// under way.
pub(super) struct Reader<'a, K> {
    own: &'a Mutex<Inbox<K>>,
    other: &'a Mutex<Inbox<K>>,
}

impl<K> ParseCache<K> {
    pub(super) fn new() -> Self {
        Self { for_writes: Inbox::empty().into(), for_the_watch: Inbox::empty().into() }
    }

    pub(super) fn reader_for_a_write(&self) -> Reader<'_, K> {
        Reader::open(&self.for_writes, &self.for_the_watch)
    }

    pub(super) fn reader_for_the_watch(&self) -> Reader<'_, K> {
        Reader::open(&self.for_the_watch, &self.for_writes)
    }
}

impl<'a, K> Reader<'a, K> {
    fn open(own: &'a Mutex<Inbox<K>>, other: &'a Mutex<Inbox<K>>) -> Self {
        lock(own).readers += 1;
        Self { own, other }
    }
}

impl<K: Object> Reader<'_, K> {
    pub(super) fn parse(&self, json: &str) -> serde_json::Result<K> {
        if let Some(object) = lock(self.own).take(json) {
            return Ok(object);
        }
        serde_json::from_str(json).inspect(|object| lock(self.other).offer(json, object))
    }
}

impl<K> Drop for Reader<'_, K> {
    fn drop(&mut self) {
        let mut inbox = lock(self.own);
        inbox.readers -= 1;
        if inbox.readers == 0 {
            *inbox = Inbox::empty();
        }
    }
}

impl<K> Inbox<K> {
    fn empty() -> Self {
        Self { readers: 0, parsed: VecDeque::new(), bytes: 0 }
    }

    fn take(&mut self, json: &str) -> Option<K> {
        let at = self.parsed.iter().position(|(known, _)| **known == *json)?;
        self.remove(at)
    }

    fn offer(&mut self, json: &str, object: &K)
    where
        K: Clone,
    {
        if self.readers > 0 {
            self.parsed.push_back((json.into(), object.clone()));
            self.bytes += json.len();
            while self.bytes > MAX_BYTES {
                self.remove(0);
            }
        }
    }

    fn remove(&mut self, at: usize) -> Option<K> {
        let (json, object) = self.parsed.remove(at)?;
        self.bytes -= json.len();
        if self.parsed.is_empty() {
            // Free the memory, since a writer may have a thousand nodes that are mostly idle.
            self.parsed.shrink_to_fit();
        }
        Some(object)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Resource;
    use serde::{Deserialize, Deserializer};
    use std::sync::Arc;

    /// Clones share the `Arc`, which shows whether two values came from one parse.
    #[derive(Clone)]
    struct Parsed(Arc<serde_json::Value>);

    impl<'de> Deserialize<'de> for Parsed {
        fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
            serde_json::Value::deserialize(json).map(|value| Self(Arc::new(value)))
        }
    }

    impl Object for Parsed {
        const RESOURCE: &'static Resource = &Resource::PODS;

        fn namespace(&self) -> &str {
            "a"
        }

        fn name(&self) -> &str {
            "b"
        }

        fn uid(&self) -> &str {
            "u"
        }

        fn version(&self) -> &str {
            self.0["metadata"]["resourceVersion"].as_str().unwrap()
        }
    }

    fn pod(version: usize, message: &str) -> String {
        let metadata = serde_json::json!({"uid": "u", "namespace": "a", "name": "b", "resourceVersion": version.to_string()});
        serde_json::json!({"metadata": metadata, "status": {"message": message}}).to_string()
    }

    #[test]
    fn only_the_same_json_is_parsed_once_whichever_side_has_it_first() {
        let parse_cache = ParseCache::<Parsed>::new();
        let (write, watch) = (parse_cache.reader_for_a_write(), parse_cache.reader_for_the_watch());
        for (version, (first, second)) in [(&write, &watch), (&watch, &write)].iter().enumerate() {
            let parsed = first.parse(&pod(version, "one")).unwrap();
            let is_shared = |json| Arc::ptr_eq(&second.parse(json).unwrap().0, &parsed.0);
            // After a restore of etcd, one version can have two contents.
            let (other, same) = (pod(version, "two"), pod(version, "one"));
            assert!(!is_shared(&other));
            assert!(is_shared(&same));
        }
    }

    #[test]
    fn what_is_never_taken_is_bounded_and_goes_with_the_last_reader() {
        let parse_cache = ParseCache::<Parsed>::new();
        let held = || lock(&parse_cache.for_the_watch).parsed.len();
        let write = |version| {
            parse_cache.reader_for_a_write().parse(&pod(version, &"a".repeat(MAX_BYTES / 4)))
        };
        let watch = parse_cache.reader_for_the_watch();
        for version in 0..10 {
            write(version).unwrap();
        }
        assert_eq!(held(), 3);
        drop(watch);
        write(10).unwrap();
        assert_eq!(held(), 0);
    }
}
