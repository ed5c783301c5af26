//! Changing a part of the status.

use super::{PodHandle, Ticket};
use crate::Error;
use crate::pod::admit::Amendment;
use crate::pod::model::{RESIZE_IN_PROGRESS, RESIZE_PENDING, new_condition};
use k8s_openapi::api::core::v1::{PodCondition, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use std::cell::RefCell;

/// Why a resize has not begun. See [`PodHandle::set_resize_pending`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResizePending {
    /// The node has no room for it now.
    Deferred,
    /// The node will never have room for it.
    Infeasible,
}

impl PodHandle {
    /// Changes a part of the status, and loses no call that comes between the read and the write.
    ///
    /// `edit` gets what [`status`](Self::status) returns. Only what it changes is taken, so the
    /// rest stays as it is even if the server's copy has not been read yet. It runs again if
    /// another call on this pod came between, so it should do nothing but edit, and must not call
    /// this handle. A container cannot be removed. After [`report`](Self::report), the phase and
    /// the conditions follow from the edited containers.
    ///
    /// ```
    /// # fn run(handle: podstatus::PodHandle) -> Result<(), podstatus::Error> {
    /// handle.update(|status| status.message = Some("pulling the image".into()))?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish) and [`set_condition`](Self::set_condition).
    pub fn update(&self, edit: impl FnMut(&mut PodStatus)) -> Result<Ticket, Error> {
        let edit = RefCell::new(edit);
        let amendment = RefCell::new(Amendment::default());
        self.call_or_doubt(
            |accepted, pod| {
                // If this is later than `accepted`, the call makes another pass anyway.
                let before = self.status();
                let mut after = before.clone();
                edit.borrow_mut()(&mut after);
                amendment.replace(Amendment::between(&before, after));
                accepted.amend(&amendment.borrow(), &self.config().rules.ownership, pod)
            },
            |accepted, why, pod| accepted.doubting(&amendment.borrow().changes, why, pod),
        )
    }

    /// Sets one condition. The writer stamps its transition time.
    ///
    /// It stands through later reports, and through publishes that leave it out, unless it is
    /// Initialized, Ready or ContainersReady.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the condition is not [the writer's own](crate::Config::own_condition),
    /// or is one of those three and is derived from reports. Otherwise as [`publish`](Self::publish).
    pub fn set_condition(&self, condition: PodCondition) -> Result<Ticket, Error> {
        self.amend(&Amendment::setting(condition))
    }

    /// Removes one condition, whoever wrote it.
    ///
    /// # Errors
    ///
    /// As [`set_condition`](Self::set_condition).
    pub fn remove_condition(&self, type_: &str) -> Result<Ticket, Error> {
        self.amend(&Amendment::removing(type_))
    }

    /// Sets PodResizePending, for the resize that the pod's `generation` asks for.
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish).
    pub fn set_resize_pending(
        &self,
        generation: i64,
        why: ResizePending,
        message: &str,
    ) -> Result<Ticket, Error> {
        let reason = match why {
            ResizePending::Deferred => "Deferred",
            ResizePending::Infeasible => "Infeasible",
        };
        self.set_resize(RESIZE_PENDING, generation, Some(reason), Some(message))
    }

    /// Sets PodResizeInProgress, for the resize that the pod's `generation` asks for. `error` is
    /// why the last attempt failed, if it did.
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish).
    pub fn set_resize_in_progress(
        &self,
        generation: i64,
        error: Option<&str>,
    ) -> Result<Ticket, Error> {
        self.set_resize(RESIZE_IN_PROGRESS, generation, error.map(|_| "Error"), error)
    }

    /// Removes PodResizePending.
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish).
    pub fn clear_resize_pending(&self) -> Result<Ticket, Error> {
        self.remove_condition(RESIZE_PENDING)
    }

    /// Removes PodResizeInProgress.
    ///
    /// # Errors
    ///
    /// As [`publish`](Self::publish).
    pub fn clear_resize_in_progress(&self) -> Result<Ticket, Error> {
        self.remove_condition(RESIZE_IN_PROGRESS)
    }

    fn set_resize(
        &self,
        type_: &str,
        generation: i64,
        reason: Option<&str>,
        message: Option<&str>,
    ) -> Result<Ticket, Error> {
        let mut condition = new_condition(type_, true, reason, message.map(str::to_owned));
        condition.observed_generation = Some(generation);
        condition.last_probe_time = Some(Time(self.config().now()));
        self.set_condition(condition)
    }

    fn amend(&self, amendment: &Amendment) -> Result<Ticket, Error> {
        self.call_or_doubt(
            |accepted, pod| accepted.amend(amendment, &self.config().rules.ownership, pod),
            |accepted, why, pod| accepted.doubting(&amendment.changes, why, pod),
        )
    }
}
