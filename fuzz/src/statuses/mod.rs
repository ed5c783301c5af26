//! Takes one pod through arbitrary calls, with writes to an imagined server between them.

mod encoding;
pub(crate) mod generate;

use crate::api::whole_seconds;
use crate::pod::desired::{
    ContainerProbe, DesiredStatus, PackedDesired, PodCall, PodContext, StatusKind,
};
use crate::pod::kubelet::derive;
use crate::pod::kubelet::normalise::normalise;
use crate::pod::model::probe::{Probe, ProbeKind};
use crate::pod::model::{
    CanonicalForm, ObservedPod, Phase, Sandbox, Spec, StatusOwnership, StoredStatus, containers,
};
use crate::pod::sync::merge::{Merged, SyncedTimes, merge};
use arbitrary::{Result, Unstructured};
use generate::{CONTAINERS, FOREIGN_GATE, OWN_GATE};
use k8s_openapi::api::core::v1::{Pod, PodCondition, PodStatus};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

const MAX_STEPS: usize = 12;
/// The log keeps this many early calls, even if some only repeat others.
const EXACT_REPLAY: u64 = 8;

/// Panics if a rule panics, undoes a terminal phase or is not idempotent, if calls that came before
/// the first read end otherwise than they would have after it, or if a body is misread.
pub fn check(input: &[u8]) {
    let mut input = Unstructured::new(input);
    let Ok(mut story) = Story::begin(&mut input) else {
        return;
    };
    for _ in 0..MAX_STEPS {
        if input.is_empty() || story.step(&mut input).is_err() {
            break;
        }
    }
    story.write();
}

struct Story {
    /// As the server holds it.
    pod: Pod,
    spec: Spec,
    ownership: StatusOwnership,
    is_static: bool,
    tracked_at: Timestamp,
    now: Timestamp,
    desired: PackedDesired,
    /// The same calls, made on a stale seed by a writer that has not read the pod. It is kept until
    /// the server's status first changes.
    unread: Option<PackedDesired>,
    stored_end: Option<Phase>,
    synced: SyncedTimes,
}

fn json(status: &PodStatus) -> Value {
    serde_json::to_value(status).expect("a status has a JSON form")
}

impl Story {
    fn begin(input: &mut Unstructured<'_>) -> Result<Self> {
        let (pod, now) = (generate::pod(input)?, whole_seconds(generate::time(input)?));
        let mut story = Self {
            spec: Spec::of(&pod),
            pod,
            ownership: StatusOwnership { extra_conditions: vec![OWN_GATE.to_owned()] },
            is_static: input.arbitrary()?,
            tracked_at: now,
            now,
            desired: PackedDesired::new(&PodStatus::default()),
            unread: None,
            stored_end: None,
            synced: SyncedTimes::default(),
        };
        let mut earlier =
            if input.arbitrary()? { story.status(input)? } else { PodStatus::default() };
        earlier.nominated_node_name = input.arbitrary::<bool>()?.then(|| "node".to_owned());
        story.store(&earlier);
        let seed = if input.arbitrary()? { story.status(input)? } else { PodStatus::default() };
        story.unread = Some(PackedDesired::new(&seed));
        Ok(story)
    }

    fn step(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        match input.int_in_range(0..=5_u8)? {
            0 => self.write(),
            1 => self.set_foreign_gate(input.choose(&["True", "False"])?),
            2 => self.now = whole_seconds(generate::time(input)?),
            _ => {
                let call = self.call(input)?;
                self.apply(&call);
            }
        }
        Ok(())
    }

    fn call(&self, input: &mut Unstructured<'_>) -> Result<PodCall> {
        Ok(match input.int_in_range(0..=8_u8)? {
            0 => PodCall::Finish,
            1 => PodCall::Fail {
                reason: "Evicted".to_owned(),
                message: generate::text(input)?,
                is_eviction: input.arbitrary()?,
            },
            2 | 3 => {
                let kind = *input.choose(&[ProbeKind::Readiness, ProbeKind::Startup])?;
                let container = (*input.choose(CONTAINERS)?).to_owned();
                PodCall::Probe(ContainerProbe {
                    container,
                    probe: Probe { kind, passed: input.arbitrary()? },
                })
            }
            4 | 5 => {
                let then_finish = input.ratio(1, 4)?;
                PodCall::Status(self.status(input)?, StatusKind::Publish { then_finish })
            }
            6 | 7 => {
                let sandboxes =
                    [None, Some(Sandbox::NotReady), Some(Sandbox::Ready), Some(Sandbox::New)];
                PodCall::Status(self.status(input)?, StatusKind::Report(*input.choose(&sandboxes)?))
            }
            _ => {
                let shown =
                    self.with_context(true, |pod| self.desired.unpack(pod).shown(pod).into_owned());
                PodCall::update(&shown, self.status(input)?)
            }
        })
    }

