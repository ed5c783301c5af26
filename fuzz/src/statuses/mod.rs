//! Takes one pod through arbitrary calls, with writes to an imagined server between them.

mod encoding;
pub(crate) mod generate;

use crate::api::whole_seconds;
use crate::pod::admit::{Accepted, Admission, Amendment, Kept};
use crate::pod::compose::{Basis, Composed, Context, compose, read_back};
use crate::pod::kubelet::{derive, prepare};
use crate::pod::model::{
    Meaning, Ownership, Phase, ProbeKind, Sandbox, Spec, Transition, containers,
};
use crate::pod::wire::ObservedPod;
use arbitrary::{Result, Unstructured};
use generate::{CONTAINERS, FOREIGN_GATE, OWN_GATE};
use k8s_openapi::api::core::v1::{Pod, PodCondition, PodStatus};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use std::sync::Arc;

const MAX_STEPS: usize = 12;

/// Panics if a rule panics, undoes a terminal phase or is not idempotent, or if a body is misread.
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
    story.write(Basis::All);
}

struct Story {
    /// As the server holds it.
    pod: Pod,
    spec: Spec,
    ownership: Ownership,
    is_static: bool,
    tracked_at: Timestamp,
    now: Timestamp,
    accepted: Accepted,
    stored_end: Option<Phase>,
    agreed: Box<[Transition]>,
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
            ownership: Ownership { extra_conditions: vec![OWN_GATE.to_owned()] },
            is_static: input.arbitrary()?,
            tracked_at: now,
            now,
            accepted: Accepted::default(),
            stored_end: None,
            agreed: Box::default(),
        };
        let mut earlier =
            if input.arbitrary()? { story.prepared(input)? } else { PodStatus::default() };
        earlier.nominated_node_name = input.arbitrary::<bool>()?.then(|| "node".to_owned());
        story.store(&earlier);
        Ok(story)
    }

    fn step(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        match input.int_in_range(0..=5_u8)? {
            0 => {
                let bases: Vec<_> = Basis::for_(&self.accepted).collect();
                self.write(*input.choose(&bases)?);
            }
            1 => self.set_foreign_gate(input.choose(&["True", "False"])?),
            2 => self.now = whole_seconds(generate::time(input)?),
            _ => {
                if let Some(next) = self.call(input)? {
                    assert_eq!(Kept::of(next.clone()).unpack(), next, "packing lost something");
                    next.status().into_iter().for_each(assert_no_name_is_repeated);
                    self.accepted = next;
                }
            }
        }
        Ok(())
    }

    /// `None` if the call is refused or changes nothing.
    fn call(&self, input: &mut Unstructured<'_>) -> Result<Option<Accepted>> {
        let pod = Admission {
            spec: &self.spec,
            stored_end: self.stored_end.as_ref(),
            tracked_at: self.tracked_at,
            is_static: self.is_static,
            stored: &|| self.stored().clone(),
            now: &|| self.now,
        };
        let accepted = &self.accepted;
        Ok(match input.int_in_range(0..=6_u8)? {
            0 => Some(accepted.finish(&pod)),
            1 => accepted.evict("Evicted", &generate::text(input)?, &pod).ok(),
            2 | 3 => {
                let kind = *input.choose(&[ProbeKind::Readiness, ProbeKind::Startup])?;
                let (id, passed) = (input.choose(CONTAINERS)?, input.arbitrary()?);
                let next = accepted.probe(id, kind, passed, &pod);
                let is_foreseen = Kept::of(accepted.clone()).foresees(id, kind, passed, pod.spec);
                assert_eq!(is_foreseen, next.is_none(), "the packed form judges a probe otherwise");
                next
            }
            _ => {
                let given = Arc::new(self.prepared(input)?);
                let outcome = match input.int_in_range(0..=4_u8)? {
                    0 | 1 => accepted.publish(&given, &pod),
                    2 | 3 => {
                        let sandboxes = [
                            None,
                            Some(Sandbox::NotReady),
                            Some(Sandbox::Ready),
                            Some(Sandbox::New),
                        ];
                        accepted.report(&given, *input.choose(&sandboxes)?, &pod)
                    }
                    _ => {
                        let before = read_back(accepted, &self.context());
                        let amendment = Amendment::between(&before, PodStatus::clone(&given));
                        accepted.amend(&amendment, &self.ownership, &pod)
                    }
                };
                outcome.map_or_else(|why| accepted.doubting(&given, &why, &pod), Some)
            }
        })
    }

    fn prepared(&self, input: &mut Unstructured<'_>) -> Result<PodStatus> {
        let given = generate::status(input)?;
        let given = if input.arbitrary()? { derive(&self.pod, given) } else { given };
        let prepare = |status| prepare(status, &self.spec, &self.ownership);
        let prepared = prepare(given);
        assert_eq!(prepare(prepared.clone()), prepared, "preparing is not idempotent");
        Ok(prepared)
    }

    fn write(&mut self, basis: Basis) {
        let Some((wanted, replaced)) = self.draft(basis) else {
            return;
        };
        if self.stored_end.is_some() && !self.is_static {
            assert_eq!(wanted.phase, self.stored().phase, "a terminal phase is changed");
            assert_eq!(read_back(&self.accepted, &self.context()).phase, wanted.phase);
        }
        let is_interim = compose(&self.accepted, &self.context(), basis).is_interim;
        encoding::check(&self.view(), &replaced, &wanted);

        let mut stored = wanted.clone();
        stored.nominated_node_name.take_if(|node| node.is_empty());
        let was_replaced =
            |old: &&PodCondition| replaced.conditions.iter().flatten().any(|it| it == *old);
        let theirs = self.stored().conditions.iter().flatten().filter(|old| !was_replaced(old));
        stored.conditions.get_or_insert_default().extend(theirs.cloned());
        self.store(&stored);
        self.agreed = self.accepted.transitions_in(&wanted);
        self.now += SignedDuration::from_secs(10);

        if is_interim {
            assert!(
                !compose(&self.accepted, &self.context(), basis).is_interim,
                "a step is repeated"
            );
            return;
        }
        let (again, stored) = self.draft(basis).expect("what was just stored is now refused");
        let (again, stored) = (Meaning::of(&json(&again)), Meaning::of(&json(&stored)));
        assert_eq!(again, stored, "composing is not idempotent");
    }

    /// The status to write, and the part of the server's that it replaces.
    fn draft(&self, basis: Basis) -> Option<(PodStatus, PodStatus)> {
        let Composed { status: wanted, broken_rule: broken, .. } =
            compose(&self.accepted, &self.context(), basis);
        if broken.is_some() && !self.accepted.is_finished() {
            return None;
        }
        let replaced = self.ownership.part_to_replace(self.stored().clone(), &wanted);
        Some((wanted, replaced))
    }

    fn context(&self) -> Context<'_> {
        Context {
            spec: &self.spec,
            ownership: &self.ownership,
            stored: self.stored(),
            stored_end: self.stored_end.as_ref(),
            agreed: &self.agreed,
            first_revision: self.spec.revision,
            start_time: None,
            created: None,
            tracked_at: self.tracked_at,
            now: self.now,
            is_static: self.is_static,
        }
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
        self.stored_end = self.stored_end.take().or_else(|| self.view().status.terminal_phase());
    }

    fn stored(&self) -> &PodStatus {
        self.pod.status.as_ref().expect("one is stored at the start")
    }

    fn view(&self) -> ObservedPod {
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
