//! A node of hundreds of pods on several shards, through idle hours and trouble for some of its
//! pods. It checks how long a healthy pod's urgent change waits, and what a pod at rest costs.

use super::observer::Observer;
use crate::support::*;
use fastrand::Rng;
use podstatus::{PodHandle, Ticket};
use std::collections::HashSet;
use std::time::Duration;
use tokio::time::sleep;

const EPISODES: usize = 3;
/// Healthy pods that change in each episode.
const SUBJECTS: usize = 3;
const WAIT_BESIDE_TROUBLE: Duration = seconds(2);
const WAIT_BESIDE_FLAPPING: Duration = millis(500);

struct CrowdedNode {
    node: BusyNode,
    pods: Vec<PodHandle>,
    bounds: Bounds,
}

pub(super) async fn simulate(rng: &mut Rng) {
    let shards = rng.usize(2..=8);
    let node = BusyNode::start_with(|config| config.shards(shards));
    let observer = Observer::start(&node.world).await;
    let namespaces = rng.usize(1..=4);
    let mut pods = Vec::new();
    for number in 0..namespaces {
        let namespace = format!("team-{number}");
        pods.extend(node.unready(&namespace, &namespace, rng.usize(150..400) / namespaces).await);
    }
    let mut crowded = CrowdedNode { node, pods, bounds: Bounds::default() };
    for _ in 0..EPISODES {
        crowded.rest(rng).await;
        crowded.episode(rng).await;
    }
    crowded.rest(rng).await;
    crowded.check_that_the_latest_statuses_are_stored();
    assert_eq!(crowded.node.world.proxy.overlaps(), 0);
    observer.check();
    crowded.bounds.check();
}

impl CrowdedNode {
    /// Minutes or hours in which the agent only repeats itself.
    async fn rest(&mut self, rng: &mut Rng) {
        let time = seconds(60 * [3, 20, 200][rng.usize(..3)]);
        for pod in &self.pods {
            if rng.bool() {
                pod.publish(pod.status()).unwrap()
            } else {
                pod.set_container_ready(APP_ID, is_pod_ready(pod))
            };
        }
        let requests = self.node.requests_in(time).await;
        self.bounds.at_most(format!("requests in {time:?} of rest"), requests, 0);
    }

    async fn episode(&mut self, rng: &mut Rng) {
        let (crowd, subjects) = self.cast(rng);
        let mut changing = names(&crowd);
        changing.extend(names(&subjects));
        let trouble = Trouble::ALL.get(rng.usize(..Trouble::ALL.len() + 2)).copied();
        match trouble {
            Some(trouble) => self.fail(trouble, &crowd, &subjects, rng).await,
            None => self.flap(crowd, &subjects, rng).await,
        }
        let requests = self.node.world.requests();
        let needless = requests.iter().filter(|sent| !changing.contains(&sent.pod)).count();
        self.bounds.at_most("requests for pods that did not change", needless, 0);
    }

    /// The pods that misbehave, which are a namespace or are scattered, and some that do not.
    fn cast(&self, rng: &mut Rng) -> (Vec<PodHandle>, Vec<PodHandle>) {
        let mut crowd = self.pods.clone();
        rng.shuffle(&mut crowd);
        let subjects: Vec<_> = crowd.drain(..SUBJECTS).collect();
        if rng.bool() {
            let namespace = crowd[0].id().namespace.clone();
            crowd.retain(|pod| pod.id().namespace == namespace);
        } else {
            crowd.truncate([1, 5, 40, 100, usize::MAX][rng.usize(..5)]);
        }
        (crowd, subjects)
    }

    async fn fail(
        &mut self,
        trouble: Trouble,
        crowd: &[PodHandle],
        subjects: &[PodHandle],
        rng: &mut Rng,
    ) {
        let failing = names(crowd);
        self.node.spoil(trouble, move |sent| sent.is_write() && failing.contains(&sent.pod));
        let tickets: Vec<_> = crowd.iter().map(flip).collect();
        let case = format!("{trouble:?} for {} pods", crowd.len());
        // The pods of a namespace are one flow, which may have all its places taken.
        let limit = if trouble == Trouble::Hang { REQUEST_TIMEOUT } else { WAIT_BESIDE_TROUBLE };
        self.time_each(subjects, &case, limit, [100, 1500, 30_000], rng).await;
        self.node.world.proxy.heal();
        let limit = LONGEST_REQUEST + LONGEST_BACKOFF + budget_time(crowd.len());
        self.bounds.at_most(format!("catching up after {case}"), wait_for(tickets).await, limit);
    }

    async fn flap(&mut self, crowd: Vec<PodHandle>, subjects: &[PodHandle], rng: &mut Rng) {
        let case = format!("flapping of {} pods", crowd.len());
        let flaps = tokio::spawn(async move {
            for _ in 0..20 {
                for pod in crowd.iter() {
                    flip(pod);
                }
                sleep(millis(500)).await;
            }
        });
        sleep(seconds(3)).await;
        self.time_each(subjects, &case, WAIT_BESIDE_FLAPPING, [100, 300, 700], rng).await;
        flaps.abort();
        assert_eq!(self.node.writer.flush(LONGEST_WAIT).await, []);
    }

    /// Each subject's readiness changes after one of the gaps, in milliseconds, or up to twice it.
    async fn time_each(
        &mut self,
        subjects: &[PodHandle],
        case: &str,
        limit: Duration,
        gaps: [u64; 3],
        rng: &mut Rng,
    ) {
        for subject in subjects {
            let gap = gaps[rng.usize(..gaps.len())];
            sleep(millis(rng.u64(gap..2 * gap))).await;
            let wait = wait_for([flip(subject)]).await;
            self.bounds.at_most(format!("a healthy pod's wait beside {case}"), wait, limit);
        }
    }

    fn check_that_the_latest_statuses_are_stored(&self) {
        let server = self.node.world.stand_in.as_ref().unwrap();
        for pod in &self.pods {
            let stored = server.pod(&pod.id().namespace, &pod.id().name).unwrap();
            assert_eq!(is_ready(&untyped(&stored.status)), is_pod_ready(pod), "{}", pod.id());
        }
    }
}

fn names(pods: &[PodHandle]) -> HashSet<String> {
    pods.iter().map(|pod| pod.id().name.clone()).collect()
}

fn is_pod_ready(pod: &PodHandle) -> bool {
    pod.status().container_statuses.unwrap()[0].ready
}

fn flip(pod: &PodHandle) -> Ticket {
    pod.set_container_ready(APP_ID, !is_pod_ready(pod))
}
