//! What the agent has been told about its own calls, so that it is told each thing once.

use super::messages::Notice;
use crate::pod::admit::Accepted;
use crate::pod::compose::Outlook;

#[derive(Debug, Default)]
pub(super) struct Told {
    phase_is_held: bool,
    sidecars_are_idle: bool,
    /// How many of `Accepted::foreign_conditions`.
    foreign_conditions: u8,
}

impl Told {
    pub(super) fn covers(&self, outlook: &Outlook) -> bool {
        self.phase_is_held == outlook.held.is_some()
            && self.sidecars_are_idle != outlook.idle_sidecars.is_empty()
    }

    pub(super) fn tell_outlook(&mut self, outlook: &Outlook, notices: &mut Vec<Notice>) {
        if self.phase_is_held != outlook.held.is_some() {
            notices.push(outlook.held.clone().map_or(Notice::PhaseReleased, Notice::PhaseHeld));
        }
        if !self.sidecars_are_idle && !outlook.idle_sidecars.is_empty() {
            notices.push(Notice::OnlySidecarsRun(outlook.idle_sidecars.clone()));
        }
        self.phase_is_held = outlook.held.is_some();
        self.sidecars_are_idle = !outlook.idle_sidecars.is_empty();
    }

    pub(super) fn tell_foreign_conditions(
        &mut self,
        accepted: &Accepted,
        notices: &mut Vec<Notice>,
    ) {
        for type_ in accepted.foreign_conditions().iter().skip(self.foreign_conditions.into()) {
            notices.push(Notice::ConditionIgnored(type_.clone()));
            self.foreign_conditions += 1;
        }
    }
}
