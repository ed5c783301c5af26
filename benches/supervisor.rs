//! What the supervisor costs with a runtime that does nothing: `cargo bench --bench supervisor`.
//!
//! One thread runs the supervisor, the writer and the stand-in, on the real clock. Each pod has one
//! container, with a readiness and a liveness probe every 10 s. It needs Linux, for the thread's CPU
//! time. It measures 1,000 and 10,000 pods, or the numbers that are given after `--`.

use k8s_openapi::api::core::v1::{Container, Pod, PodStatus, Probe};
use kube::Api;
use podstatus::supervisor::*;
use podstatus::testing::StandIn;
use podstatus::{Budget, Config, PodHandle, Writer};
use serde_json::{Value, json};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::alloc::System;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::sync::Notify;
use tokio::time::sleep;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const NODE: &str = "node-a";
const AT_REST_FOR: Duration = Duration::from_secs(20);
/// This many of the pods have their probe's result and their exit timed, one pod at a time.
const TIMED_PODS: usize = 200;

/// Holds up a call of the runtime until the benchmark lets it answer.
#[derive(Default)]
struct Trigger {
    may_answer: Notify,
    has_answered: Notify,
}

impl Trigger {
    async fn wait(&self) {
        self.may_answer.notified().await;
        self.has_answered.notify_one();
    }
}

/// The triggers of one timed pod.
#[derive(Default)]
struct Triggers {
    probe: Arc<Trigger>,
    exit: Arc<Trigger>,
}

#[derive(Clone)]
struct Idle {
    /// By the pod's UID.
    timed: Arc<HashMap<String, Triggers>>,
    probes: Arc<AtomicU64>,
}

impl Runtime for Idle {
    async fn start(&self, _: &RunId, _: &Pod, _: &Container) -> Result<Started, StartError> {
        Ok(Started::default())
    }

    async fn signal(&self, _: &RunId, _: Signal) -> Result<(), RuntimeError> {
        Ok(())
    }

    async fn wait(&self, run: &RunId) -> Result<Exit, RuntimeError> {
        match self.timed.get(&run.pod_uid) {
            Some(triggers) => triggers.exit.wait().await,
            None => std::future::pending().await,
        }
        Ok(Exit::code(1))
    }

    async fn probe(
        &self,
        run: &RunId,
        _: &Container,
        _: &Probe,
    ) -> Result<ProbeResult, RuntimeError> {
        self.probes.fetch_add(1, Relaxed);
        if let Some(triggers) = self.timed.get(&run.pod_uid) {
            triggers.probe.wait().await;
        }
        Ok(ProbeResult::Success)
    }

    async fn recover(&self) -> Result<Inventory, RuntimeError> {
        Ok(Inventory::new())
    }
}

fn live_bytes() -> f64 {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as f64 - stats.bytes_deallocated as f64
}

fn cpu_time() -> Duration {
    let text = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    Duration::from_nanos(text.split(' ').next().unwrap().parse().unwrap())
}

async fn create(pods: &Api<Pod>, name: String, probes: Value) -> String {
    let mut container = json!({"name": "app", "image": "app"});
    json_patch::merge(&mut container, &probes);
    let pod =
        json!({"metadata": {"name": name}, "spec": {"nodeName": NODE, "containers": [container]}});
    let pod = pods.create(&Default::default(), &serde_json::from_value(pod).unwrap()).await;
    pod.unwrap().metadata.uid.unwrap()
}

/// How long it takes from the runtime's answer until the writer has the change.
///
/// The answer wakes the timing task, which runs as soon as the pod's task yields. So the time includes
/// the writer's own work in the call and, after an exit, the restart of the container.
async fn time(
    trigger: &Arc<Trigger>,
    handle: &PodHandle,
    shows: fn(&PodStatus) -> bool,
) -> Duration {
    let (trigger, handle) = (trigger.clone(), handle.clone());
    let timing = tokio::spawn(async move {
        assert!(!shows(&handle.status()));
        let began = Instant::now();
        trigger.may_answer.notify_one();
        trigger.has_answered.notified().await;
        let took = began.elapsed();
        assert!(shows(&handle.status()));
        took
    });
    let took = timing.await.unwrap();
    sleep(Duration::from_millis(20)).await;
    took
}

fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    let [p50, p99] = [50, 99].map(|percent| times[times.len() * percent / 100].as_micros());
    format!("{p50}, {p99}")
}

fn is_ready(status: &PodStatus) -> bool {
    status.container_statuses.iter().flatten().any(|container| container.ready)
}

async fn measure(count: usize) {
    let server = StandIn::new();
    let pods = Api::default_namespaced(server.client());
    let mut timed = HashMap::new();
    for number in 0..count {
        let name = format!("pod-{number}");
        if number < TIMED_PODS {
            let probe = json!({"tcpSocket": {"port": 80}, "timeoutSeconds": 3600});
            timed.insert(
                create(&pods, name, json!({"readinessProbe": probe})).await,
                Triggers::default(),
            );
        } else {
            let probe = json!({"tcpSocket": {"port": 80}});
            create(&pods, name, json!({"readinessProbe": probe, "livenessProbe": probe})).await;
        }
    }
    let runtime = Idle { timed: Arc::new(timed), probes: Arc::default() };
    let config = Config::for_node(NODE).budget(Budget::unlimited());
    let writer = Writer::with_transport(server.node_transport(NODE), config).unwrap();
    let mut supervisor = Box::pin(Supervisor::new(&writer, runtime.clone()).run());

    let observe = async {
        let ready = || writer.pods().iter().filter(|pod| is_ready(&pod.status())).count();
        while ready() < count - TIMED_PODS {
            sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(writer.flush(Duration::from_secs(120)).await, []);
        sleep(Duration::from_secs(2)).await;

        let counters =
            || (cpu_time(), runtime.probes.load(Relaxed), writer.stats().requests.total());
        let before = counters();
        sleep(AT_REST_FOR).await;
        let after = counters();
        let (cpu, probes, requests) = (after.0 - before.0, after.1 - before.1, after.2 - before.2);
        let cpu_a_pod =
            cpu.as_secs_f64() * 1e6 / AT_REST_FOR.as_secs_f64() / (count - TIMED_PODS) as f64;

        let (mut results, mut exits) = (Vec::new(), Vec::new());
        for (uid, triggers) in runtime.timed.iter() {
            let handle = writer.get(uid).unwrap();
            results.push(time(&triggers.probe, &handle, is_ready).await);
            exits.push(time(&triggers.exit, &handle, |status| !is_ready(status)).await);
        }
        let (results, exits) = (percentiles(results), percentiles(exits));
        format!("{probes} | {requests} | {cpu_a_pod:.2} | {results} | {exits}")
    };
    let figures = tokio::select! {
        ended = &mut supervisor => panic!("the supervisor ended: {ended:?}"),
        figures = observe => figures,
    };

    // What each part frees when it is dropped is what it held. The stand-in's memory stays out of it.
    let with_both = live_bytes();
    drop(supervisor);
    sleep(Duration::from_secs(1)).await;
    let with_writer = live_bytes();
    drop(writer);
    sleep(Duration::from_secs(1)).await;
    let kb_a_pod = |bytes: f64| bytes / 1000.0 / count as f64;
    let (supervisor, writer) =
        (kb_a_pod(with_both - with_writer), kb_a_pod(with_writer - live_bytes()));
    println!("| {count} | {figures} | {supervisor:.1} | {writer:.1} |");
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!(
        "| Pods | Probes in 20 s | Requests | CPU a pod, µs/s | Probe to report, p50 and p99, µs \
         | Exit to report | Supervisor, KB a pod | Writer |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|--:|");
    let mut counts: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    if counts.is_empty() {
        counts = vec![1_000, 10_000];
    }
    for count in counts {
        assert!(count > TIMED_PODS, "give more than {TIMED_PODS} pods");
        measure(count).await;
    }
}
