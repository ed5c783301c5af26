//! Real threads race the pod writer's calls, its feeds, its Node and its shutdown.
//! `scripts/tsan` runs this too.
//!
//! Every test is bounded by counts. [`PATIENCE`] only turns a hang into a failure.
//! `PODSTATUS_ROUNDS` sets how often each race is run.

use futures_util::FutureExt;
use podstatus::k8s_openapi::api::core::v1::{Node, Pod, PodStatus};
use podstatus::kube::api::{Api, DeleteParams, ListParams};
use podstatus::kube::runtime::watcher::Event;
use podstatus::testing::{Fault, Proxy, StandIn};
use podstatus::{Budget, Config, Error, EventKind, EventType, PodHandle, Ticket, Writer};
use serde_json::{from_value, json};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{thread, time::Duration};
use tokio::runtime::Runtime;

const PATIENCE: Duration = Duration::from_secs(120);
const AGENTS: usize = 3;
const CALLS: usize = 200;
const CONTAINER: &str = "test://app";

// The pods, by number.
/// One thread numbers the statuses of each, while the others track, probe and force it.
const STEADY: Range<usize> = 0..6;
/// Any thread may forget them and track them again.
const CHURNING: Range<usize> = 6..9;
/// Mirrors, whose static pods any thread may replace.
const STATIC: Range<usize> = 9..11;
/// Any thread may finish them, while another client deletes them.
const DOOMED: Range<usize> = 11..17;

struct Race<'a> {
    runtime: &'a Runtime,
    server: StandIn,
    admin: Api<Pod>,
    proxy: Proxy,
    writer: Writer,
    pods: Vec<Pod>,
    /// Those that have a feed. With none, the writer has its own watch.
    fed_nodes: &'static [&'static str],
    ended: Arc<Mutex<Vec<String>>>,
    /// Relaxed, so that it lends the code under test no ordering.
    calls_made: AtomicUsize,
}

/// What one thread was told.
#[derive(Default)]
struct Receipts {
    /// A steady pod, the number in its status, and the ticket.
    numbered: Vec<(usize, usize, Ticket)>,
    others: Vec<Ticket>,
}

fn status(number: usize) -> PodStatus {
    let container = json!({
        "name": "app", "image": "image", "imageID": "id", "containerID": CONTAINER,
        "restartCount": 0, "ready": fastrand::bool(), "state": {"running": {}},
    });
    let message = number.to_string();
    from_value(json!({"phase": "Running", "message": message, "containerStatuses": [container]}))
        .unwrap()
}

fn any_fault() -> Fault {
    match fastrand::u8(..100) {
        0 => Fault::LoseAnswer,
        1..30 => Fault::RoundTrip(Duration::from_millis(2)),
        _ => Fault::None,
    }
}

impl<'a> Race<'a> {
    fn new(runtime: &'a Runtime, has_feeds: bool) -> Self {
        let _entered = runtime.enter();
        let server = StandIn::new();
        let admin = Api::<Pod>::default_namespaced(server.client());
        let create = |number: usize| {
            let node = if has_feeds && number % 2 == 1 { "node-b" } else { "node-a" };
            let mirror =
                STATIC.contains(&number).then(|| json!({"kubernetes.io/config.mirror": "a"}));
            let pod = json!({
                "metadata": {"name": format!("pod-{number}"), "annotations": mirror.unwrap_or(json!({}))},
                "spec": {"nodeName": node, "containers": [{"name": "app", "image": "image"}]},
            });
            runtime.block_on(admin.create(&Default::default(), &from_value(pod).unwrap())).unwrap()
        };
        let pods = (0..DOOMED.end).map(create).collect();
        let proxy = Proxy::new(server.client());
        proxy.set(|sent| if sent.pod.is_empty() { Fault::None } else { any_fault() });

        let ended = Arc::<Mutex<Vec<String>>>::default();
        let record = ended.clone();
        let config = if has_feeds { Config::for_feeds() } else { Config::for_node("node-a") };
        let config = config.budget(Budget::unlimited()).shards(4).on_event(move |event| {
            if matches!(event.kind, EventKind::Gone | EventKind::Deleted) {
                record.lock().unwrap().push(event.pod.name);
            }
        });
        let config = config.max_in_flight([1, 3, 64][fastrand::usize(..3)]);
        let config = config.linger(Duration::from_millis(5 * fastrand::u64(..2)));
        let writer = Writer::with_client(proxy.client(), config).unwrap();
        let fed_nodes: &[&str] = if has_feeds { &["node-a", "node-b"] } else { &[] };
        Self { runtime, server, admin, proxy, writer, pods, fed_nodes, ended, calls_made: 0.into() }
    }

