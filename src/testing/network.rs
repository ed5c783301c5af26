//! The simulated network between a client and the server: its delay, and the type of a body.

use std::{io, sync::Mutex, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use tokio::time::{Instant, sleep};

use crate::lock;

pub(super) type Body = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Default)]
pub(super) struct Network {
    one_way_delay: Mutex<Duration>,
}

impl Network {
    pub(super) fn set_round_trip(&self, round_trip: Duration) {
        *lock(&self.one_way_delay) = round_trip / 2;
    }

    /// Waits until a message that was sent at `sent` has crossed the network in one direction.
    pub(super) async fn travel(&self, sent: Instant) {
        let remaining = lock(&self.one_way_delay).saturating_sub(sent.elapsed());
        if !remaining.is_zero() {
            sleep(remaining).await;
        }
    }
}

/// The error of a connection that broke.
pub(super) fn reset() -> io::Error {
    io::ErrorKind::ConnectionReset.into()
}

pub(super) fn streamed(body: kube::client::Body) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

pub(super) fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}
