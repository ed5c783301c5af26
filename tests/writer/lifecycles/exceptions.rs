//! Where the server may show something else than the kubelet wrote. Each is told from the recording
//! alone, and excuses only the places that it names.

use super::recording::{
    Action, Lifecycle, containers, is_forced, is_running, is_terminal, verdict,
};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exception {
    /// Stricter on purpose: the kubelet changed a terminal phase, or erased its reason.
    TerminalPhaseUndone,
    /// Stricter on purpose: the kubelet showed a terminal phase while a container ran.
    TerminalWhileRunning,
    /// No container shows that the kubelet still holds the phase back, to stop the sandbox.
    WaitsForTheSandbox,
    /// No container shows that a probe's result has come and the kubelet has yet to derive from it.
    HalfAppliedProbe,
    /// No container shows that the kubelet has yet to take in a new generation.
    GenerationLags,
    /// No container shows that the kubelet forced the end after it had derived the conditions.
    EndForcedLate,
    /// No container shows that the kubelet left `ready` on one that it failed to start, or lost.
    ReadyLeftOver,
}

use Exception::*;

impl Exception {
    pub(super) const WHEN_PUBLISHED: &[Self] = &[TerminalPhaseUndone, TerminalWhileRunning];
    pub(super) const WHEN_REPORTED: &[Self] = &[
        TerminalPhaseUndone,
        TerminalWhileRunning,
        WaitsForTheSandbox,
        HalfAppliedProbe,
        GenerationLags,
        EndForcedLate,
        ReadyLeftOver,
    ];

    pub(super) fn excuses(
        self,
        lifecycle: &Lifecycle,
        reports: bool,
        at: usize,
        place: &str,
    ) -> bool {
        let step = &lifecycle.steps[at];
        let status = &step.status;
        let is_of_the_phase = ["phase", "reason", "message"].contains(&place);
        let is_derived = ["Initialized.", "Ready.", "ContainersReady."]
            .iter()
            .any(|condition| place.starts_with(condition));
        let is_wording = is_derived && (place.ends_with(".reason") || place.ends_with(".message"));
        match self {
            TerminalPhaseUndone => match undone_end(lifecycle, at) {
                // Published, such a status is refused. Reported, it has its phase overruled.
                Some(end) if end["phase"] != status["phase"] => {
                    !reports || is_of_the_phase || is_derived
                }
                Some(_) => place == "reason",
                None => false,
            },
            TerminalWhileRunning => {
                is_of_the_phase && is_terminal(status) && containers(status).any(is_running)
            }
            WaitsForTheSandbox => {
                let is_deleted = step.generation != 1;
                let is_affected = match verdict(status) {
                    Some(_) => is_of_the_phase,
                    None => is_deleted && (is_of_the_phase || is_wording),
                };
                is_affected && !is_terminal(status) && !containers(status).any(is_running)
            }
            HalfAppliedProbe => {
                let is_affected = is_derived || place.ends_with(".ready");
                is_affected && has_only_probe_results(lifecycle, at)
            }
            GenerationLags => {
                place.ends_with("observedGeneration")
                    && status["observedGeneration"] != step.generation
            }
            EndForcedLate => {
                let is_of_finish = is_wording || place.ends_with(".state");
                (is_forced(status) && is_of_finish)
                    || (containers(status).any(is_lost) && place.starts_with("Initialized."))
            }
            ReadyLeftOver => containers(status).any(|found| {
                let field = place.strip_prefix(found["name"].as_str().unwrap());
                let is_stopped = found["state"]["waiting"].is_object() || is_lost(found);
                matches!(field, Some(".ready" | ".started")) && found["ready"] == true && is_stopped
            }),
        }
    }
}

fn is_lost(container: &Value) -> bool {
    container["state"]["terminated"]["reason"] == "ContainerStatusUnknown"
}

/// The first terminal status, if the kubelet has since shown another phase or reason.
pub(super) fn undone_end(lifecycle: &Lifecycle, at: usize) -> Option<&Value> {
    let statuses = lifecycle.steps[..=at].iter().map(|step| &step.status);
    let mut since = statuses.skip_while(|status| !is_terminal(status));
    let end = since.next()?;
    let differs = |later: &Value| ["phase", "reason"].iter().any(|it| later[it] != end[it]);
    since.any(differs).then_some(end)
}

/// Whether a startup probe has had a new result, and no container has changed its state since.
fn has_only_probe_results(lifecycle: &Lifecycle, at: usize) -> bool {
    let writes = lifecycle.steps[..=at].iter().filter(|step| step.action == Action::KubeletWrites);
    let now = &lifecycle.steps[at].status;
    let states = |status| containers(status).map(|found| &found["state"]).collect::<Vec<_>>();
    let mut same_states = writes.rev().take_while(|step| states(&step.status) == states(now));
    let has_started_since = |(then, now): (&Value, &Value)| then["started"] != now["started"];
    let lags = |found: &Value| {
        let spec = lifecycle.container_spec(&found["name"]);
        spec["startupProbe"].is_object() && found["started"] != found["ready"]
    };
    containers(now).any(lags)
        || same_states
            .any(|step| containers(&step.status).zip(containers(now)).any(has_started_since))
}
