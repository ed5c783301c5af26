//! Waiting for a status to be stored.

use crate::engine;
use crate::object::ObjectTicket;
use crate::pod::error::{Error, OnlyEnded};
use crate::pod::registry::SlotTicket;
use futures_util::future::Either;
use std::pin::Pin;
use std::task::{Context, Poll};

/// A future that resolves when a status, or a later status, is stored. It fails with the reason if
/// the status will not be stored.
///
/// A ticket does not wait for a terminal phase that is held back because containers still run.
/// Awaiting a ticket ends a [linger](crate::Config::linger), so the write is not delayed for later
/// changes. Dropping a ticket changes nothing.
#[derive(Debug)]
pub struct Ticket {
    /// The engine's ticket for a pod (left) or a Node (right), or the error of a failed call.
    waits_for: Result<Either<SlotTicket, ObjectTicket>, Error>,
    /// The ticket comes from `fail`, `evict` or `finish`. It succeeds once the pod's terminal phase
    /// is stored, even if the status that an earlier call gave is refused.
    is_for_an_ending: bool,
}

impl Ticket {
    pub(crate) fn new(ticket: SlotTicket) -> Self {
        Self { waits_for: Ok(Either::Left(ticket)), is_for_an_ending: false }
    }

    pub(crate) fn for_node(ticket: ObjectTicket) -> Self {
        Self { waits_for: Ok(Either::Right(ticket)), is_for_an_ending: false }
    }

    pub(super) fn failed(error: Error) -> Self {
        Self { waits_for: Err(error), is_for_an_ending: false }
    }

    pub(super) fn for_an_ending(self) -> Self {
        Self { is_for_an_ending: true, ..self }
    }
}

impl Future for Ticket {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let is_for_an_ending = self.is_for_an_ending;
        let judge = |error| {
            if let engine::Error::Refused(cause) | engine::Error::Gone(cause) = &error
                && let Some(OnlyEnded(refusal)) = cause.downcast_ref()
            {
                return if is_for_an_ending { Ok(()) } else { Err(refusal.clone().into()) };
            }
            Err(Error::from_engine(error))
        };
        match &mut self.waits_for {
            Ok(ticket) => Pin::new(ticket).poll(context).map(|outcome| outcome.or_else(judge)),
            Err(error) => Poll::Ready(Err(error.clone())),
        }
    }
}
