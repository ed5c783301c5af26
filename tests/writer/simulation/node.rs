//! The simulated node: its agent, its pods, the other clients, and the checks at the end.

use super::observer::{Observer, THEIRS};
use super::weather;
use crate::model::Model;
use crate::support::*;
use fastrand::Rng;
use futures_util::FutureExt;
use k8s_openapi::api::core::v1::Pod;
use podstatus::{Budget, Config, Error, PodHandle, Ticket, Writer};
use serde_json::json;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};
use tokio::time::sleep;

const LONG: Duration = Duration::from_secs(3600);

pub(super) struct Node {
    pub(super) world: World,
    pub(super) observer: Observer,
    config: Config,
    wall_clock: Arc<AtomicU64>,
    writer: Writer,
    pods: Vec<Simulated>,
    tickets: Vec<Ticket>,
    /// Everything that may rightly have led to a write.
    causes: u64,
    /// Successful writes of the writers before this one.
    earlier_writes: u64,
}

struct Simulated {
    pod: Pod,
    model: Model,
    handle: PodHandle,
    deleting: bool,
}

impl Node {
    pub(super) async fn start(pods: usize, rng: &mut Rng) -> Self {
        let (world, wall_clock) = (World::stand_in(), Arc::new(AtomicU64::new(1_800_000_000)));
        let seconds = wall_clock.clone();
        let budget =
            [Budget::default(), Budget::new(pods as f64, 2), Budget::unlimited()][rng.usize(..3)];
        let config = world.config().budget(budget).shards(rng.usize(1..=4));
        let config = config.max_in_flight(rng.usize(2..200));
        let config = config
            .clock(move || SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.load(Relaxed)));
        let (observer, writer) = (Observer::start(&world).await, world.start(config.clone()));
        let mut node = Self {
            world,
            observer,
            config,
            wall_clock,
            writer,
            pods: vec![],
            tickets: vec![],
            causes: 0,
            earlier_writes: 0,
        };
        for number in 0..pods {
            let pod = node.create(&format!("pod-{number}"), rng).await;
            node.pods.push(pod);
        }
        node
    }

    async fn create(&mut self, name: &str, rng: &mut Rng) -> Simulated {
        let model = Model::random(rng);
        let pod = self.world.create(name, model.spec()).await;
        self.causes += 1;
        Simulated { handle: self.writer.track(&pod).unwrap(), pod, model, deleting: false }
    }

    fn stored(&self, pod: &Pod) -> Option<Pod> {
        self.world.stand_in.as_ref().unwrap().pod("default", name(pod))
    }

    pub(super) fn change_weather(&self, rng: &mut Rng) {
        weather::change(&self.world.proxy, rng);
    }

    pub(super) fn step_wall_clock(&self, rng: &mut Rng) {
        self.wall_clock.store(rng.u64(..4_000_000_000), Relaxed);
    }

    pub(super) async fn disturb_a_pod(&mut self, rng: &mut Rng) {
        let at = rng.usize(..self.pods.len());
        let (exists, name) = (self.stored(&self.pods[at].pod).is_some(), format!("pod-{at}"));
        let (world, pod) = (&self.world, &mut self.pods[at]);
        self.causes += 1;
        match rng.u8(..40) {
            _ if !exists => self.pods[at] = self.create(&name, rng).await,
            // The writer may delete it at any moment.
            _ if pod.deleting && pod.model.finished => {}
            0 => {
                world.delete(&name, 0).await;
                self.pods[at] = self.create(&name, rng).await;
            }
            1 => {
                pod.deleting = true;
                world.delete(&name, 30).await;
            }
            2..5 if pod.model.has_published() => {
                world.patch_status(&name, json!({"conditions": [{"type": "Ready", "status": "False", "reason": "Theirs"}]})).await;
            }
            5..7 => {
                world
                    .patch_status(&name, json!({"conditions": [condition(THEIRS, rng.bool())]}))
                    .await
            }
            7..9 => {
                pod.model.gate_open = rng.bool();
                world
                    .patch_status(
                        &name,
                        json!({"conditions": [condition(GATE, pod.model.gate_open)]}),
                    )
                    .await;
            }
            9..12 => {
                world
                    .patch_metadata(&name, json!({"labels": {"edit": rng.u32(..).to_string()}}))
                    .await
            }
            // An agent has nothing more to say of a pod that it has finished.
            _ if pod.model.finished => {}
            _ => self.tickets.extend(pod.model.random_call(&pod.handle, rng)),
        }
    }

    /// Shuts the writer down at a random deadline, and holds its report to what the server has.
    pub(super) async fn restart_agent(&mut self, rng: &mut Rng) {
        let report =
            self.writer.shutdown(Duration::from_millis(rng.u64(..2) * rng.u64(..3000))).await;
        let unconfirmed: HashSet<_> = report.iter().map(|left| &left.pod.uid).collect();
        tokio::task::yield_now().await;
        for Simulated { pod, model, .. } in
            self.pods.iter().filter(|pod| !unconfirmed.contains(&pod.handle.id().uid))
        {
            if let Some(stored) = self.stored(pod) {
                // Only the mark: other clients may have changed the rest since it was confirmed.
                assert_eq!(
                    crate::model::mark(&untyped(&stored.status)),
                    model.mark(),
                    "not stored, and not reported"
                );
            }
        }
        self.check_that_every_ticket_is_resolved();
        self.earlier_writes = self.writes();
        self.writer = self.world.start(self.config.clone());
        let handles = self.writer.track_all(self.pods.iter().map(|simulated| &simulated.pod));
        for (pod, handle) in self.pods.iter_mut().zip(handles) {
            pod.handle = handle.unwrap();
            pod.model.repeat(&pod.handle);
            self.causes += 1;
        }
    }

    pub(super) async fn calm(&mut self) {
        weather::clear(&self.world.proxy);
        // Long enough for late requests to arrive and for a silent watch to be noticed.
        sleep(weather::LATEST_DELIVERY + Duration::from_secs(100)).await;
        let report = self.writer.flush(LONG).await;
        assert!(report.iter().all(|left| left.error == Error::Gone), "{report:?}");
        self.check_that_every_ticket_is_resolved();
    }

    fn check_that_every_ticket_is_resolved(&mut self) {
        for ticket in self.tickets.drain(..) {
            let answer = ticket.now_or_never();
            assert!(
                matches!(answer, Some(Ok(()) | Err(Error::Gone | Error::ShutDown))),
                "{answer:?}"
            );
        }
    }

    fn writes(&self) -> u64 {
        let requests = self.writer.stats().requests;
        self.earlier_writes + requests.applied + requests.patched
    }

    pub(super) fn check_that_the_latest_statuses_are_stored(&self) {
        for Simulated { pod, model, deleting, .. } in &self.pods {
            match self.stored(pod) {
                Some(stored) => {
                    assert!(!(*deleting && model.finished), "{} should be deleted", name(pod));
                    model.check(&untyped(&stored.status)).unwrap();
                }
                None => {
                    let phase = &self.observer.last_status(uid(pod))["phase"];
                    assert!(
                        *deleting && (phase == "Failed" || phase == "Succeeded"),
                        "{} was deleted in {phase}",
                        name(pod)
                    );
                }
            }
        }
        let alive = self.pods.iter().filter(|simulated| self.stored(&simulated.pod).is_some());
        assert_eq!(self.writer.stats().pods, alive.count(), "gone pods must be retired");
    }

    pub(super) fn check_that_writes_never_overlapped_and_had_a_cause(&self) {
        assert_eq!(self.world.proxy.overlaps(), 0);
        assert!(
            self.writes() <= self.causes,
            "{} writes for {} causes",
            self.writes(),
            self.causes
        );
    }

    pub(super) async fn check_that_nothing_is_sent_without_a_change(&self) {
        self.world.proxy.clear_log();
        let before =
            self.pods.iter().map(|simulated| self.stored(&simulated.pod)).collect::<Vec<_>>();
        self.writer.pods().iter().for_each(|pod| drop(pod.publish(pod.status()).unwrap()));
        sleep(Duration::from_secs(120)).await;
        for (simulated, before) in self.pods.iter().zip(before) {
            let [before, after] = [before, self.stored(&simulated.pod)]
                .map(|pod| untyped(&pod)["status"].to_string());
            assert_eq!(before, after, "{:?}", simulated.model);
        }
        assert_eq!(self.world.kinds(), []);
    }

    /// With more urgent changes coming than the budget can serve.
    pub(super) async fn check_that_urgent_writes_go_first_and_none_starves(&self) {
        let mut handles = Vec::new();
        for number in 0..4 {
            let handle = self
                .writer
                .track(&self.world.create(&format!("fresh-{number}"), json!({})).await)
                .unwrap();
            handle.publish(running(false)).unwrap().await.unwrap();
            handles.push(handle);
        }
        self.writer.set_budget(Budget::new(1.0, 1)).unwrap();
        handles[0].force().await.unwrap();
        self.world.proxy.clear_log();
        handles[..3]
            .iter()
            .for_each(|routine| drop(routine.publish(running(false).saying("routine")).unwrap()));
        for round in 0..27 {
            handles[3].publish(running(round % 2 == 0).saying(round)).unwrap();
            sleep(Duration::from_secs(1)).await;
        }
        let order: Vec<_> = self.world.requests().into_iter().map(|sent| sent.pod).collect();
        assert!(order[..2].contains(&"fresh-3".into()), "{order:?}");
        assert!((0..3).all(|number| order.contains(&format!("fresh-{number}"))), "{order:?}");
    }
}
