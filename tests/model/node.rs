//! One run: a writer with random settings, its pods, and random steps that happen to them.

use crate::cluster::{Cluster, NODE};
use crate::pod::TestedPod;
use crate::spec::Spec;
use crate::status::new_condition;
use fastrand::Rng;
use k8s_openapi::api::core::v1::PodStatus;
use podstatus::testing::Kind;
use podstatus::{Budget, Config, Error, Event, WriteStrategy, Writer};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use tokio::time::{Instant, sleep};

/// What may happen in a run. Each run leaves some things out, so that the rest go deeper.
struct Troubles {
    faults: bool,
    denials: bool,
    other_clients: bool,
    restarts: bool,
}

pub(crate) struct Node {
    cluster: Cluster,
    troubles: Troubles,
    config: Config,
    writer: Writer,
    /// The writer's wall clock, in seconds. It stands still, or jumps either way.
    wall_clock: Arc<AtomicU64>,
    events: Arc<Mutex<Vec<Event>>>,
    pods: Vec<TestedPod>,
    /// The pods that a new one of the same name has replaced, and whether each was removed by force.
    replaced: Vec<(TestedPod, bool)>,
    /// The successful writes of earlier writers.
    earlier_writes: u64,
    began: Instant,
}

impl Node {
    /// Runs and checks a node with this many pods, and about `steps_per_pod` steps for each.
    pub(crate) async fn run(pods: usize, steps_per_pod: usize, rng: &mut Rng) -> Self {
        let mut node = Self::start(pods, rng).await;
        for _ in 0..rng.usize(steps_per_pod / 3..steps_per_pod * 5 / 3) {
            node.take_a_step_as_a_whole(rng).await;
            for _ in 0..pods {
                node.take_a_step_with_a_pod(rng).await;
            }
            if rng.bool() {
                sleep(Duration::from_millis(rng.u64(..8000) >> rng.u8(..10))).await;
            }
        }
        node.come_to_rest().await;
        node.check_history();
        node.check_that_a_restart_costs_no_write(rng).await;
        node.check_that_a_stored_status_costs_no_request().await;
        node
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = &TestedPod> {
        self.pods.iter().chain(self.replaced.iter().map(|(pod, _)| pod))
    }

    /// The writers' requests about single pods, each with its time.
    pub(crate) fn requests(&self) -> Vec<(Duration, Kind, String)> {
        let about_a_pod = self.cluster.proxy.log().into_iter().filter(|sent| !sent.pod.is_empty());
        about_a_pod.map(|sent| (sent.at - self.began, sent.kind, sent.pod)).collect()
    }

    async fn start(pods: usize, rng: &mut Rng) -> Self {
        let cluster = Cluster::start().await;
        let wall_clock = Arc::new(AtomicU64::new(1_800_000_000));
        let events = Arc::<Mutex<Vec<Event>>>::default();
        let (seconds, record) = (wall_clock.clone(), events.clone());
        let budgets = [Budget::default(), Budget::new(pods as f64, 2), Budget::unlimited()];
        let config = Config::for_node(NODE)
            .write_strategy(write_strategy())
            .budget(rng.choice(budgets).unwrap())
            .shards(rng.usize(1..=4))
            .max_in_flight(rng.usize(2..200))
            .linger(Duration::from_secs(rng.choice([0, 0, 0, 2]).unwrap()))
            .clock(move || SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.load(Relaxed)))
            .on_event(move |event| record.lock().unwrap().push(event));
        let mut node = Self {
            troubles: Troubles {
                faults: rng.u8(..3) > 0,
                denials: rng.u8(..4) == 0,
                other_clients: rng.u8(..3) > 0,
                restarts: rng.u8(..4) > 0,
            },
            writer: Writer::with_client(cluster.proxy.client(), config.clone()).unwrap(),
            cluster,
            config,
            wall_clock,
            events,
            pods: Vec::new(),
            replaced: Vec::new(),
            earlier_writes: 0,
            began: Instant::now(),
        };
        for number in 0..pods {
            let pod =
                TestedPod::create(&format!("pod-{number}"), &node.cluster, &node.writer, rng).await;
            node.pods.push(pod);
        }
        node
    }

    async fn take_a_step_as_a_whole(&mut self, rng: &mut Rng) {
        match rng.u8(..100) {
            0..8 if self.troubles.faults => {
                let fault = self.cluster.begin_a_fault(rng);
                self.note(fault);
            }
            8..12 if self.troubles.denials => {
                let word = self.cluster.begin_denials(rng);
                self.note(&format!("a webhook denies writes that contain {word:?}"));
                for pod in &mut self.pods {
                    pod.expect_denials();
                }
            }
            12..14 if self.troubles.faults => {
                self.wall_clock.store(rng.u64(..4_000_000_000), Relaxed)
            }
            14..20 => self.come_to_rest().await,
            20..24 if self.troubles.restarts => self.restart_at_rest(rng).await,
            24..27 if self.troubles.restarts => self.restart_at_once(rng).await,
            _ => {}
        }
    }