    /// Runs all the threads to their end, with `beside` on one more.
    fn run<T>(&self, beside: impl FnOnce() -> T) -> (Receipts, T) {
        thread::scope(|scope| {
            let spawn = |agent| scope.spawn(move || self.be_an_agent(agent));
            let agents: Vec<_> = (0..AGENTS).map(spawn).collect();
            for node in self.fed_nodes {
                scope.spawn(|| self.feed(node));
            }
            scope.spawn(|| self.delete_the_doomed());
            let outcome = beside();
            let mut all = Receipts::default();
            for receipts in agents.into_iter().map(|agent| agent.join().unwrap()) {
                all.numbered.extend(receipts.numbered);
                all.others.extend(receipts.others);
            }
            (all, outcome)
        })
    }

    fn await_calls(&self, calls: usize) {
        let began = std::time::Instant::now();
        while self.calls_made.load(Relaxed) < calls {
            assert!(began.elapsed() < PATIENCE, "an agent is stuck");
            thread::sleep(Duration::from_micros(200));
        }
    }

    fn track(&self, number: usize) -> Result<PodHandle, Error> {
        let mut pod = self.pods[number].clone();
        if !STATIC.contains(&number) {
            return self.writer.track(&pod);
        }
        pod.metadata.annotations = None;
        pod.metadata.uid = Some(format!("static-{number}-{}", fastrand::u8(..8) == 0));
        self.writer.track_static(&pod)
    }

    fn be_an_agent(&self, agent: usize) -> Receipts {
        let mut receipts = Receipts::default();
        for call in 1..=CALLS {
            let number = fastrand::usize(..DOOMED.end);
            match self.make_a_call(agent, call, number, &mut receipts) {
                Ok(()) | Err(Error::ShutDown) => {}
                Err(Error::Gone | Error::Refused(_)) if DOOMED.contains(&number) => {}
                Err(Error::Forgotten) if !STEADY.contains(&number) => {}
                Err(error) => panic!("pod-{number}: {error}"),
            }
            self.calls_made.fetch_add(1, Relaxed);
            // Lets writes come between the calls, on a machine with few cores.
            thread::sleep(Duration::from_micros(fastrand::u64(..400)));
        }
        receipts
    }

    fn make_a_call(
        &self,
        agent: usize,
        call: usize,
        number: usize,
        receipts: &mut Receipts,
    ) -> Result<(), Error> {
        let pod = self.track(number)?;
        if fastrand::u8(..8) == 0 {
            pod.event(EventType::Normal, "Called", &agent.to_string());
        }
        let is_steady = STEADY.contains(&number);
        match fastrand::u8(..10) {
            _ if is_steady && number % AGENTS == agent => {
                receipts.numbered.push((number, call, pod.publish(status(call))?));
            }
            0 => drop((self.writer.stats(), self.writer.pods(), pod.confirmed(), pod.status())),
            1 => receipts.others.push(pod.force()),
            2 if DOOMED.contains(&number) => receipts.others.push(pod.finish()),
            3 | 4 if !is_steady => pod.forget(),
            5.. if !is_steady => receipts.others.push(pod.publish(status(call))?),
            _ => receipts.others.push(pod.set_container_ready(CONTAINER, fastrand::bool())),
        }
        Ok(())
    }

    /// Lists again and again, with a new feed now and then.
    fn feed(&self, node: &str) {
        let mut feed = self.writer.feed();
        for step in 1..=10 {
            self.await_calls(step * AGENTS * CALLS / 10);
            if fastrand::u8(..4) == 0 {
                feed = self.writer.feed();
            }
            feed.observe(&Event::Init);
            let params = ListParams::default().fields(&format!("spec.nodeName={node}"));
            for pod in self.runtime.block_on(self.admin.list(&params)).unwrap() {
                feed.observe(&Event::InitApply(pod));
            }
            feed.observe(&Event::InitDone);
        }
    }

    fn delete_the_doomed(&self) {
        for number in DOOMED {
            self.await_calls(fastrand::usize(..AGENTS * CALLS * 3 / 4));
            let params = DeleteParams::default().grace_period(30 * fastrand::u32(..2));
            self.runtime.block_on(self.admin.delete(&format!("pod-{number}"), &params)).unwrap();
        }
    }

    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let limited = async { tokio::time::timeout(PATIENCE, future).await };
        self.runtime.block_on(limited).expect("a ticket or a flush hangs")
    }

    fn stored_number(&self, number: usize) -> Option<usize> {
        let pod = self.server.pod("default", &format!("pod-{number}"))?;
        pod.status?.message?.parse().ok()
    }

    fn check_writes_and_events(&self) {
        assert_eq!(self.proxy.overlaps(), 0, "a pod had two writes in flight");
        let mut ended = self.ended.lock().unwrap().clone();
        ended.sort();
        assert!(ended.windows(2).all(|pair| pair[0] != pair[1]), "reported twice: {ended:?}");
        for name in ended {
            assert_eq!(self.server.pod("default", &name), None, "reported, but not gone");
        }
    }
}

