//! Waiting for a status to be stored.

use crate::pod::Error;
use crate::pod::tracking::SlotTicket;
use std::pin::Pin;
use std::task::{Context, Poll};

/// Resolves when a status, or a later one, is stored, or with the reason why it will not be.
///
/// A terminal phase that is held back does not keep it waiting. Dropping it changes nothing.
#[derive(Debug)]
pub struct Ticket(pub(super) Result<SlotTicket, Error>);

impl Ticket {
    pub(crate) fn new(ticket: SlotTicket) -> Self {
        Self(Ok(ticket))
    }

    pub(super) fn failed(error: Error) -> Self {
        Self(Err(error))
    }
}

impl Future for Ticket {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Ok(ticket) => Pin::new(ticket).poll(context).map_err(Error::from_engine),
            Err(error) => Poll::Ready(Err(error.clone())),
        }
    }
}
