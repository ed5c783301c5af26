//! Reads a list as it arrives, holding one item at a time.
//!
//! Asking for pages would not bound the memory: the server's cache either ignores `limit`, or
//! passes such a list on to etcd. And serde_json cannot stop in the middle of a value to wait for
//! more of it. So a small scanner finds where each item ends, and serde_json parses one item at a
//! time.

use super::answer::{broken, unreadable};
use super::object::MAX_OBJECT_BYTES;
use super::{ApiError, Object};
use crate::transport::{Body, next_chunk};
use serde::{Deserialize, de::IgnoredAny};

/// Stops a list that never ends. This limits the bytes read, and they are never all in memory.
const MAX_LIST_BYTES: usize = 1 << 30;
/// The envelope is a list's JSON without the items.
const MAX_ENVELOPE_BYTES: usize = 1 << 20;
/// How many brackets enclose an item: the list's object, and its `items` array.
const ITEM_DEPTH: u32 = 2;

/// Passes each item to `show` with its JSON, and returns the list's version if the list is
/// complete.
pub(super) async fn read_list<K: Object>(
    mut body: Body,
    mut show: impl FnMut(K, &str),
) -> Result<String, ApiError> {
    let mut splitter = Splitter::default();
    let mut length = 0;
    while let Some(chunk) = next_chunk(&mut body).await.map_err(broken)? {
        length += chunk.len();
        if length > MAX_LIST_BYTES {
            return Err(unreadable("the list has no end"));
        }
        let mut rest = &chunk[..];
        while let Some(item) = splitter.next_item(&mut rest)? {
            let json = str::from_utf8(&item).map_err(unreadable)?;
            show(serde_json::from_str(json).map_err(unreadable)?, json);
            tokio::task::coop::consume_budget().await;
        }
    }
    splitter.finish()
}

/// Separates the items of a list from the envelope around them. The splitter only finds where each
/// item starts and ends. serde_json then checks the items and the envelope.
#[derive(Default)]
struct Splitter {
    /// The list so far, with its array of items left empty.
    envelope: Vec<u8>,
    item: Vec<u8>,
    /// How many commas and spaces have come since the last item. They count against
    /// `MAX_ENVELOPE_BYTES`.
    skipped: usize,
    depth: u32,
    /// Whether the scanner is inside the list's `items` array.
    in_items: bool,
    in_string: bool,
    after_backslash: bool,
}

impl Splitter {
    /// Consumes `input` up to the end of an item, and returns that item. If no item ends in
    /// `input`, consumes all of `input` and returns `None`.
    fn next_item(&mut self, input: &mut &[u8]) -> Result<Option<Vec<u8>>, ApiError> {
        while let Some(&byte) = input.split_off_first() {
            let before = self.depth;
            self.track_nesting(byte);
            if self.in_items && before.max(self.depth) > ITEM_DEPTH {
                self.item.push(byte);
                if self.depth == ITEM_DEPTH {
                    self.skipped = 0;
                    return Ok(Some(std::mem::take(&mut self.item)));
                }
            } else if self.in_items && (byte == b',' || byte.is_ascii_whitespace()) {
                self.skipped += 1;
            } else {
                let opens_array = byte == b'[' && (before, self.depth) == (1, ITEM_DEPTH);
                self.in_items = opens_array && self.is_at_items();
                self.envelope.push(byte);
            }
            if self.item.len() > MAX_OBJECT_BYTES
                || self.envelope.len() + self.skipped > MAX_ENVELOPE_BYTES
            {
                return Err(unreadable("a part of the list has no end"));
            }
        }
        Ok(None)
    }

    fn track_nesting(&mut self, byte: u8) {
        match byte {
            _ if self.after_backslash => self.after_backslash = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.after_backslash = byte == b'\\',
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    fn is_at_items(&self) -> bool {
        let key = self.envelope.trim_ascii_end().strip_suffix(b":");
        key.is_some_and(|key| key.trim_ascii_end().ends_with(b"\"items\""))
    }

    /// Returns the list's version. An object that a list leaves out is taken to be gone, so an
    /// incomplete list is an error.
    fn finish(self) -> Result<String, ApiError> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: Metadata,
            // Naming the function makes serde require the key. Go writes an empty list as null.
            #[serde(deserialize_with = "Option::deserialize")]
            items: Option<Vec<IgnoredAny>>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            resource_version: String,
            r#continue: Option<String>,
        }

        let Envelope { metadata, items } =
            serde_json::from_slice(&self.envelope).map_err(unreadable)?;
        let has_more = metadata.r#continue.is_some_and(|token| !token.is_empty());
        if has_more || items.is_some_and(|unread| !unread.is_empty()) {
            Err(unreadable("the list is not whole"))
        } else {
            Ok(metadata.resource_version)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn split(text: &str, chunk_bytes: usize) -> Result<(Vec<Value>, String), ApiError> {
        let mut splitter = Splitter::default();
        let mut items = Vec::new();
        for mut chunk in text.as_bytes().chunks(chunk_bytes) {
            while let Some(item) = splitter.next_item(&mut chunk)? {
                items.push(serde_json::from_slice(&item).unwrap());
            }
        }
        Ok((items, splitter.finish()?))
    }

    #[test]
    fn the_items_are_the_same_wherever_the_chunks_end() {
        let items =
            vec![json!({"a": "}]\\\"", "items": [{}]}), json!({"b": ["\\", "é{"]}), json!({})];
        let list =
            json!({"a": [{}], "items": items, "metadata": {"resourceVersion": "7"}, "z": "["});
        for text in [format!("{list}"), format!("{list:#}")] {
            for chunk_bytes in 1..=text.len() {
                assert_eq!(split(&text, chunk_bytes), Ok((items.clone(), "7".to_owned())));
            }
        }
    }

    #[test]
    fn only_a_whole_list_ends_well() {
        let whole = r#"{"metadata":{"resourceVersion":"7"},"items":[{},{}]}"#;
        for length in 0..whole.len() {
            assert!(split(&whole[..length], 8).is_err(), "{length}");
        }
        assert!(split(r#"{"metadata":{"resourceVersion":"7"},"items":null}"#, 8).is_ok());
        for other in [
            r#"{"metadata":{"resourceVersion":"7"}}"#,
            r#"{"metadata":{"resourceVersion":"7"},"items":[1,{}]}"#,
            r#"{"metadata":{"resourceVersion":"7"},"it\u0065ms":[{}]}"#,
            r#"{"metadata":{"resourceVersion":"7","continue":"a"},"items":[]}"#,
        ] {
            assert!(split(other, 8).is_err(), "{other}");
        }
    }

    #[test]
    fn an_endless_part_is_given_up_at_its_limit() {
        for (start, limit) in [
            ("", MAX_ENVELOPE_BYTES),
            (r#"{"items":["#, MAX_ENVELOPE_BYTES),
            (r#"{"items":[{"a":""#, MAX_OBJECT_BYTES),
        ] {
            let text = start.to_owned() + &" ".repeat(limit + 1);
            assert!(Splitter::default().next_item(&mut text.as_bytes()).is_err(), "{start}");
        }
    }
}
