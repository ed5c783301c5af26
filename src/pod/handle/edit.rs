//! Works out what the closure of an `update` has set.
//!
//! Comparing the status before and after misses an assignment of the value that is there already:
//! a message that the server happens to have, or `None` for one that has not been read yet. So the
//! closure is also run on a *decoy*, in which whatever the agent has not given has another value.
//! A field that comes out the same both times was assigned.

use crate::pod::admit::{Accepted, Amendment};
use crate::pod::machine::Known;
use crate::pod::model::by_name::Statuses;
use crate::pod::model::{Ownership, Refusal, conditions, containers, new_condition};
use k8s_openapi::api::core::v1::{ContainerStatus, HostIP, PodCondition, PodIP, PodStatus};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Decoys are well-formed, in case the closure parses what it finds.
const TEXT: &str = "0";
const ADDRESS: &str = "0.0.0.0";
const UNKNOWN: &str = "Unknown";

/// Calls `$each!(field, decoy)` for every field of a status that is set as a whole.
macro_rules! for_plain_fields {
    ($each:ident) => {
        $each!(phase, UNKNOWN.into());
        $each!(reason, TEXT.into());
        $each!(message, TEXT.into());
        $each!(resize, TEXT.into());
        $each!(observed_generation, 0);
        $each!(pod_ip, ADDRESS.into());
        $each!(pod_ips, vec![PodIP { ip: ADDRESS.into() }]);
        $each!(host_ip, ADDRESS.into());
        $each!(host_ips, vec![HostIP { ip: ADDRESS.into() }]);
        k8s_openapi::k8s_if_ge_1_35! {
            $each!(allocated_resources, Default::default());
            $each!(resources, Default::default());
        }
        k8s_openapi::k8s_if_ge_1_37! {
            $each!(volume_health, Default::default());
        }
    };
}

/// What `edit` does to `shown`, and why that cannot be told in full, if it cannot.
pub(super) fn amendment(
    edit: &mut impl FnMut(&mut PodStatus),
    mut shown: PodStatus,
    accepted: &Accepted,
    known: &Known,
    ownership: &Ownership,
) -> (Amendment, Option<Refusal>) {
    let mut edited = shown.clone();
    edit(&mut edited);
    let mut refusal = None;
    // After a `publish`, what the status is known to lack is cleared in any case.
    let is_whole = accepted.is_whole();
    let fills_gaps = !is_whole || known.view.is_none();
    let mut decoy = decoy(&shown, &edited, accepted, ownership, fills_gaps);
    if known.view.is_none() {
        add_unread_containers(&mut decoy, &edited, known);
    }
    let lacks_conditions = known.view.is_none() && !is_whole;
    if lacks_conditions {
        double_unread_conditions(&mut decoy, &edited);
    }
    if decoy != shown {
        let mut edited_decoy = decoy.clone();
        if catch_unwind(AssertUnwindSafe(|| edit(&mut edited_decoy))).is_ok() {
            let condition =
                lacks_conditions.then(|| unread_condition(&edited, &decoy, &edited_decoy));
            refusal =
                unread_container(&shown, &edited, &decoy, &edited_decoy).or(condition.flatten());
            unlearn_assigned(&mut shown, &edited, &decoy, &edited_decoy);
        }
    }
    (Amendment::between(&shown, edited), refusal)
}

/// Only what the edit left as it was, and the agent has not given, is in doubt.
fn decoy(
    shown: &PodStatus,
    edited: &PodStatus,
    accepted: &Accepted,
    ownership: &Ownership,
    fills_gaps: bool,
) -> PodStatus {
    let nothing = PodStatus::default();
    let given = accepted.status().unwrap_or(&nothing);
    let mut decoy = shown.clone();
    macro_rules! replace {
        ($field:ident, $other:expr) => {
            let is_wanted = fills_gaps || shown.$field.is_some();
            if is_wanted && given.$field.is_none() && edited.$field == shown.$field {
                decoy.$field = Some($other).filter(|other| shown.$field.as_ref() != Some(other));
            }
        };
    }
    for_plain_fields!(replace);

    let is_in_doubt = |type_: &str| {
        conditions::get(given, type_).is_none()
            && !accepted.is_pinned(type_)
            && conditions::get(edited, type_) == conditions::get(shown, type_)
    };
    for condition in conditions::list_mut(&mut decoy).iter_mut().filter(|it| is_in_doubt(&it.type_))
    {
        condition.status = if condition.status == UNKNOWN { "True" } else { UNKNOWN }.into();
    }
    let absent = ownership.owned_types().filter(|type_| conditions::get(shown, type_).is_none());
    for type_ in absent.filter(|type_| fills_gaps && is_in_doubt(type_)) {
        conditions::put(&mut decoy, new_condition(type_, true, None, None));
    }

    let [given, edited] = [given, edited].map(Statuses::of);
    for (kind, container) in containers::all_mut(&mut decoy) {
        let is_given =
            given.get(kind, &container.name).is_some() && !accepted.readiness_is_unsure();
        if !is_given && edited.get(kind, &container.name) == Some(container) {
            container.ready = !container.ready;
            container.started = Some(container.started != Some(true));
        }
    }
    decoy
}

