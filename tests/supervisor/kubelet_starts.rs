//! Holds the planner to the starts that the real kubelet made in the recorded lifecycles.
//!
//! A planner is told of each exit, startup probe, new sandbox and deletion that a recording shows. A
//! start that it asks for succeeds when the recording shows that start, and fails until then. This
//! compares which containers start and in what order. `kubelet_times` compares when.

use crate::world::{Value, containers, holds, is_terminal, of};
use k8s_openapi::api::core::v1::Pod;
use podstatus::supervisor::*;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

fn lifecycles() -> BTreeMap<String, Vec<Value>> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/kubelet-lifecycles");
    let mut all = BTreeMap::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "gz") {
            let unzipped = flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap());
            let text = std::io::read_to_string(unzipped).unwrap();
            all.append(&mut serde_json::from_str(&text).unwrap());
        }
    }
    all
}

struct Replay {
    planner: Planner,
    now: Now,
    /// The kubelet's IDs of all runs so far.
    seen: BTreeSet<String>,
    /// The kubelet's starts that the planner has yet to ask for: a container's name and its ID.
    unasked: Vec<(String, String)>,
    /// The runs that the planner takes to be running, with the kubelet's ID of each.
    running: BTreeMap<RunId, String>,
    /// The containers that the planner has asked for in vain, and since which millisecond.
    unmade: BTreeMap<String, u64>,
    /// The exit code of each container's last run.
    exits: BTreeMap<String, i32>,
    /// How many sandboxes have been lost, and the address of the present one.
    lost_sandboxes: u64,
    address: Option<Value>,
    has_ended: bool,
    matched: usize,
}

impl Replay {
    fn new(pod: Pod) -> Self {
        let now = Now { instant: Instant::now(), wall: SystemTime::now() };
        let mut settings = Settings::default();
        settings.max_restart_delay = Duration::from_secs(2);
        Self {
            planner: Planner::new(pod, &[], settings, now),
            now,
            seen: BTreeSet::new(),
            unasked: Vec::new(),
            running: BTreeMap::new(),
            unmade: BTreeMap::new(),
            exits: BTreeMap::new(),
            lost_sandboxes: 0,
            address: None,
            has_ended: false,
            matched: 0,
        }
    }

    /// Takes in one version of the pod, and lets the planner do all that it then wants.
    fn follow(&mut self, event: &Value, next: &Value) {
        let status = &event["pod"]["status"];
        let address = holds(status, "PodReadyToStartContainers").then(|| status["podIP"].clone());
        let had_address = std::mem::replace(&mut self.address, address.clone());
        if had_address.is_some() && address.is_some() && had_address != address {
            self.lost_sandboxes += 1;
        }
        for container in containers(status) {
            let earlier = &container["lastState"]["terminated"]["containerID"];
            for id in [earlier, &container["containerID"]].into_iter().filter_map(Value::as_str) {
                if self.seen.insert(id.to_owned()) {
                    self.unasked.push((container["name"].as_str().unwrap().into(), id.into()));
                }
            }
        }
        // A start that failed is tried again after 10 s, and one start can lead to another.
        for round in 0..6 {
            self.now.instant += Duration::from_secs(10);
            // A start that was due already came before whatever else this version shows.
            if round > 0 {
                if is_ended_from_outside(event) {
                    self.has_ended = true;
                    self.planner.handle(Input::Stop, self.now);
                }
                self.report_exits(status);
            }
            while let steps = self.planner.plan(self.now).steps
                && !steps.is_empty()
            {
                for step in steps {
                    if let Some(answer) = self.answer(step, event, next) {
                        self.planner.handle(answer, self.now);
                    }
                }
            }
        }
        // The runs that this version shows were in the old sandbox.
        if had_address.is_some() && address.is_none() {
            self.lost_sandboxes += 1;
        }
    }

    fn report_exits(&mut self, status: &Value) {
        self.running.retain(|run, id| {
            let container = of(status, &run.container);
            if container["containerID"] == *id && container["state"]["running"].is_object() {
                return true;
            }
            let exits = ["state", "lastState"].map(|field| &container[field]["terminated"]);
            let exit = exits.into_iter().find(|exit| exit["containerID"] == *id);
            let code = exit.map(|exit| exit["exitCode"].as_i64().unwrap() as i32);
            let exit = code.map_or_else(Exit::unknown, Exit::code);
            self.exits.insert(run.container.clone(), exit.code);
            self.planner.handle(Input::Exited(run.clone(), exit), self.now);
            false
        });
    }