    async fn take_a_step_with_a_pod(&mut self, rng: &mut Rng) {
        let at = rng.usize(..self.pods.len());
        let (cluster, writer, pod) = (&self.cluster, &self.writer, &mut self.pods[at]);
        if cluster.stored(pod.name()).is_none() {
            return self.replace(at, false, rng).await;
        }
        match rng.u8(..200) {
            198.. => pod.make_many_calls(rng),
            _ if !self.troubles.other_clients => pod.make_a_random_call(rng),
            0..2 => {
                cluster.delete(pod.name(), 0).await;
                self.replace(at, true, rng).await;
            }
            2..5 => pod.be_deleted(cluster, writer, rng).await,
            5..7 => pod.be_failed_by_another_client(cluster).await,
            7..12 => pod.get_an_ephemeral_container(cluster, writer, rng).await,
            12..42 => {
                let Troubles { restarts, faults, .. } = self.troubles;
                pod.meet_another_client(cluster, restarts, faults, rng).await
            }
            _ => pod.make_a_random_call(rng),
        }
    }

    /// Creates a new pod under the name of one that is gone. The old one's writes may still be on their way.
    async fn replace(&mut self, at: usize, was_removed_by_force: bool, rng: &mut Rng) {
        let mut new =
            TestedPod::create(self.pods[at].name(), &self.cluster, &self.writer, rng).await;
        if self.troubles.denials {
            new.expect_denials();
        }
        self.replaced.push((std::mem::replace(&mut self.pods[at], new), was_removed_by_force));
    }

    /// Ends all faults, and holds what the server ends with to the model.
    async fn come_to_rest(&mut self) {
        self.cluster.heal().await;
        let events = std::mem::take(&mut *self.events.lock().unwrap());
        for pod in &mut self.pods {
            let its_own = events.iter().filter(|event| event.pod == *pod.handle.id());
            pod.check_at_rest(
                &self.cluster,
                &its_own.map(|event| event.kind.clone()).collect::<Vec<_>>(),
            );
        }
        for (pod, _) in &mut self.replaced {
            pod.check_tickets();
        }
        for left in self.writer.flush(Duration::from_secs(3600)).await {
            let is_final = matches!(left.error, Error::Refused(_) | Error::Gone);
            assert!(is_final, "a flush at rest names {left}");
        }
        let stats = self.writer.stats();
        let alive = self.pods.iter().filter(|pod| self.cluster.stored(pod.name()).is_some());
        assert_eq!(stats.pods, alive.clone().count(), "pods that are gone must be retired");
        assert_eq!(stats.held, alive.filter(|pod| pod.handle.held_phase().is_some()).count());
    }

    /// Restarts the agent when all is stored, so the new one can go on from what the server holds.
    async fn restart_at_rest(&mut self, rng: &mut Rng) {
        self.come_to_rest().await;
        self.stop_the_writer(Duration::ZERO).await;
        let mut marked = Vec::new();
        if rng.u8(..3) == 0 {
            for (at, pod) in self.pods.iter_mut().enumerate() {
                if pod.be_marked_unready(&self.cluster).await {
                    marked.push(at);
                }
            }
        }
        self.start_a_new_agent(true, rng).await;
        for at in marked {
            self.pods[at].report_nothing_new();
        }
        // These calls come before the writer's first list, unless the new agent was slow to begin.
        for pod in &mut self.pods {
            for _ in 0..rng.u8(..5) {
                pod.make_a_random_call(rng);
            }
            if rng.u8(..4) == 0 {
                pod.make_many_calls(rng);
            }
        }
    }

    /// Restarts the agent in the midst of its work, so the new one has to say everything again.
    async fn restart_at_once(&mut self, rng: &mut Rng) {
        let deadline =
            if rng.bool() { Duration::ZERO } else { Duration::from_millis(rng.u64(..3000)) };
        self.stop_the_writer(deadline).await;
        self.start_a_new_agent(false, rng).await;
    }

    async fn stop_the_writer(&mut self, deadline: Duration) {
        self.note("the agent shuts down");
        let unconfirmed = self.writer.shutdown(deadline).await;
        self.earlier_writes = self.writes();
        // Lets the old writer's tasks end.
        sleep(Duration::from_millis(1)).await;
        for pod in &mut self.pods {
            pod.check_tickets();
            if unconfirmed.iter().all(|left| left.pod != *pod.handle.id()) {
                pod.check_that_nothing_was_lost(&self.cluster);
            }
        }
    }