fn for_each_race(test: impl Fn(Race<'_>)) {
    let rounds = std::env::var("PODSTATUS_ROUNDS").map_or(6, |rounds| rounds.parse().unwrap());
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(3).enable_time().build().unwrap();
    for round in 0..rounds {
        test(Race::new(&runtime, round % 2 == 0));
    }
}

/// The number that each steady pod was given last.
fn last_numbers(receipts: &Receipts) -> std::collections::BTreeMap<usize, usize> {
    receipts.numbered.iter().map(|(pod, number, _)| (*pod, *number)).collect()
}

#[test]
fn every_ticket_resolves_and_the_last_status_is_stored() {
    for_each_race(|race| {
        let (receipts, ()) = race.run(|| ());
        let last = last_numbers(&receipts);
        // With no flush yet, which could make up for a lost wake-up.
        for (_, _, ticket) in receipts.numbered {
            race.wait(ticket).unwrap();
        }
        for (pod, number) in last {
            assert_eq!(race.stored_number(pod), Some(number), "pod-{pod}");
        }
        for ticket in receipts.others {
            drop(race.wait(ticket));
        }

        for number in CHURNING.chain(STATIC) {
            race.wait(race.track(number).unwrap().publish(status(0)).unwrap()).unwrap();
            assert_eq!(race.stored_number(number), Some(0), "pod-{number}");
        }
        for number in DOOMED {
            let finished = race.track(number).and_then(|pod| race.wait(pod.finish()));
            assert!(matches!(finished, Ok(()) | Err(Error::Gone)), "pod-{number}: {finished:?}");
        }
        race.wait(race.writer.flush(PATIENCE));
        race.check_writes_and_events();
    });
}

#[test]
fn a_node_loses_no_update_and_no_event() {
    for_each_race(|race| {
        if !race.fed_nodes.is_empty() {
            return;
        }
        let me = race.writer.register(Node::default()).unwrap();
        let attach = |thread: usize| {
            for volume in (0..6).map(|number| format!("{thread}-{number}")) {
                let ticket =
                    me.update(|it| it.volumes_in_use.get_or_insert_default().push(volume.clone()));
                me.set_ready(fastrand::bool(), "Racing", &volume).unwrap();
                me.event(EventType::Normal, "Attached", &thread.to_string());
                if fastrand::bool() {
                    race.wait(ticket.unwrap()).unwrap();
                    assert!(volumes(me.node().unwrap()).contains(&volume));
                }
            }
        };
        race.run(|| {
            thread::scope(|scope| {
                for thread in 0..AGENTS {
                    scope.spawn(move || attach(thread));
                }
            })
        });
        race.wait(me.stored()).unwrap();
        let nodes = Api::<Node>::all(race.admin.clone().into_client());
        let stored = race.wait(nodes.get("node-a")).unwrap();
        assert_eq!(volumes(stored).len(), AGENTS * 6);
        race.wait(async {
            while race.writer.stats().events.waiting > 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        });
        let events = race.writer.stats().events;
        assert!(events.written > 0 && events.failed + events.dropped == 0, "{events:?}");
    });
}

fn volumes(node: Node) -> Vec<String> {
    node.status.and_then(|status| status.volumes_in_use).unwrap_or_default()
}

#[test]
fn a_shutdown_amid_the_calls_resolves_every_ticket_and_reports_the_truth() {
    for_each_race(|race| {
        let (receipts, report) = race.run(|| {
            race.await_calls(fastrand::usize(..AGENTS * CALLS));
            let deadline = Duration::from_millis([0, 3, 1000][fastrand::usize(..3)]);
            race.wait(race.writer.shutdown(deadline))
        });
        for (pod, number) in last_numbers(&receipts) {
            let is_reported = report.iter().any(|left| left.pod.name == format!("pod-{pod}"));
            let stored = race.stored_number(pod);
            // It can be a later one: a publish that races the shutdown may fail and yet be written.
            let is_stored = stored >= Some(number);
            assert!(is_stored || is_reported, "pod-{pod} has {stored:?} for {number}, unreported");
        }
        for (pod, number, ticket) in receipts.numbered {
            match ticket.now_or_never().expect("a ticket is still open") {
                Ok(()) => assert!(race.stored_number(pod) >= Some(number), "pod-{pod}"),
                Err(error) => assert_eq!(error, Error::ShutDown),
            }
        }
        for ticket in receipts.others {
            drop(race.wait(ticket));
        }
        assert_eq!(race.track(0).unwrap_err(), Error::ShutDown);
        race.check_writes_and_events();
    });
}
