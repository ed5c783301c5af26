//! Pods' whole lives as an agent reports them, with denials that end, fields that the server
//! refuses, and updates, evictions, deletions and restarts of the agent at any step.

use super::faults;
use super::life::{CONTAINERS, Life};
use super::observer::Observer;
use crate::support::*;
use fastrand::Rng;
use podstatus::{Error, Refusal, Writer};
use tokio::time::sleep;

pub(super) async fn simulate(rng: &mut Rng) {
    let world = World::stand_in();
    let observer = Observer::start(&world).await;
    let mut writer = world.writer();
    let mut lives = Vec::new();
    for number in 0..rng.usize(2..7) {
        lives.push(Life::begin(&world, &writer, &format!("pod-{number}"), rng).await);
    }
    for _ in 0..lives.len() * rng.usize(3..20) {
        let at = rng.usize(..lives.len());
        match rng.u8(..40) {
            0 => faults::change(&world.proxy, rng),
            1 | 2 => faults::deny(&world.proxy, rng),
            3 => faults::clear(&world.proxy),
            4 | 5 => writer = restart(&world, writer, &mut lives, rng).await,
            6 | 7 => lives[at].meet_another_client(&world, rng).await,
            8 => lives[at].be_deleted(&world).await,
            _ => lives[at].step(rng),
        }
        if rng.bool() {
            sleep(millis(rng.u64(..40_000) >> rng.u8(..12))).await;
        }
    }

    faults::clear(&world.proxy);
    sleep(faults::LATEST_DELIVERY + seconds(100)).await;
    for left in writer.flush(PATIENCE).await {
        let lacks_a_field = matches!(&left.error, Error::Refused(Refusal::ByServer { left_out, .. }) if !left_out.is_empty());
        assert!(lacks_a_field || left.error == Error::Gone, "{left}");
    }
    for life in &lives {
        life.check_the_last_status(&world);
        for name in CONTAINERS {
            life.check_exits(name, observer.exits(uid(&life.pod), name));
        }
    }
    observer.check();
    world.proxy.clear_log();
    sleep(seconds(600)).await;
    assert_eq!(world.kinds(), [], "requests at rest");
}

/// By a shutdown or a crash. The new agent may speak before its writer has read anything.
async fn restart(world: &World, old: Writer, lives: &mut [Life], rng: &mut Rng) -> Writer {
    if rng.bool() {
        let left = old.shutdown(millis(rng.u64(..3000))).await;
        for life in lives.iter().filter(|life| left.iter().all(|it| it.pod != *life.handle.id())) {
            life.check_that_no_ending_is_lost(world);
        }
    }
    drop(old);
    let writer = world.writer();
    if rng.bool() {
        sleep(millis(rng.u64(..500))).await;
    }
    for life in lives.iter_mut() {
        life.tell_a_new_writer(&writer, rng);
    }
    writer
}
