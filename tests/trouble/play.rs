//! Plays a plan, and records what the server saw.

use crate::plan::{Fault, Incident, Kind, Plan, ROUND_TRIP, Size, Step, Target};
use futures_util::future::BoxFuture;
use podstatus::Level;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::{ops::Range, time::Duration};
use tokio::time::{Instant, sleep, sleep_until};

/// Work that is still not done at this time is recorded as done at it, which breaks every bound.
const GIVEN_UP_AT: Duration = Duration::from_secs(900);

/// What a plan is played on, at the default settings.
pub(crate) trait Subject {
    const SIZE: Size;
    /// For how long a write may hang.
    const LONGEST_REQUEST: Duration;
    /// Returns once every pod is tracked and at rest.
    async fn start(plan: &Plan, server: Server) -> Self;
    /// Takes the step with the number `serial`, which is no permit. What it writes has that number.
    async fn take(&mut self, step: Step, serial: usize);
    /// The future says whether the permit was granted.
    fn permit(&self, node: usize, level: Level) -> BoxFuture<'static, bool>;
    /// Whether anything is left to write.
    fn is_busy(&self) -> bool;
    /// Makes its own last checks.
    async fn finish(self);
}

pub(crate) struct Request {
    pub(crate) at: Duration,
    pub(crate) target: Target,
    /// The number of the latest step that it writes, if it writes any.
    serial: Option<usize>,
    pub(crate) met: Option<Kind>,
}

/// Decides what each request meets, and keeps a log of the writes.
#[derive(Clone)]
pub(crate) struct Server(Arc<Mutex<ServerState>>);

struct ServerState {
    plan: Plan,
    /// `None` while the subject starts.
    began: Option<Instant>,
    /// While the server is full: when it can take another write.
    free_at: Duration,
    log: Vec<Request>,
}

impl Server {
    pub(crate) fn meet(&self, target: Target, serial: Option<usize>) -> Option<Kind> {
        let ServerState { plan, began, free_at, log } = &mut *self.0.lock().unwrap();
        let (at, is_write) = ((*began)?.elapsed(), !matches!(target, Target::Other(_)));
        let is_on = |fault: &&Fault| fault.during.contains(&at) && plan.hits(fault, target);
        let mut met = plan.faults.iter().find(is_on).map(|fault| fault.kind);
        match plan.incident.as_ref().filter(|(_, during)| during.contains(&at)) {
            Some((Incident::Outage, _)) => met = Some(Kind::Lost),
            Some(&(Incident::FullServer { gap, retry_after }, _)) if is_write && met.is_none() => {
                if at < *free_at {
                    met = Some(Kind::Throttled { retry_after });
                } else {
                    *free_at = at + gap;
                }
            }
            _ => {}
        }
        if is_write {
            log.push(Request { at, target, serial, met });
        }
        met
    }
}

/// A step that asks for a request, with what became of it.
pub(crate) struct Work {
    pub(crate) step: Step,
    /// `None` for a permit.
    pub(crate) target: Option<Target>,
    /// From the step until it was stored, or its permit was granted.
    pub(crate) wait: Range<Duration>,
    /// When the first request for it was sent.
    pub(crate) first_tried: Duration,
}

pub(crate) struct Played {
    pub(crate) work: Vec<Work>,
    /// The writes of pods, Nodes and Events, in order.
    pub(crate) requests: Vec<Request>,
    pub(crate) longest_request: Duration,
}

pub(crate) fn play<S: Subject>(plan: &Plan) -> Played {
    // Fixes the writer's jitter.
    fastrand::seed(plan.seed);
    let state =
        ServerState { plan: plan.clone(), began: None, free_at: Duration::ZERO, log: Vec::new() };
    let server = Server(Arc::new(Mutex::new(state)));
    let permits = Arc::<Mutex<HashMap<usize, Duration>>>::default();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let mut subject = S::start(plan, server.clone()).await;
        // The budgets fill again.
        sleep(Duration::from_secs(3)).await;
        let began = *server.0.lock().unwrap().began.insert(Instant::now());
        for (serial, &(time, step)) in plan.steps.iter().enumerate() {
            sleep_until(began + time).await;
            let Step::Permit { node, level } = step else {
                subject.take(step, serial).await;
                continue;
            };
            let (permit, permits) = (subject.permit(node, level), permits.clone());
            tokio::spawn(async move {
                if permit.await {
                    permits.lock().unwrap().insert(serial, began.elapsed());
                }
            });
        }
        let troubles = plan.faults.iter().map(|fault| fault.during.end);
        let last_end = troubles.chain(plan.incident.iter().map(|(_, during)| during.end)).max();
        // Long enough for the writer to notice that its Nodes were marked.
        sleep_until(began + last_end.unwrap_or_default() + Duration::from_secs(30)).await;
        loop {
            sleep(Duration::from_secs(5)).await;
            if !subject.is_busy() || began.elapsed() >= GIVEN_UP_AT {
                break;
            }
        }
        subject.finish().await;
    });
    let requests = std::mem::take(&mut server.0.lock().unwrap().log);
    let work = work_of(plan, &requests, &permits.lock().unwrap());
    Played { work, requests, longest_request: S::LONGEST_REQUEST }
}

fn work_of(plan: &Plan, requests: &[Request], permits: &HashMap<usize, Duration>) -> Vec<Work> {
    let mut by_target = HashMap::<Target, Vec<&Request>>::new();
    for request in requests {
        by_target.entry(request.target).or_default().push(request);
    }
    let mut work = Vec::new();
    for (serial, &(time, step)) in plan.steps.iter().enumerate() {
        let target = match step {
            Step::ChangePod { pod, .. } => Target::Pod(pod),
            Step::ChangeNode { node } | Step::Mark { node } => Target::Node(node),
            Step::RecordEvent { .. } => Target::Event(serial),
            Step::Permit { .. } => {
                let granted = permits.get(&serial).copied().unwrap_or(GIVEN_UP_AT);
                work.push(Work { step, target: None, wait: time..granted, first_tried: granted });
                continue;
            }
            Step::CutWatches | Step::StopAgent | Step::StartAgent => continue,
        };
        let covers_it = |request: &&&Request| match step {
            Step::Mark { .. } => request.at > time,
            _ => request.serial >= Some(serial),
        };
        let tries = || by_target.get(&target).into_iter().flatten().filter(covers_it);
        let first_tried = tries().next().map_or(GIVEN_UP_AT, |request| request.at);
        let stored = tries().find(|request| request.met.is_none());
        let stored = stored.map_or(GIVEN_UP_AT, |request| request.at + ROUND_TRIP);
        work.push(Work { step, target: Some(target), wait: time..stored, first_tried });
    }
    work
}
