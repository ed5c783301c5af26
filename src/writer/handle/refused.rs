//! Calls that bring a status, which may be refused.

use super::{PodHandle, Ticket};
use crate::pod::admit::{Accepted, Admission};
use crate::{Error, Refusal};
use k8s_openapi::api::core::v1::PodStatus;
use std::cell::Cell;
use std::sync::Arc;

impl PodHandle {
    /// Has `accept` take a whole status.
    pub(super) fn call_with_status(
        &self,
        status: PodStatus,
        accept: impl Fn(&Accepted, &Arc<PodStatus>, &Admission<'_>) -> Result<Accepted, Refusal>,
    ) -> Result<Ticket, Error> {
        let foreign = self.config().rules.ownership.foreign_conditions(&status);
        let given = self.prepare(status);
        self.call_or_doubt(
            |accepted, pod| Ok(accept(accepted, &given, pod)?.noting_foreign(&foreign)),
            |accepted, why, pod| accepted.doubting(&given, why, pod),
        )
    }

    /// If `change` is refused, stores what `doubt` keeps of its bad news, in the same step.
    pub(super) fn call_or_doubt(
        &self,
        change: impl Fn(&Accepted, &Admission<'_>) -> Result<Accepted, Refusal>,
        doubt: impl Fn(&Accepted, &Refusal, &Admission<'_>) -> Option<Accepted>,
    ) -> Result<Ticket, Error> {
        let refusal = Cell::new(None);
        let ticket = self.call(|accepted, pod| {
            refusal.set(None);
            change(accepted, pod).or_else(|why| {
                refusal.set(Some(why.clone()));
                doubt(accepted, &why, pod).ok_or(why.into())
            })
        })?;
        refusal.take().map_or(Ok(ticket), |why| Err(why.into()))
    }
}
