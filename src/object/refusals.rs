//! The statuses that the server would not take, and what the agent has been told of them.

use crate::pod::model::Refusal;
use std::time::Duration;

/// As many as there are ways to compose a status.
const KEPT: usize = 8;
/// A status that is published again this long after its refusal is sent again: a webhook or a
/// policy may have changed its mind.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Refusals {
    by_server: Vec<Refused>,
    /// Why the server's status falls short of the accepted one, as of the last turn.
    current: Option<Box<Refusal>>,
    reported: Option<Box<Refusal>>,
}

struct Refused {
    digest: u64,
    why: Refusal,
    at: Duration,
}

impl Refusals {
    pub(crate) fn current(&self) -> Option<&Refusal> {
        self.current.as_deref()
    }

    pub(crate) fn set_current(&mut self, refusal: Option<Refusal>) {
        self.current = refusal.map(Box::new);
    }

    /// The digest is costly, and is worked out only if the server has refused something.
    pub(crate) fn of(&self, digest: impl FnOnce() -> u64) -> Option<&Refusal> {
        let digest = (!self.by_server.is_empty()).then(digest)?;
        self.by_server.iter().find(|refused| refused.digest == digest).map(|refused| &refused.why)
    }

    pub(crate) fn add(&mut self, digest: u64, why: Refusal, now: Duration) {
        self.by_server.retain(|refused| refused.digest != digest);
        if self.by_server.len() == KEPT {
            self.by_server.remove(0);
        }
        self.by_server.push(Refused { digest, why, at: now });
    }

    pub(crate) fn forget_old(&mut self, now: Duration) {
        self.by_server.retain(|refused| now < refused.at + REMEMBERED_FOR);
    }

    /// Another spec may make any status valid.
    pub(crate) fn forget_verdicts(&mut self) {
        self.by_server = Vec::new();
    }

    /// Returns whether the agent has yet to be told of this one.
    pub(crate) fn is_news(&mut self, refusal: &Refusal) -> bool {
        let is_news = self.reported.as_deref() != Some(refusal);
        if is_news {
            self.reported = Some(Box::new(refusal.clone()));
        }
        is_news
    }
}
