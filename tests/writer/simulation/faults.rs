//! What the network and the server do to the writer's requests.

use crate::support::{Fault, Proxy};
use fastrand::Rng;
use std::time::Duration;

/// No request is delivered later than this.
pub(super) const LATEST_DELIVERY: Duration = Duration::from_secs(20);

pub(super) fn change(proxy: &Proxy, rng: &mut Rng) {
    let mut dice = rng.fork();
    match rng.u8(..9) {
        0 => proxy.set(move |_| Fault::RoundTrip(Duration::from_millis(dice.u64(..400)))),
        1 => proxy.set(move |_| {
            if dice.u8(..4) > 0 {
                Fault::answer(429, "storm").retry_after(dice.u32(1..3))
            } else {
                Fault::None
            }
        }),
        2 => {
            proxy.set(move |_| if dice.bool() { Fault::code(503) } else { Fault::LoseRequest });
            proxy.cut_watches();
        }
        3 => proxy.lag_events(Duration::from_millis(rng.u64(..6000))),
        4 => proxy.hold_events(true),
        5 => {
            proxy.cut_watches();
            proxy.hold_events(false);
        }
        _ => proxy.set(move |sent| match dice.u8(..12) {
            0 => Fault::LoseRequest,
            1 | 2 => Fault::LoseAnswer,
            3 => Fault::Stall,
            4 | 5 if !sent.pod.is_empty() => Fault::DeliverLate(
                Box::pin(tokio::time::sleep(LATEST_DELIVERY.mul_f64(dice.f64().powi(3)))),
                Box::new(drop),
            ),
            _ => Fault::RoundTrip(Duration::from_millis(dice.u64(..100))),
        }),
    }
}

/// A webhook denies every change, some at random, or those that say a certain thing.
pub(super) fn deny(proxy: &Proxy, rng: &mut Rng) {
    let (mut dice, share) = (rng.fork(), [1.0, 0.5][rng.usize(..2)]);
    let word = ["", "", "resize", "terminated"][rng.usize(..4)];
    proxy.set(move |sent| {
        let says_it = !sent.body.is_empty() && String::from_utf8_lossy(&sent.body).contains(word);
        if says_it && dice.f64() < share {
            Fault::status(400, "admission webhook \"a.example.com\" denied the request")
        } else {
            Fault::None
        }
    });
}

pub(super) fn clear(proxy: &Proxy) {
    proxy.heal();
    proxy.lag_events(Duration::ZERO);
    proxy.hold_events(false);
}
