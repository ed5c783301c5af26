//! Logs the `Warning` headers of answers, which come from deprecated APIs and from admission
//! webhooks and policies.

use crate::lock;
use http::{HeaderMap, HeaderValue, header::WARNING};
use std::sync::Mutex;

/// How many different warnings are remembered. A warning can name its object, so without a limit
/// there could be one for every pod.
const MAX_LOGGED: usize = 64;

#[derive(Default)]
pub(super) struct Warnings {
    logged: Mutex<Vec<Box<[u8]>>>,
}

impl Warnings {
    /// Logs each text at the level WARN the first time, and at DEBUG after that.
    pub(super) fn log(&self, headers: &HeaderMap) {
        for header in headers.get_all(WARNING) {
            let whole = String::from_utf8_lossy(header.as_bytes());
            // The header has the form `299 - "text"`.
            let text = whole.find('"').map_or(&*whole, |quote| &whole[quote..]);
            if self.is_new(header) {
                tracing::warn!("the API server warns: {text}");
            } else {
                tracing::debug!("the API server warns: {text}");
            }
        }
    }

    fn is_new(&self, header: &HeaderValue) -> bool {
        let mut logged = lock(&self.logged);
        let is_new = logged.len() < MAX_LOGGED && !logged.iter().any(|old| header == &**old);
        if is_new {
            logged.push(header.as_bytes().into());
        }
        is_new
    }
}
