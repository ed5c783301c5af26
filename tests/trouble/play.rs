//! Plays a plan, and records what happened.

use crate::plan::{Fault, Kind, Plan, Pod, Step};
use futures_util::future::{BoxFuture, join_all};
use podstatus::Level;
use std::sync::{Arc, Mutex};
use std::{ops::Range, time::Duration};
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// What a plan is played on, at the default settings.
pub(crate) trait Subject {
    /// For how long a write may hang.
    const LONGEST_REQUEST: Duration;
    /// Returns once every pod is tracked and at rest.
    async fn start(plan: &Plan, weather: Weather) -> Self;
    /// Makes the `serial`th change. The future ends once that is stored.
    fn change(&self, pod: usize, level: Level, serial: usize) -> BoxFuture<'static, ()>;
    fn permit(&self, node: usize, level: Level) -> BoxFuture<'static, ()>;
}

pub(crate) struct Request {
    pub(crate) at: Duration,
    pub(crate) pod: usize,
    pub(crate) met: Option<Kind>,
}

/// Decides what each write meets, and keeps a log of them.
#[derive(Clone)]
pub(crate) struct Weather(Arc<Mutex<Sky>>);

struct Sky {
    began: Option<Instant>,
    pods: Vec<Pod>,
    faults: Vec<Fault>,
    log: Vec<Request>,
}

impl Weather {
    pub(crate) fn meet(&self, pod: usize) -> Option<Kind> {
        let sky = &mut *self.0.lock().unwrap();
        let at = sky.began?.elapsed();
        let is_on = |fault: &&Fault| fault.during.contains(&at) && fault.hits(sky.pods[pod]);
        let met = sky.faults.iter().find(is_on).map(|fault| fault.kind);
        sky.log.push(Request { at, pod, met });
        met
    }
}

pub(crate) struct Played {
    /// For each step of the plan, from when until when it waited.
    pub(crate) waits: Vec<Range<Duration>>,
    pub(crate) requests: Vec<Request>,
    pub(crate) longest_request: Duration,
}

pub(crate) fn play<S: Subject>(plan: &Plan, faults: &[Fault]) -> Played {
    // Fixes the writer's jitter.
    fastrand::seed(plan.seed);
    let sky =
        Sky { began: None, pods: plan.pods.clone(), faults: faults.to_vec(), log: Vec::new() };
    let weather = Weather(Arc::new(Mutex::new(sky)));
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let waits = runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let subject = S::start(plan, weather.clone()).await;
        // The budget fills again.
        sleep(Duration::from_secs(3)).await;
        let began = *weather.0.lock().unwrap().began.insert(Instant::now());
        let mut waits = Vec::new();
        for (serial, &(time, step)) in plan.steps.iter().enumerate() {
            sleep_until(began + time).await;
            let done = match step {
                Step::Change { pod, level } => subject.change(pod, level, serial),
                Step::Permit { node, level } => subject.permit(node, level),
            };
            waits.push(tokio::spawn(async move {
                // So that a starved pod fails the test, and does not hang it.
                _ = timeout(Duration::from_secs(900), done).await;
                time..began.elapsed()
            }));
        }
        join_all(waits).await.into_iter().map(Result::unwrap).collect()
    });
    let requests = std::mem::take(&mut weather.0.lock().unwrap().log);
    Played { waits, requests, longest_request: S::LONGEST_REQUEST }
}
