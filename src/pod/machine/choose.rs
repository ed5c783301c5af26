//! Chooses the best status that neither the rules nor the server have refused.
//!
//! In order: all that was accepted; less and less of it; and the last status that was stored.

use super::dealings::Dealings;
use super::draft::{Draft, DraftedFrom, Forms};
use super::inputs::Inputs;
use super::omissions::{LeftOut, Omissions};
use super::pod_copy::Known;
use crate::object::{Grounds, Refusals};
use crate::pod::admit::Accepted;
use crate::pod::compose::{Basis, Composed, Context, Outlook, compose};
use crate::pod::kubelet::claims_readiness;
use crate::pod::model::Refusal;
use k8s_openapi::api::core::v1::PodStatus;

/// A forced write is sent whatever the server said before.
pub(super) fn best_draft(
    known: &Known,
    stored: PodStatus,
    dealings: &Dealings,
    is_forced: bool,
    inputs: &Inputs<'_>,
) -> Result<Box<Draft>, Refusal> {
    let Inputs { pod, accepted, options, wall, .. } = *inputs;
    let Dealings { agreement, refusals, omissions, .. } = dealings;
    let context = Context {
        agreed: agreement.transitions(),
        start_time: agreement.start_time(),
        ..known.context(pod, &options.ownership, &stored, wall)
    };
    let nothing = Default::default();
    let (refusals, omissions) = match &nothing {
        (refusals, omissions) if is_forced => (refusals, omissions),
        _ => (refusals, omissions),
    };
    let mut search =
        Search { context, refusals, omissions, inputs, has_met_denial: false, outlook: None };

    let (found, from, refusal) = match search.attempt(accepted, Basis::All, false) {
        Ok(found) => {
            let (mut found, from) = match search.same_from_last_publish(&found) {
                Some(same) => (same, DraftedFrom::LastPublish),
                None => (found, DraftedFrom::All),
            };
            let refusal = found.broken_rule.take();
            (found, from, refusal)
        }
        Err(refusal) => match search.lesser(accepted) {
            // This one leaves out only what earlier publishes said.
            Some((mut found, Basis::LastPublishAlone)) => {
                let refusal = found.broken_rule.take();
                (found, DraftedFrom::LastPublish, refusal)
            }
            Some((found, Basis::All)) => (found, DraftedFrom::All, Some(refusal)),
            Some((found, _)) => (found, DraftedFrom::Part, Some(refusal)),
            None => {
                let Some((found, earlier)) = search.earlier(agreement.last_good()) else {
                    return Err(refusal);
                };
                (found, DraftedFrom::Earlier(Box::new(earlier)), Some(refusal))
            }
        },
    };

    let Candidate { wanted, left_out: LeftOut { places, why }, is_interim, .. } = found;
    let outlook = search.outlook.unwrap_or_default();
    let mut refusal = refusal.or(why);
    if let Some(Refusal::ByServer { left_out, .. }) = &mut refusal
        && matches!(from, DraftedFrom::All | DraftedFrom::LastPublish)
    {
        *left_out = places.iter().map(ToString::to_string).collect();
    }
    let is_stand_by = search.has_met_denial;
    let stored = wanted.counterpart_in(stored, &options.ownership);
    let left_out = places;
    Ok(Box::new(Draft {
        wanted,
        stored,
        from,
        refusal,
        left_out,
        is_stand_by,
        is_interim,
        outlook,
    }))
}

struct Search<'a> {
    context: Context<'a>,
    refusals: &'a Refusals<Refusal>,
    omissions: &'a Omissions,
    inputs: &'a Inputs<'a>,
    has_met_denial: bool,
    /// That of all that was accepted. What a lesser status leaves out still runs.
    outlook: Option<Outlook>,
}

struct Candidate {
    wanted: Forms,
    left_out: LeftOut,
    broken_rule: Option<Refusal>,
    is_interim: bool,
}

impl Search<'_> {
    fn attempt(
        &mut self,
        source: &Accepted,
        basis: Basis,
        drops_details: bool,
    ) -> Result<Candidate, Refusal> {
        let Composed { mut status, broken_rule, is_interim, outlook } =
            compose(source, &self.context, basis);
        self.outlook.get_or_insert(outlook);
        let left_out = self.omissions.apply(&mut status, self.context.stored, drops_details);
        let wanted = Forms::new(status, self.inputs.unknown_fields.clone());
        // What was denied in another's place gets a try of its own once the agent asks for it.
        let refused = self.refusals.of(|| wanted.digest());
        match refused.filter(|it| self.has_met_denial || it.grounds != Grounds::DeniedAsStandBy) {
            Some(refused) => {
                self.has_met_denial |= refused.grounds != Grounds::Invalid;
                Err(refused.why.clone())
            }
            None => match broken_rule {
                Some(broken_rule) if !source.is_finished() => Err(broken_rule),
                // A finished pod must be able to end, so it is written even if it breaks a rule.
                // `compose` has kept the server's value for the fields at fault.
                _ => Ok(Candidate { wanted, left_out, broken_rule, is_interim }),
            },
        }
    }

    /// If what `found` leaves out came only from earlier calls, the last one is stored in full.
    fn same_from_last_publish(&mut self, found: &Candidate) -> Option<Candidate> {
        if found.left_out.places.is_empty() {
            return None;
        }
        let alone = self.attempt(self.inputs.accepted, Basis::LastPublishAlone, false).ok()?;
        alone.wanted.means_the_same_as(&found.wanted).then_some(alone)
    }

    /// A denial may end at any moment. So after one, only an ending is tried, and with its exits:
    /// it must not be stored without them merely because it came second. Its details go only if
    /// the denial lasts.
    fn lesser(&mut self, source: &Accepted) -> Option<(Candidate, Basis)> {
        const STEPS: [(Basis, bool); 5] = [
            (Basis::LastPublishAlone, false),
            (Basis::All, true),
            (Basis::PhaseAndExits, false),
            (Basis::PhaseAndExits, true),
            (Basis::PhaseAlone, false),
        ];
        // The server's copy may not show what runs, so a phase alone would get past the hold.
        let is_held = self.outlook.as_ref().is_some_and(|outlook| outlook.held.is_some());
        STEPS.into_iter().find_map(|(basis, drops_details)| {
            let is_worth_a_try = Basis::for_(source).any(|possible| possible == basis)
                && !(is_held && matches!(basis, Basis::PhaseAndExits | Basis::PhaseAlone))
                && (!self.has_met_denial
                    || (basis == Basis::PhaseAndExits
                        && (!drops_details || self.refusals.denial_lasts())));
            let found = is_worth_a_try.then(|| self.attempt(source, basis, drops_details));
            Some((found?.ok()?, basis))
        })
    }

    /// The previous status stands, so it is still repaired and follows the gates.
    fn earlier(&mut self, last_good: Option<Accepted>) -> Option<(Candidate, Accepted)> {
        let stored = self.context.stored;
        let needs_care = stored.start_time.is_some() || claims_readiness(stored);
        let earlier = last_good.or_else(|| needs_care.then(Accepted::default))?;
        let earlier = earlier.no_readier_than(self.inputs.accepted);
        let whole = self.attempt(&earlier, Basis::All, false).ok();
        Some((whole.or_else(|| Some(self.lesser(&earlier)?.0))?, earlier))
    }
}
