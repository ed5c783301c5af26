//! Reads the events of one watch request.
//!
//! kube's watcher is not used here: it hides `Retry-After`, drops the JSON that our JSON patches
//! need for their `test` operations, and takes minutes to notice a silent connection.

use super::answer::{RequestInfo, broken, interpret, unreadable};
use super::object::MAX_OBJECT_BYTES;
use super::parse_cache::Reader;
use super::{ApiError, Object, Verb};
use crate::transport::{Body, next_chunk};
use serde::Deserialize;
use serde_json::value::RawValue;

/// One event of a watch. Each parsed object comes with its complete JSON, as the server sent it.
pub(super) enum WatchEvent<'a, K> {
    Changed(K, &'a str),
    Deleted(K, &'a str),
    /// Nothing has changed up to this version.
    Bookmark(String),
}

pub(super) struct Watch<'a, K> {
    body: Body,
    /// Saves parsing an object again if the answer to our own write had the same JSON.
    cache: Reader<'a, K>,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts.
    start: usize,
    /// The unread part of `buffer` is known to have no newline before this index.
    searched: usize,
}

impl<'a, K: Object> Watch<'a, K> {
    pub(super) fn new(body: Body, cache: Reader<'a, K>) -> Self {
        Self { body, cache, buffer: Vec::new(), start: 0, searched: 0 }
    }

    /// `None` when the server ends the watch.
    pub(super) async fn next(&mut self) -> Result<Option<WatchEvent<'_, K>>, ApiError> {
        loop {
            tokio::task::coop::consume_budget().await;
            let unsearched = &self.buffer[self.searched..];
            if let Some(length) = memchr::memchr(b'\n', unsearched) {
                let line = self.start..self.searched + length;
                self.searched += length + 1;
                self.start = self.searched;
                if self.buffer[line.clone()].trim_ascii().is_empty() {
                    continue;
                }
                let line = str::from_utf8(&self.buffer[line]).map_err(unreadable)?;
                return modified(line, &self.cache).map_or_else(|| parse(line), Ok).map(Some);
            }
            self.buffer.drain(..std::mem::take(&mut self.start));
            self.searched = self.buffer.len();
            match self.buffer.len() {
                // An idle watch holds no memory, however large its last event was.
                0 => self.buffer = Vec::new(),
                1..=MAX_OBJECT_BYTES => {}
                _ => return Err(unreadable("a watch event has no end")),
            }
            match next_chunk(&mut self.body).await.map_err(broken)? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    }
}

/// A fast path for a MODIFIED event in the exact form that the server writes. `parse` would read
/// the object twice.
fn modified<'a, K: Object>(line: &'a str, cache: &Reader<K>) -> Option<WatchEvent<'a, K>> {
    let json = line.strip_prefix(r#"{"type":"MODIFIED","object":"#)?.strip_suffix('}')?;
    Some(WatchEvent::Changed(cache.parse(json).ok()?, json))
}

fn parse<K: Object>(line: &str) -> Result<WatchEvent<'_, K>, ApiError> {
    #[derive(Deserialize)]
    struct Line<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    #[derive(Deserialize)]
    struct Bookmark {
        metadata: Versioned,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Versioned {
        resource_version: String,
    }
    #[derive(Deserialize)]
    struct Failure {
        code: u16,
    }

    let line: Line<'_> = serde_json::from_str(line).map_err(unreadable)?;
    let object = line.object.get();
    let event = match line.r#type {
        "ADDED" | "MODIFIED" => {
            serde_json::from_str(object).map(|new| WatchEvent::Changed(new, object))
        }
        "DELETED" => serde_json::from_str(object).map(|old| WatchEvent::Deleted(old, object)),
        "BOOKMARK" => serde_json::from_str(object)
            .map(|mark: Bookmark| WatchEvent::Bookmark(mark.metadata.resource_version)),
        _ => {
            let Failure { code } = serde_json::from_str(object).map_err(unreadable)?;
            return Err(interpret(
                RequestInfo::for_collection(Verb::Watch, K::RESOURCE),
                code,
                None,
                object.as_bytes(),
            ));
        }
    };
    event.map_err(unreadable)
}
