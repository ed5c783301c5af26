//! Holding a group, and shutting it down.

use crate::rig::*;
use podstatus::Level;
use podstatus::engine::{Config, Delay, Error, GroupConfig, Placement};
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn a_group_that_is_shut_down_names_what_is_left_and_leaves_the_others_alone() {
    let mut rig = Rig::start(Config::default(), 2);
    let (stuck, other) = (rig.publish((0, 0), Answer::Hangs), rig.publish((1, 0), Answer::Slow));
    rig.publish((0, 1), Answer::Stored);
    let old = rig.groups[0].clone();
    let left = old.shutdown(SECOND).await;
    assert_eq!(left.iter().map(|left| left.key).collect::<Vec<_>>(), [(0, 0)]);
    assert!(matches!(stuck.confirmed(), Err(Error::ShutDown)));
    assert!(rig.engine.get(other.key()).is_some());

    // A new group must not inherit the old one's hanging write, or accept its handles.
    rig.groups[0] = rig.engine.add_group(GroupConfig::named("next")).unwrap();
    assert_eq!(rig.wait_of((0, 3)).await, ROUND_TRIP);
    assert!(matches!(old.permit(Level::High).await, Err(Error::ShutDown)));
    assert!(matches!(old.register((0, 2), Placement::default()), Err(Error::ShutDown)));
    assert_eq!((old.handles().len(), rig.groups[0].handles().len()), (0, 1));
    assert_eq!(rig.engine.stats().latency[Level::Critical].count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_held_group_writes_nothing_until_it_is_released() {
    let rig = Rig::start(Config::default(), 1);
    rig.groups[0].hold(true);
    let handle = rig.publish((0, 0), Answer::Stored);
    rig.groups[0].permit(Level::Normal).await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(handle.delay(), Some((Level::Critical, Delay::Held)));
    rig.groups[0].hold(false);
    sleep(2 * ROUND_TRIP).await;
    assert_eq!((handle.delay(), rig.take_log().len()), (None, 1));
}
