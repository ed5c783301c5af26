//! The `lastTransitionTime` of conditions.

use super::conditions;
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// How far ahead of the clock an earlier stamp may be and still hold a new one back. Any further,
/// and a wrong clock would delay whatever counts from the stamp, such as `minReadySeconds`.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

fn is_plausible(stamp: Timestamp, now: Timestamp) -> bool {
    stamp.duration_since(now) <= CLOCK_SKEW
}

/// When a condition took its value, as far as the publishes show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stamp {
    pub(crate) at: Timestamp,
    /// How often the value has changed. While that is 0, the server may know of an earlier time.
    pub(crate) flips: u32,
}

/// One stamp for each condition of `next`, in order. `earlier` finds the last accepted condition of
/// a type. `is_unsure`: the readiness that was written may differ from the accepted one.
pub(crate) fn follow<'a>(
    earlier: impl Fn(&str) -> Option<(&'a PodCondition, Stamp)>,
    is_unsure: bool,
    next: &PodStatus,
    now: &dyn Fn() -> Timestamp,
) -> Box<[Stamp]> {
    let mut read = None;
    let mut now = || *read.get_or_insert_with(now);
    let stamp = |condition: &PodCondition| {
        match earlier(&condition.type_) {
            None => Stamp { at: now(), flips: 0 },
            // What was written may have had either value, so the write decides if this is a change.
            Some((_, stamp)) if is_unsure && conditions::DERIVED.contains(&&*condition.type_) => {
                Stamp { at: now(), ..stamp }
            }
            Some((old, stamp)) if conditions::value(old) == conditions::value(condition) => stamp,
            Some((_, stamp)) => Stamp {
                at: if is_plausible(stamp.at, now()) { now().max(stamp.at) } else { now() },
                flips: stamp.flips.wrapping_add(1),
            },
        }
    };
    conditions::list(next).iter().map(stamp).collect()
}

/// A condition's value and time, as the writer and the server last agreed on them.
#[derive(Debug)]
pub(crate) struct Transition {
    type_: Box<str>,
    status: Box<str>,
    at: Timestamp,
    flips: u32,
}

impl Transition {
    pub(crate) fn is_true(&self, type_: &str) -> bool {
        *self.type_ == *type_ && *self.status == *"True"
    }

    pub(crate) fn of(condition: &PodCondition, flips: u32) -> Option<Self> {
        Some(Self {
            type_: condition.type_.as_str().into(),
            status: conditions::value(condition).into(),
            at: condition.last_transition_time.as_ref()?.0,
            flips,
        })
    }
}

/// Why a composed condition has its value.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Published(Stamp),
    /// Worked out from something else at this time. `flipped`: it had the other value in between.
    Derived {
        at: Timestamp,
        flipped: bool,
    },
}

/// Gives `condition` its final time.
///
/// If the server has this value already, its time stands, or two writers that stamped one change a
/// second apart would correct each other for ever. Otherwise what was `agreed` does, so that a
/// repair puts back the time from before another client's change, as the kubelet does.
pub(crate) fn settle(
    condition: &mut PodCondition,
    origin: Origin,
    agreed: &[Transition],
    stored: &PodStatus,
    created: Option<Timestamp>,
    now: Timestamp,
) {
    let on_server =
        conditions::get(stored, &condition.type_).and_then(|stored| Transition::of(stored, 0));
    let previous =
        agreed.iter().find(|agreed| *agreed.type_ == condition.type_).or(on_server.as_ref());
    let has_this_value = |earlier: &&Transition| *earlier.status == *conditions::value(condition);
    let (at, went_and_came_back) = match origin {
        Origin::Published(stamp) => {
            let changes = |earlier: &Transition| stamp.flips.wrapping_sub(earlier.flips);
            let needed = |earlier| u32::from(!has_this_value(&earlier));
            (stamp.at, previous.is_some_and(|previous| changes(previous) > needed(previous)))
        }
        Origin::Derived { at, flipped } => (at, flipped),
    };
    let at = match on_server.iter().chain(previous).find(has_this_value) {
        Some(earlier) if !went_and_came_back => earlier.at,
        _ => {
            let earlier = previous.map(|previous| previous.at).filter(|at| is_plausible(*at, now));
            [earlier, created].into_iter().flatten().fold(at, Ord::max)
        }
    };
    condition.last_transition_time = Some(Time(at));
}
