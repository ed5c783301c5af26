//! Logs the `Warning` headers of answers, which tell of deprecations and of admission's doubts.

use crate::lock;
use http::{HeaderMap, HeaderValue, header::WARNING};
use std::sync::Mutex;

/// A warning may name its object, so there can be any number of different ones.
const MAX_LOGGED: usize = 64;

#[derive(Default)]
pub(super) struct Warnings {
    logged: Mutex<Vec<Box<[u8]>>>,
}

impl Warnings {
    /// Each text is a warning once, and a debug event after that.
    pub(super) fn log(&self, headers: &HeaderMap) {
        for header in headers.get_all(WARNING) {
            let whole = String::from_utf8_lossy(header.as_bytes());
            // It reads `299 - "text"`.
            let text = whole.find('"').map_or(&*whole, |quote| &whole[quote..]);
            match self.is_new(header) {
                true => tracing::warn!("the API server warns: {text}"),
                false => tracing::debug!("the API server warns: {text}"),
            }
        }
    }

    fn is_new(&self, header: &HeaderValue) -> bool {
        let mut logged = lock(&self.logged);
        let is_new = logged.len() < MAX_LOGGED && !logged.iter().any(|old| header == &**old);
        logged.extend(is_new.then(|| header.as_bytes().into()));
        is_new
    }
}
