//! A ticket is the future that resolves once a published value is stored, or can no longer be
//! stored. These models race the start of a ticket's wait against the end of a write, a removal and
//! a shutdown. The ticket must never be left waiting.

use super::dispatch::Dispatch;
use super::schedule::GroupId;
use super::shards::{Cell, Engine, KeySlot, Shard, Woken};
use super::{Error, Ticket};
use crate::coalesce::{Level, Placement};
use crate::harness::{check, check_large};
use loom::thread;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

/// An engine with one value that is not written yet, and the ticket for that value.
fn published() -> (Rc<Engine>, KeySlot, Ticket<usize, u32, Cell>) {
    let engine = Engine::unlimited();
    let slot = engine.publish(0, 1);
    let ticket = Ticket::new(slot.clone(), slot.version());
    (engine, slot, ticket)
}

/// Polls `ticket` once, and then calls `other`, which joins the racing threads. After that, the
/// ticket is polled again only if it was woken.
fn outcome(
    mut ticket: impl Future<Output = Result<(), Error>> + Unpin,
    other: impl FnOnce(),
) -> Result<(), Error> {
    let task = Arc::<Woken>::default();
    let mut polled = task.poll(&mut ticket);
    other();
    while polled.is_pending() {
        assert!(task.take(), "the ticket is left waiting");
        polled = task.poll(&mut ticket);
    }
    let Poll::Ready(outcome) = polled else { unreachable!() };
    outcome
}

#[test]
fn against_the_end_of_a_write() {
    check(|| {
        let (engine, _, ticket) = published();
        let shard = Shard::writing(&engine);
        assert!(outcome(ticket, || drop(shard.join())).is_ok());
    });
}

#[test]
fn against_a_removal() {
    check(|| {
        let (engine, slot, ticket) = published();
        let remover = thread::spawn(move || assert!(engine.dispatch.remove(&slot, Error::Removed)));
        assert!(matches!(outcome(ticket, || remover.join().unwrap()), Err(Error::Removed)));
    });
}

#[test]
fn against_a_write_and_a_removal() {
    check_large(|| {
        let (engine, slot, ticket) = published();
        let shard = Shard::writing(&engine);
        let remover = engine.clone();
        let remover = thread::spawn(move || remover.dispatch.remove(&slot, Error::Removed));
        let outcome = outcome(ticket, || drop((shard.join(), remover.join())));
        assert!(matches!(outcome, Ok(()) | Err(Error::Removed)));
    });
}

#[test]
fn against_a_shutdown_that_races_the_registration() {
    check(|| {
        let engine = Engine::unlimited();
        let stopper = engine.clone();
        let stopper = thread::spawn(move || stopper.dispatch.stop(None));
        let slot = engine.dispatch.register(GroupId::DEFAULT, 0, Placement::default());
        let accepted =
            slot.ok().and_then(|slot| Some((slot.publish(1, Level::Normal).ok()?, slot)));
        let Some((version, slot)) = accepted else {
            return stopper.join().unwrap();
        };
        let outcome = outcome(Ticket::new(slot, version), || stopper.join().unwrap());
        assert!(matches!(outcome, Err(Error::ShutDown)));
    });
}

#[test]
fn a_waker_may_call_the_engine() {
    struct Registers(Arc<Dispatch<usize, u32, Cell>>);
    impl Wake for Registers {
        fn wake(self: Arc<Self>) {
            self.0.register(GroupId::DEFAULT, 1, Placement::default()).unwrap();
        }
    }
    check(|| {
        let (engine, _, mut ticket) = published();
        let waker = Waker::from(Arc::new(Registers(engine.dispatch.clone())));
        assert!(Pin::new(&mut ticket).poll(&mut Context::from_waker(&waker)).is_pending());
        Shard::new(&engine, 0).run();
        assert!(engine.dispatch.registry().contains_key(&1));
    });
}