/// Each is added twice, so that an edit shows whichever way it sets `ready`.
fn add_unread_containers(decoy: &mut PodStatus, edited: &PodStatus, known: &Known) {
    let edited = Statuses::of(edited);
    for (kind, spec) in known.spec.permanent().filter(|(_, it)| edited.named(&it.name).is_none()) {
        let unread = containers::never_started(spec, &known.spec);
        let ready = ContainerStatus { ready: true, started: Some(true), ..unread.clone() };
        containers::list_mut(decoy, kind).get_or_insert_default().extend([ready, unread]);
    }
}

/// A container is written whole, so one cannot be edited before its stored status is known.
fn unread_container(
    shown: &PodStatus,
    edited: &PodStatus,
    decoy: &PodStatus,
    edited_decoy: &PodStatus,
) -> Option<Refusal> {
    let [shown, edited] = [shown, edited].map(Statuses::of);
    let is_unread = |name| shown.named(name).is_none() && edited.named(name).is_none();
    let mut unread = containers::all(decoy).filter(|(_, it)| is_unread(&it.name));
    let was_edited = |&(kind, before): &(_, &ContainerStatus)| {
        let after = containers::list(edited_decoy, kind);
        after.iter().any(|it| it.name == before.name) && !after.contains(before)
    };
    unread.find(was_edited).map(|(_, it)| Refusal::ContainerNotRead { container: it.name.clone() })
}

/// As with containers, so that an edit shows whichever value it sets.
fn double_unread_conditions(decoy: &mut PodStatus, edited: &PodStatus) {
    let unread =
        conditions::list(decoy).iter().filter(|it| conditions::get(edited, &it.type_).is_none());
    let twins: Vec<_> = unread.map(|it| new_condition(&it.type_, false, None, None)).collect();
    decoy.conditions.get_or_insert_default().extend(twins);
}

/// Whether the server has such a condition is not known, so the edit can be neither made nor dropped.
fn unread_condition(
    edited: &PodStatus,
    decoy: &PodStatus,
    edited_decoy: &PodStatus,
) -> Option<Refusal> {
    let (mut before, after) = (conditions::list(decoy).iter(), conditions::list(edited_decoy));
    let was_edited = |it: &&PodCondition| {
        conditions::get(edited, &it.type_).is_none()
            && conditions::get(edited_decoy, &it.type_).is_some()
            && !after.contains(it)
    };
    before.find(was_edited).map(|it| Refusal::ConditionNotRead { condition: it.type_.clone() })
}

/// Gives `shown` the decoy's value wherever the edit assigned one, so that this counts as a change.
fn unlearn_assigned(
    shown: &mut PodStatus,
    edited: &PodStatus,
    decoy: &PodStatus,
    edited_decoy: &PodStatus,
) {
    macro_rules! unlearn {
        ($field:ident, $other:expr) => {
            if edited_decoy.$field == edited.$field {
                shown.$field.clone_from(&decoy.$field);
            }
        };
    }
    for_plain_fields!(unlearn);

    for condition in conditions::list(decoy) {
        let value_in = |status| conditions::get(status, &condition.type_).map(|it| &it.status);
        if value_in(edited_decoy) == value_in(edited) {
            conditions::put(shown, condition.clone());
        }
    }

    let others = [edited, decoy, edited_decoy].map(Statuses::of);
    for (kind, container) in containers::all_mut(shown) {
        if let [Some(edited), Some(decoy), Some(edited_decoy)] =
            others.each_ref().map(|all| all.get(kind, &container.name))
        {
            if edited_decoy.ready == edited.ready {
                container.ready = decoy.ready;
            }
            if edited_decoy.started == edited.started {
                container.started = decoy.started;
            }
        }
    }
}