    async fn start_a_new_agent(&mut self, all_is_stored: bool, rng: &mut Rng) {
        self.writer =
            Writer::with_client(self.cluster.proxy.client(), self.config.clone()).unwrap();
        if rng.u8(..4) == 0 {
            self.note("the new agent waits a while");
            sleep(Duration::from_millis(100)).await;
        }
        let mut seeds = Vec::new();
        for (at, pod) in self.pods.iter_mut().enumerate() {
            seeds.extend(pod.choose_a_seed(&self.cluster, rng).map(|seed| (at, seed)));
        }
        let handles = self.writer.track_all(seeds.iter().map(|(_, (pod, _))| pod));
        for ((at, (_, is_fresh)), handle) in seeds.iter().zip(handles) {
            self.pods[*at].meet_a_new_agent(handle.unwrap(), all_is_stored, *is_fresh);
        }
    }

    fn writes(&self) -> u64 {
        let requests = self.writer.stats().requests;
        self.earlier_writes + requests.applied + requests.patched
    }

    fn note(&mut self, what: &str) {
        for pod in &mut self.pods {
            pod.note(what);
        }
    }

    fn check_history(&self) {
        for pod in &self.pods {
            pod.check_history(&self.cluster, false);
        }
        for (pod, was_removed_by_force) in &self.replaced {
            pod.check_history(&self.cluster, *was_removed_by_force);
        }
        assert_eq!(self.cluster.proxy.overlaps(), 0, "a pod had two writes in flight");
        // A denied status may be written in parts.
        let (writes, changes) = (self.writes(), self.pods().map(|pod| pod.changes).sum::<u64>());
        assert!(
            writes <= changes || self.troubles.denials,
            "{writes} writes for {changes} changes"
        );
    }

    async fn check_that_a_restart_costs_no_write(&mut self, rng: &mut Rng) {
        let unchanged: Vec<_> = self.pods.iter().map(TestedPod::is_reported_and_stored).collect();
        if !self.troubles.restarts || !unchanged.contains(&true) {
            return;
        }
        let before = self.requests().len();
        self.stop_the_writer(Duration::ZERO).await;
        self.start_a_new_agent(true, rng).await;
        for (pod, _) in self
            .pods
            .iter_mut()
            .zip(&unchanged)
            .filter(|(pod, it)| **it && self.cluster.stored(pod.name()).is_some())
        {
            pod.report_what_the_runtime_has();
        }
        self.come_to_rest().await;
        let requests = self.requests().split_off(before);
        for (pod, _) in
            self.pods.iter().zip(unchanged).filter(|(pod, it)| *it && pod.is_predictable())
        {
            pod.ensure(
                requests.iter().all(|(_, _, name)| name != pod.name()),
                "a restart with no change cost a request",
            );
        }
    }

    async fn check_that_a_stored_status_costs_no_request(&mut self) {
        let before = self.requests().len();
        for pod in &mut self.pods {
            if pod.is_predictable() && pod.handle.is_tracked() {
                pod.note("its own status is published");
                let answer = pod.handle.publish(pod.handle.status());
                pod.ensure(answer.is_ok(), "its own status was refused");
            }
        }
        sleep(Duration::from_secs(120)).await;
        let requests = self.requests().split_off(before);
        for pod in &self.pods {
            pod.ensure(
                requests.iter().all(|(_, _, name)| name != pod.name()),
                "a request with no change",
            );
        }
    }

    /// With one pod's Ready changing as fast as the budget can serve it, beside three routine changes.
    pub(crate) async fn check_that_urgent_writes_go_first_and_none_starves(&self) {
        let status = |ready: bool, message: &str| PodStatus {
            conditions: Some(vec![new_condition("Ready", ready)]),
            message: Some(message.into()),
            ..PodStatus::default()
        };
        let spec = Spec { has_gate: false, ..Spec::random(&mut Rng::with_seed(0)) };
        let mut handles = Vec::new();
        for name in ["routine-0", "routine-1", "routine-2", "urgent"] {
            let handle =
                self.writer.track(&self.cluster.create(&spec.manifest(name, NODE)).await).unwrap();
            handle.publish(status(false, "new")).unwrap().await.unwrap();
            handles.push(handle);
        }
        self.writer.set_budget(Budget::new(1.0, 1)).unwrap();
        handles[0].force().await.unwrap();

        let before = self.requests().len();
        for routine in &handles[..3] {
            routine.publish(status(false, "changed")).unwrap();
        }
        for round in 0..30 {
            handles[3].publish(status(round % 2 == 0, &round.to_string())).unwrap();
            sleep(Duration::from_secs(1)).await;
        }
        let order: Vec<_> = self.requests().drain(before..).map(|(_, _, name)| name).collect();
        assert!(order[..2].contains(&"urgent".into()), "{order:?}");
        assert!(handles.iter().all(|handle| order.contains(&handle.id().name)), "{order:?}");
    }
}

fn write_strategy() -> WriteStrategy {
    match std::env::var("PODSTATUS_WRITE").as_deref() {
        Err(_) | Ok("apply") => WriteStrategy::Apply,
        Ok("patch") => WriteStrategy::Patch,
        Ok(other) => panic!("PODSTATUS_WRITE is {other:?}; use apply or patch"),
    }
}
