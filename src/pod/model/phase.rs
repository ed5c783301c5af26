//! A pod's phase.

use super::refusal::Refusal;
use k8s_openapi::api::core::v1::PodStatus;
use serde::Deserialize;

pub(crate) const PENDING: &str = "Pending";
pub(crate) const RUNNING: &str = "Running";
pub(crate) const SUCCEEDED: &str = "Succeeded";
pub(crate) const FAILED: &str = "Failed";

/// A phase with its reason and message. The three belong together: `fail` fixes all of them, and
/// while a terminal phase waits for containers to stop, its reason and message wait too.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Phase {
    pub(crate) phase: Option<String>,
    pub(crate) reason: Option<String>,
    pub(crate) message: Option<String>,
}

impl Phase {
    pub(crate) fn of(status: &PodStatus) -> Self {
        Self {
            phase: status.phase.clone(),
            reason: status.reason.clone(),
            message: status.message.clone(),
        }
    }

    /// Sets the phase, reason and message of `status`.
    pub(crate) fn impose(&self, status: &mut PodStatus) {
        status.phase.clone_from(&self.phase);
        status.reason.clone_from(&self.reason);
        status.message.clone_from(&self.message);
    }

    /// If `status` has this phase, fills in a missing reason or message from `self`.
    pub(crate) fn fill_in_text(&self, status: &mut PodStatus) {
        let texts = [(&mut status.reason, &self.reason), (&mut status.message, &self.message)];
        for (text, known) in texts.into_iter().filter(|_| status.phase == self.phase) {
            if text.as_deref().is_none_or(str::is_empty) {
                text.clone_from(known);
            }
        }
    }

    /// Whether the two have the same phase, reason and message. An empty string equals a missing
    /// one, as on the server.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        [
            (&self.phase, &other.phase),
            (&self.reason, &other.reason),
            (&self.message, &other.message),
        ]
        .iter()
        .all(|(a, b)| a.as_deref().unwrap_or_default() == b.as_deref().unwrap_or_default())
    }

    pub(crate) fn is_terminal(&self) -> bool {
        matches!(self.phase.as_deref(), Some(SUCCEEDED | FAILED))
    }
}

pub(crate) fn is_terminal(status: &PodStatus) -> bool {
    terminal_phase(status).is_some()
}

pub(crate) fn terminal_phase(status: &PodStatus) -> Option<&'static str> {
    [SUCCEEDED, FAILED].into_iter().find(|phase| status.phase.as_deref() == Some(phase))
}

/// Refuses a `published` phase that would undo the `terminal` one.
pub(crate) fn check_phase(terminal: Option<&str>, published: Option<&str>) -> Result<(), Refusal> {
    match (terminal, published) {
        (Some(terminal), Some(published)) if terminal != published => Err(Refusal::PhaseIsFinal {
            terminal: terminal.to_owned(),
            published: published.to_owned(),
        }),
        _ => Ok(()),
    }
}
