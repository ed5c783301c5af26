//! Holds the supervisor to the times of the real kubelet.
//!
//! `kubelet-times.json` has the calls that kubelet 1.34.3 made to its runtime for some scripted pods.
//! `benches/kubelet_rig/supervisor_times.py` records it. Here the supervisor runs the same pods.

use crate::world::*;
use std::collections::BTreeMap;

const RECORDED_SECONDS: f64 = 120.0;

/// The kubelet learns of an exit by listing its containers each second, and so is a little late with
/// each step that follows another.
const LAG: f64 = 2.0;
/// It notices that a back-off has ended only when it next syncs the pod, which can take this long.
const SYNC_PERIOD: f64 = 15.0;

/// Where the supervisor differs on purpose: the kubelet's time of the kill, and the supervisor's.
fn other_kill(case: &str) -> Option<(f64, f64)> {
    match case {
        // The kubelet does not interrupt a stop that is under way, so the first delete's 60 s stand.
        "second-delete" => Some((75.0, 26.0)),
        // If no container will be left, the kubelet kills the whole pod, with the pod's grace period.
        "own-grace-of-the-last-container" => Some((55.0, 30.0)),
        _ => None,
    }
}

/// For each container, its calls in order, with their times in seconds.
type Calls = BTreeMap<String, Vec<(f64, String)>>;

fn by_container(calls: impl IntoIterator<Item = (f64, String)>) -> Calls {
    let mut grouped = Calls::new();
    for (at, call) in calls {
        let (what, container) = call.split_once(' ').unwrap();
        grouped.entry(container.into()).or_default().push((at, what.into()));
    }
    grouped
}

async fn play(case: &Value) -> Calls {
    let (world, _agent) = World::with_pod(case["spec"].clone()).await;
    for delete in case["deletes"].as_array().unwrap() {
        world.at(delete[0].as_f64().unwrap()).await;
        world.delete("pod", delete[1].as_u64().unwrap() as u32).await;
    }
    world.at(RECORDED_SECONDS).await;
    let calls = world.machine.state().calls.clone();
    by_container(calls.into_iter().map(|(at, _, call)| (at.as_secs_f64(), call)))
}

#[tokio::test(start_paused = true)]
async fn containers_are_started_probed_and_stopped_at_the_kubelets_times() {
    let cases: BTreeMap<String, Value> =
        serde_json::from_str(include_str!("kubelet-times.json")).unwrap();
    for (name, case) in cases {
        let theirs = by_container(serde_json::from_value::<Vec<_>>(case["calls"].clone()).unwrap());
        let ours = play(&case).await;
        let both = format!("{name}\n   kubelet: {theirs:?}\nsupervisor: {ours:?}");
        println!("{both}");
        assert!(theirs.keys().eq(ours.keys()), "{both}");
        for (theirs, ours) in theirs.values().zip(ours.values()) {
            assert!(theirs.iter().map(|it| &it.1).eq(ours.iter().map(|it| &it.1)), "{both}");
            // A call that is late makes later ones late too, so each has its own allowance.
            let mut late_so_far = theirs[0].0 - ours[0].0;
            assert!((0.0..SYNC_PERIOD).contains(&late_so_far), "{both}");
            for ((their_time, what), (our_time, _)) in theirs.iter().zip(ours) {
                let late = their_time - our_time;
                if let Some((kubelet, supervisor)) = other_kill(&name).filter(|_| what == "kill") {
                    assert!(
                        (their_time - kubelet).abs() < LAG && *our_time == supervisor,
                        "{both}"
                    );
                } else {
                    let added = late - late_so_far;
                    let allowed = if name.contains("back-off") { SYNC_PERIOD + LAG } else { LAG };
                    // A deletion comes at the same time in both runs, however late the start was.
                    assert!(late.abs() < 1.0 || (-LAG..allowed).contains(&added), "{both}");
                }
                late_so_far = late;
            }
        }
    }
}
