//! Pods that flap rank below quiet ones, however long the writer has been running.

use crate::support::*;
use std::time::Duration;
use tokio::time::sleep;

/// The longest wait of ten pods that turn Ready while 450 others flap twice a second.
async fn longest_wait_after(idle: Duration) -> Duration {
    let node = BusyNode::start();
    let steady = node.unready("default", "steady", 10).await;
    let flapping = node.unready("default", "flapping", 450).await;
    sleep(idle).await;

    let flaps = tokio::spawn(async move {
        for round in 0..60 {
            publish_all(&flapping, &running(round % 2 == 0));
            sleep(millis(500)).await;
        }
    });
    sleep(seconds(3)).await;
    let mut longest = Duration::ZERO;
    for pod in steady {
        longest = longest.max(wait_for([pod.publish(running(true)).unwrap()]).await);
        sleep(millis(170)).await;
    }
    flaps.abort();
    longest
}

#[tokio::test(start_paused = true)]
async fn a_steady_pod_overtakes_pods_that_flap_after_any_idle_time() {
    let mut bounds = Bounds::default();
    for minutes in [0, 20, 26 * 60] {
        let wait = longest_wait_after(seconds(60 * minutes)).await;
        bounds.at_most(format!("450 pods flap after {minutes} idle minutes"), wait, millis(150));
    }
    bounds.check();
}