    fn answer(&mut self, step: Step, event: &Value, next: &Value) -> Option<Input> {
        Some(match step {
            Step::Admit => Input::Admission(Ok(())),
            Step::AwaitStored(run) => Input::Stored(run, Ok(())),
            Step::StartSandbox => {
                let number = Duration::from_secs(self.lost_sandboxes);
                let created_at = Some(SystemTime::UNIX_EPOCH + number);
                Input::SandboxStarted(PodSandbox { created_at, ..PodSandbox::default() })
            }
            Step::Start(run, _) => {
                let Some(at) = self.unasked.iter().position(|(name, _)| *name == run.container)
                else {
                    let asked_at = event["ms"].as_u64().unwrap();
                    self.unmade.entry(run.container.clone()).or_insert(asked_at);
                    return Some(Input::Started(run, Err(StartError::waiting("NotYet", ""))));
                };
                self.matched += 1;
                self.unmade.remove(&run.container);
                self.running.insert(run.clone(), self.unasked.remove(at).1);
                Input::Started(run, Ok(Started::default()))
            }
            Step::Probe { run, kind, .. } => {
                // The kubelet may act on a result one write before it shows it.
                let shows_it =
                    |it: &Value| of(&it["pod"]["status"], &run.container)["started"] == true;
                let passed = kind == ProbeKind::Startup && (shows_it(event) || shows_it(next));
                Input::Probed(
                    run,
                    kind,
                    passed.then_some(ProbeResult::Success).ok_or(String::new()),
                )
            }
            _ => return None,
        })
    }
}

/// Whether the pod was ended by something other than its containers.
fn is_ended_from_outside(event: &Value) -> bool {
    let (metadata, status) = (&event["pod"]["metadata"], &event["pod"]["status"]);
    metadata["deletionTimestamp"].is_string()
        || (is_terminal(status) && status["reason"].is_string())
}

/// The ways in which the kubelet did otherwise. A lifecycle is compared up to its first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    /// The pod was deleted, passed its deadline, completed or was ended by a client before the kubelet
    /// had made a start that was due. The end came within 6 s, or within 15 s for a restart,
    /// which the kubelet may leave until it next syncs the pod.
    EndedBeforeItsStart,
    /// The kubelet started a container in a pod that had been ended from outside. The start was
    /// under way by then, or the kubelet undid another client's terminal phase.
    StartedAfterTheEnd,
    /// The kubelet ran a container again that had completed, since the runtime had lost its record.
    /// The planner remembers the exit.
    RanACompletedContainerAgain,
    /// Under the policy Never, the kubelet ran a container again that the runtime had lost, or an
    /// init container in a new sandbox. The planner lets the pod fail.
    RestartedUnderNever,
}

/// Returns how many starts matched, and the first difference. It panics at any other kind.
fn replay(name: &str, events: &[Value]) -> (usize, Option<Difference>) {
    let mut pod: Pod = serde_json::from_value(events[0]["pod"].clone()).unwrap();
    // The planner's clock is not the recording's, so the recording says when a deadline has passed.
    pod.spec.as_mut().unwrap().active_deadline_seconds = None;
    let never_restarts = events[0]["pod"]["spec"]["restartPolicy"] == "Never";
    let mut replay = Replay::new(pod);
    for (at, event) in events.iter().enumerate() {
        replay.follow(event, events.get(at + 1).unwrap_or(event));
        let Some((container, _)) = replay.unasked.first() else { continue };
        let difference = match replay.exits.get(container) {
            _ if replay.has_ended => Difference::StartedAfterTheEnd,
            Some(_) if never_restarts => Difference::RestartedUnderNever,
            Some(0) => Difference::RanACompletedContainerAgain,
            _ => panic!("{name}: the planner did not ask for {container} at {} ms", event["ms"]),
        };
        println!("{name}: {difference:?}, for {container} at {} ms", event["ms"]);
        return (replay.matched, Some(difference));
    }

    let has_ended = |it: &Value| is_ended_from_outside(it) || is_terminal(&it["pod"]["status"]);
    let end = events.iter().position(has_ended).unwrap();
    for (container, since) in &replay.unmade {
        let allowed_ms = if replay.exits.contains_key(container) { 15_000 } else { 6_000 };
        let is_excused = events[end]["ms"].as_u64().unwrap() < since + allowed_ms;
        assert!(is_excused, "{name}: the kubelet did not start {container} after {since} ms");
    }
    (replay.matched, (!replay.unmade.is_empty()).then_some(Difference::EndedBeforeItsStart))
}

#[test]
fn the_planner_asks_for_the_starts_that_the_kubelet_made_and_for_no_others() {
    let (mut matched, mut counts) = (0, BTreeMap::new());
    for (name, events) in lifecycles() {
        let (starts, difference) = replay(&name, &events);
        matched += starts;
        *counts.entry(difference).or_insert(0) += 1;
    }
    let expected = [
        (None, 387),
        (Some(Difference::EndedBeforeItsStart), 60),
        (Some(Difference::StartedAfterTheEnd), 23),
        (Some(Difference::RanACompletedContainerAgain), 7),
        (Some(Difference::RestartedUnderNever), 3),
    ];
    assert_eq!((matched, counts), (1899, expected.into()));
}
