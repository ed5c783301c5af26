//! Passes a watch's events on to the client. The proxy can delay the events, hold them back, or cut
//! the watch.

use std::{io, pin::pin, time::Duration};

use bytes::Bytes;
use futures_util::future::{Either, select};
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::testing::network::{Body, reset};

/// The most undelivered frames that one watch buffers. Beyond this, we stop reading from the
/// server.
const FRAMES_ON_THE_WAY: usize = 4096;

type FrameResult = io::Result<Frame<Bytes>>;

/// The settings that apply to all of a proxy's watches.
#[derive(Default)]
pub(super) struct Relay {
    /// How long each event is delayed.
    pub(super) lag: watch::Sender<Duration>,
    /// While this is true, no event is delivered.
    pub(super) held: watch::Sender<bool>,
    /// Each signal breaks all watches that are open.
    pub(super) cuts: watch::Sender<()>,
}

impl Relay {
    pub(super) fn pass_on(&self, mut upstream: kube::client::Body) -> Body {
        let (arrive, arrived) = mpsc::channel(FRAMES_ON_THE_WAY);
        let lag = self.lag.subscribe();
        // A separate task reads the events, so that each event's lag counts from its arrival,
        // however slowly the client reads.
        tokio::spawn(async move {
            let receive = async {
                while let Some(frame) = upstream.frame().await {
                    let due = Instant::now().checked_add(*lag.borrow());
                    _ = arrive.send((due, frame.map_err(io::Error::other))).await;
                }
            };
            select(pin!(arrive.closed()), pin!(receive)).await;
        });
        let watch = OpenWatch { arrived, held: self.held.subscribe(), cuts: self.cuts.subscribe() };
        let frames = stream::unfold(Some(watch), |watch| async { watch?.next().await });
        StreamBody::new(futures_util::StreamExt::fuse(frames)).boxed_unsync()
    }
}

struct OpenWatch {
    /// Each frame with the time at which it is due. The time is `None` if the lag overflows an
    /// `Instant`, and the frame is then never delivered.
    arrived: mpsc::Receiver<(Option<Instant>, FrameResult)>,
    held: watch::Receiver<bool>,
    cuts: watch::Receiver<()>,
}

impl OpenWatch {
    /// The next frame, together with `self` unless the watch was cut.
    async fn next(mut self) -> Option<(FrameResult, Option<Self>)> {
        let deliver = async {
            let next = self.arrived.recv().await;
            match next {
                Some((Some(due), _)) => sleep_until(due).await,
                Some((None, _)) => std::future::pending().await,
                None => {}
            }
            _ = self.held.wait_for(|held| !held).await;
            next
        };
        let cut = async {
            // An error means that the proxy was dropped. The watch then goes on, and is never cut.
            if self.cuts.changed().await.is_err() {
                std::future::pending().await
            }
        };
        let frame = match select(pin!(cut), pin!(deliver)).await {
            Either::Left(_) => return Some((Err(reset()), None)),
            Either::Right((next, _)) => next?.1,
        };
        Some((frame, Some(self)))
    }
}
