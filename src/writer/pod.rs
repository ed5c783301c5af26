//! A tracked pod, and what is known of its copy on the server.

use crate::api::View;
use crate::lock;
use crate::status::{Accepted, Phase, Refusal, Spec, Transition};
use arc_swap::ArcSwap;
use k8s_openapi::jiff::Timestamp;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{borrow::Borrow, cmp::Ordering, fmt, hash::Hash, ops::Deref, time::Duration};

/// Which pod something is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct PodId {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID. For a static pod, the local one and not its mirror's.
    pub uid: String,
}

/// `namespace/name`.
impl fmt::Display for PodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A pod as the engine's key: compared by UID alone.
#[derive(Clone)]
pub(super) struct PodKey(pub(super) Arc<Tracked>);

pub(super) struct Tracked {
    pub(super) id: PodId,
    pub(super) is_static: bool,
    pub(super) is_mirror: bool,
    pub(super) created: Option<Timestamp>,
    pub(super) tracked_at: Timestamp,
    /// On the engine's clock, like every `Duration` that stands for a time here.
    pub(super) acknowledge_at: Duration,
    /// What publishers read. Replaced only under the lock of `remote`.
    pub(super) known: ArcSwap<Known>,
    pub(super) remote: Mutex<Remote>,
    pub(super) retired: AtomicBool,
}

#[derive(Clone)]
pub(super) struct Known {
    /// The newest version known to be stored.
    pub(super) view: Option<Arc<View>>,
    pub(super) spec: Arc<Spec>,
    /// The first terminal phase seen on the server.
    pub(super) stored_end: Option<Arc<Phase>>,
}

/// The writer's dealings with the server about one pod. No publisher takes its lock.
#[derive(Default)]
pub(super) struct Remote {
    /// The tick at which the view was last learned or confirmed.
    pub(super) learned: u64,
    /// Set while a newer view is needed: when to stop waiting for the watch and read the pod.
    pub(super) read_at: Option<Duration>,
    /// The read is due whatever the watch shows meanwhile.
    pub(super) must_read: bool,
    pub(super) read_by_list: bool,
    pub(super) in_turn: bool,
    /// The last turn chose to wait, which a change on the server may make needless.
    pub(super) is_waiting: bool,
    /// What was learned during the turn, to act on after it.
    pub(super) learned_in_turn: Learned,
    /// A write may or may not have been stored, so the view proves nothing.
    pub(super) unsure: bool,
    pub(super) conflicts: u32,
    pub(super) needs_patch: bool,
    /// The condition types that our applies added, and so can remove.
    pub(super) added_conditions: Vec<Box<str>>,
    pub(super) delete: Delete,
    /// `Accepted::forced` as of the last write that was answered.
    pub(super) forced: u64,
    /// `Accepted::serial` as of the last turn, and as of the last one that ended in agreement.
    pub(super) seen_serial: u64,
    pub(super) agreed_serial: Option<u64>,
    pub(super) agreed: Box<[Transition]>,
    /// What was accepted at the last full agreement, and the start time agreed on.
    pub(super) standing: Option<(Accepted, Option<Timestamp>)>,
    /// Why the last plan fell short of the published status.
    pub(super) shortfall: Option<Box<Refusal>>,
    pub(super) refused: Vec<Refused>,
    /// Digests of a status sent and of the other one that the server made of it.
    pub(super) diverged: Option<(u64, u64)>,
    pub(super) reported_refusal: Option<Box<Refusal>>,
    pub(super) reported_denial: bool,
}

/// A status that the server would not take.
pub(super) struct Refused {
    pub(super) digest: u64,
    pub(super) why: Refusal,
    pub(super) at: Duration,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Delete {
    #[default]
    NotSent,
    /// With `Accepted::serial` at the time, and whether the watch has shown the pod go since.
    Sent {
        serial: u64,
        gone: bool,
    },
    HeldByFinalizer,
}

/// What a newly learned view calls for.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Learned {
    #[default]
    Nothing,
    /// The status may need a repair.
    Change,
    /// A turn was waiting for it.
    Awaited,
}