    fn apply(&mut self, call: &PodCall) {
        let after = |packed: &PackedDesired, is_read| {
            self.with_context(is_read, |pod| {
                let (mut next, _) =
                    packed.apply(&mut packed.unpack(pod), call.clone(), &call.pack(), pod);
                next.tally.calls += 1;
                next
            })
        };
        let next = after(&self.desired, true);
        let unread = self.unread.as_ref().map(|unread| after(unread, false));
        let status = self.unpack(&next).status;
        assert_no_name_is_repeated(&status);
        if let PodCall::Probe(result) = call
            && self.desired.ignores(&result.container, result.probe)
        {
            let [before, after] = [&self.unpack(&self.desired).status, &status].map(|status| {
                Vec::from_iter(containers::all(status).map(|(_, one)| (one.ready, one.started)))
            });
            assert_eq!(before, after, "a probe's result that matters is ignored");
        }
        if let Some(unread) = unread.as_ref().filter(|it| it.tally.calls <= EXACT_REPLAY) {
            let [replayed, direct] =
                [&self.unpack(unread).status, &status].map(|it| CanonicalForm::of(&json(it)));
            assert_eq!(replayed, direct, "a replay ends otherwise");
        }
        (self.desired, self.unread) = (next, unread);
    }

    fn status(&self, input: &mut Unstructured<'_>) -> Result<PodStatus> {
        let given = generate::status(input)?;
        let mut status = if input.arbitrary()? { derive(&self.pod, given) } else { given };
        normalise(&mut status, &self.spec);
        let mut again = status.clone();
        normalise(&mut again, &self.spec);
        assert_eq!(again, status, "normalising is not idempotent");
        Ok(status)
    }

    fn write(&mut self) {
        let (first, replaced) = self.merge();
        if self.stored_end.is_some() && !self.is_static {
            assert_eq!(first.status.phase, self.stored().phase, "a terminal phase is changed");
            assert_eq!(self.unpack(&self.desired).status.phase, first.status.phase);
        }
        encoding::check(&self.observed(), &replaced, &first.status);

        let mut stored = first.status.clone();
        stored.nominated_node_name.take_if(|node| node.is_empty());
        let was_replaced =
            |old: &&PodCondition| replaced.conditions.iter().flatten().any(|it| it == *old);
        let theirs = self.stored().conditions.iter().flatten().filter(|old| !was_replaced(old));
        stored.conditions.get_or_insert_default().extend(theirs.cloned());
        self.store(&stored);
        self.synced = first.times;
        self.now += SignedDuration::from_secs(10);

        let (second, stored) = self.merge();
        if first.is_interim {
            assert!(!second.is_interim, "a step is repeated");
            return;
        }
        let [again, stored] = [&second.status, &stored].map(|it| CanonicalForm::of(&json(it)));
        assert_eq!(again, stored, "merging is not idempotent");
    }

    /// The status to write, and the part of the server's that it replaces.
    fn merge(&self) -> (Merged, PodStatus) {
        let merged = self.with_context(true, |pod| {
            merge(self.desired.unpack(pod), self.stored(), &self.synced, pod)
        });
        let replaced = self.ownership.part_to_replace(self.stored().clone(), &merged.status);
        (merged, replaced)
    }

    fn unpack(&self, packed: &PackedDesired) -> DesiredStatus {
        self.with_context(true, |pod| packed.unpack(pod))
    }

    /// `is_read`: the writer knows the server's status.
    fn with_context<T>(&self, is_read: bool, use_it: impl FnOnce(&PodContext<'_>) -> T) -> T {
        let stored = StoredStatus::from_typed(self.stored());
        use_it(&PodContext {
            spec: &self.spec,
            ownership: &self.ownership,
            stored: is_read.then_some(&stored),
            stored_end: self.stored_end.as_ref().filter(|_| is_read && !self.is_static),
            is_static: self.is_static,
            is_deleting: false,
            created: None,
            tracked_at: self.tracked_at,
            now: &|| self.now,
        })
    }

    fn set_foreign_gate(&mut self, value: &str) {
        let conditions = self.pod.status.get_or_insert_default().conditions.get_or_insert_default();
        conditions.retain(|condition| condition.type_ != FOREIGN_GATE);
        let (type_, status) = (FOREIGN_GATE.to_owned(), value.to_owned());
        conditions.push(PodCondition { type_, status, ..PodCondition::default() });
    }

    /// Through JSON, which loses what a request would.
    fn store(&mut self, status: &PodStatus) {
        self.pod.status = serde_json::from_value(json(status)).expect("a status reads back");
        self.stored_end =
            self.stored_end.take().or_else(|| self.observed().status.terminal_phase());
        self.unread = None;
    }

    fn stored(&self) -> &PodStatus {
        self.pod.status.as_ref().expect("one is stored at the start")
    }

    fn observed(&self) -> ObservedPod {
        ObservedPod::of(&self.pod).expect("the pod has an identity")
    }
}

fn assert_no_name_is_repeated(status: &PodStatus) {
    let mut seen = std::collections::HashSet::new();
    for (kind, container) in containers::all(status) {
        assert!(
            seen.insert((kind as u8, &container.name)),
            "{} is in a list twice",
            container.name
        );
    }
}
