//! Reads the events of one watch request.
//!
//! kube's watcher is not used here: it hides `Retry-After`, drops the JSON that a guarded patch
//! tests against, and takes minutes to notice a silent connection.

use super::answer::interpret;
use super::client::{MAX_POD_BYTES, Versioned, transport, unreadable};
use super::{Fault, Verb, View};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;

pub(crate) enum WatchEvent {
    Changed(View),
    Deleted(View),
    /// Nothing has changed up to this version.
    Bookmark(String),
}

pub(crate) struct Watch {
    body: Body,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts, and how far it is known to have no newline.
    start: usize,
    searched: usize,
}

impl Watch {
    pub(super) fn new(body: Body) -> Self {
        Self { body, buffer: Vec::new(), start: 0, searched: 0 }
    }

    /// `None` when the server ends the watch.
    pub(crate) async fn next(&mut self) -> Result<Option<WatchEvent>, Fault> {
        loop {
            if let Some(length) =
                self.buffer[self.searched..].iter().position(|byte| *byte == b'\n')
            {
                let line = self.buffer[self.start..self.searched + length].trim_ascii();
                self.searched += length + 1;
                self.start = self.searched;
                if line.is_empty() {
                    continue;
                }
                return parse(line).map(Some);
            }
            self.buffer.drain(..std::mem::take(&mut self.start));
            self.searched = self.buffer.len();
            if self.buffer.len() > MAX_POD_BYTES {
                return Err(unreadable("a watch event has no end"));
            }
            let Some(frame) = self.body.frame().await else {
                return Ok(None);
            };
            if let Some(data) = frame.map_err(|error| transport(&error))?.data_ref() {
                self.buffer.extend_from_slice(data);
            }
        }
    }
}

fn parse(line: &[u8]) -> Result<WatchEvent, Fault> {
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
    struct Failure {
        code: u16,
    }

    let line: Line<'_> = serde_json::from_slice(line).map_err(unreadable)?;
    let object = line.object.get();
    let event = match line.r#type {
        "ADDED" | "MODIFIED" => serde_json::from_str(object).map(WatchEvent::Changed),
        "DELETED" => serde_json::from_str(object).map(WatchEvent::Deleted),
        "BOOKMARK" => serde_json::from_str(object)
            .map(|mark: Bookmark| WatchEvent::Bookmark(mark.metadata.resource_version)),
        _ => {
            let Failure { code } = serde_json::from_str(object).map_err(unreadable)?;
            return Err(interpret(Verb::Watch, code, None, object.as_bytes()));
        }
    };
    event.map_err(unreadable)
}