impl Tracked {
    pub(super) fn remote(&self) -> MutexGuard<'_, Remote> {
        lock(&self.remote)
    }

    pub(super) fn view(&self) -> Option<Arc<View>> {
        self.known.load().view.clone()
    }

    /// Takes `view` if it is newer than the one known.
    ///
    /// `asked` is the tick at which it was requested, if it is an answer and not an event. An
    /// answer outranks all that was known by then, even if its version is lower: etcd was restored.
    pub(super) fn learn(&self, mut view: View, asked: Option<u64>, tick: u64) -> Learned {
        let mut remote = self.remote();
        let mut known = Known::clone(&self.known.load());
        let old = known.view.take();
        let order = old
            .as_ref()
            .map_or(Ordering::Greater, |old| View::compare_versions(&view.version, &old.version));
        let outranks = asked.is_some_and(|asked| asked > remote.learned);
        // An answer that a feed has overtaken still gives the server's own JSON of a same status.
        let mut is_better_copy = false;
        if let Some(old) =
            old.as_deref().filter(|old| view.exact && !old.exact && !outranks && order.is_le())
            && old.uid == view.uid
            && have_same_typed_status(old, &view)
        {
            (view, is_better_copy) =
                (View { status: view.status, exact: true, ..old.clone() }, true);
        }
        let awaited =
            remote.read_at.is_some() && (asked.is_some() || (order.is_gt() && !remote.must_read));
        if awaited {
            (remote.read_at, remote.must_read, remote.read_by_list) = (None, false, false);
        }
        let mut changed = false;
        if order.is_gt() || outranks || is_better_copy {
            remote.learned = tick;
            if old.as_ref().is_some_and(|old| old.uid != view.uid) {
                known.stored_end = None;
                remote.start_over();
            }
            changed = old.as_deref().is_none_or(|old| share_unchanged(old, &mut view));
            if view.spec == known.spec {
                view.spec = known.spec.clone();
            } else {
                known.spec = view.spec.clone();
                remote.refused.clear();
            }
            if changed && known.stored_end.is_none() {
                known.stored_end = view.terminal_phase().map(Arc::new);
            }
            known.view = Some(Arc::new(view));
            self.known.store(Arc::new(known));
        }
        let learned = match (awaited || old.is_none() || (changed && remote.is_waiting), changed) {
            (true, _) => Learned::Awaited,
            (false, true) => Learned::Change,
            (false, false) => Learned::Nothing,
        };
        if remote.in_turn {
            remote.learned_in_turn = remote.learned_in_turn.max(learned);
            return Learned::Nothing;
        }
        learned
    }

    /// A static pod's mirror is gone. It looks for the next one at `read_at`, and then waits.
    pub(super) fn lose_mirror(&self, uid: Option<&str>, read_at: Option<Duration>) {
        let mut remote = self.remote();
        let known = self.known.load();
        if known.view.as_ref().map(|view| view.uid.as_str()) == uid {
            remote.start_over();
            remote.read_at = read_at;
            self.known.store(Arc::new(Known {
                view: None,
                spec: known.spec.clone(),
                stored_end: None,
            }));
        }
    }
}

/// Keeps the old status where the new one says the same. Returns whether anything that bears on
/// the next write differs.
fn share_unchanged(old: &View, new: &mut View) -> bool {
    let same_status = old.status.get() == new.status.get()
        || (old.exact && !new.exact && have_same_typed_status(old, new));
    if same_status {
        (new.status, new.exact) = (old.status.clone(), old.exact || new.exact);
    }
    !same_status || old.uid != new.uid || old.deleting != new.deleting || old.spec != new.spec
}

fn have_same_typed_status(a: &View, b: &View) -> bool {
    matches!((a.typed_status(), b.typed_status()), (Ok(a), Ok(b)) if a == b)
}

impl Remote {
    /// Has the next turn read the pod, whatever the watch shows first.
    pub(super) fn demand_read(&mut self) {
        (self.read_at, self.must_read) = (Some(Duration::ZERO), true);
    }

    /// For another mirror pod, of which nothing is known.
    fn start_over(&mut self) {
        let Self { learned, in_turn, learned_in_turn, forced, seen_serial, .. } = *self;
        *self = Self { learned, in_turn, learned_in_turn, forced, seen_serial, ..Self::default() };
    }
}

impl PodKey {
    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Deref for PodKey {
    type Target = Tracked;

    fn deref(&self) -> &Tracked {
        &self.0
    }
}

impl Borrow<str> for PodKey {
    fn borrow(&self) -> &str {
        &self.id.uid
    }
}

impl PartialEq for PodKey {
    fn eq(&self, other: &Self) -> bool {
        self.id.uid == other.id.uid
    }
}

impl Eq for PodKey {}

impl Hash for PodKey {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id.uid.hash(state);
    }
}
