//! What goes into composing a status, beside what was accepted.

use crate::pod::admit::accepted::Accepted;
use crate::pod::model::Ownership;
use crate::pod::model::phase::{Phase, is_terminal};
use crate::pod::model::spec::{Revision, Spec};
use crate::pod::model::stamps::Transition;
use k8s_openapi::api::core::v1::PodStatus;
use k8s_openapi::jiff::Timestamp;

/// What composing knows of the pod.
pub(crate) struct Context<'a> {
    pub(crate) spec: &'a Spec,
    pub(crate) ownership: &'a Ownership,
    pub(crate) stored: &'a PodStatus,
    /// The first terminal phase seen on the server.
    pub(crate) stored_end: Option<&'a Phase>,
    /// The conditions' values and times when the server last held this writer's status.
    pub(crate) agreed: &'a [Transition],
    /// That of the first copy of the pod that the server showed.
    pub(crate) first_revision: Option<Revision>,
    /// As last agreed with the server.
    pub(crate) start_time: Option<Timestamp>,
    pub(crate) created: Option<Timestamp>,
    pub(crate) tracked_at: Timestamp,
    pub(crate) now: Timestamp,
    pub(crate) is_static: bool,
}

impl Context<'_> {
    /// The terminal phase on the server that binds the pod. A static pod outlives its mirror's.
    pub(super) fn binding_end(&self) -> Option<&Phase> {
        self.stored_end.filter(|_| !self.is_static)
    }

    /// Whether the server has shown a terminal phase, so that there is no use in holding one back.
    pub(super) fn shows_an_end(&self) -> bool {
        self.binding_end().is_some() || is_terminal(self.stored)
    }
}

/// How much of the published status to use. The later ones let a new status, a failure or a
/// finish land when the server refuses something that came before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Basis {
    All,
    LastPublishAlone,
    PhaseAndExits,
    PhaseAlone,
}

impl Basis {
    /// The ones worth trying, best first.
    pub(crate) fn for_(accepted: &Accepted) -> impl Iterator<Item = Self> + use<> {
        let published = accepted.published.as_ref();
        let carries = published.is_some_and(|published| published.carried.can_be_dropped());
        let ended =
            published.is_some_and(|it| accepted.ended_at.is_some() || is_terminal(&it.status));
        let all = [
            (Self::All, true),
            (Self::LastPublishAlone, carries),
            (Self::PhaseAndExits, ended),
            (Self::PhaseAlone, ended),
        ];
        all.into_iter().filter_map(|(basis, worth_trying)| worth_trying.then_some(basis))
    }
}
