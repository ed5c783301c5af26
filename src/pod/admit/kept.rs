//! What the agent has said of a pod, in the form that is kept between calls.

use super::accepted::Accepted;
use super::published::Published;
use super::record_probe::{doubt_lessened_by, effect_of};
use crate::pod::model::packed::PackedStatus;
use crate::pod::model::probe::{Probe, ProbeKind, Probed};
use crate::pod::model::spec::Spec;
use std::sync::Arc;

/// An [`Accepted`], packed, since most pods rest for most of their lives.
#[derive(Clone, Debug, Default)]
pub(crate) struct Kept {
    /// All but its `published`.
    rest: Accepted,
    published: Option<Arc<Packed>>,
}

#[derive(Debug)]
struct Packed {
    published: Published<PackedStatus>,
    /// So that a probe's result can be judged without unpacking.
    containers: Box<[Probed]>,
}

impl Kept {
    pub(crate) fn of(mut accepted: Accepted) -> Self {
        let published = accepted.published.take().map(|published| {
            let containers = Probed::all(&published.status);
            let published = published.map(|status| PackedStatus::of(&status));
            Arc::new(Packed { published, containers })
        });
        Self { rest: accepted, published }
    }

    pub(crate) fn unpack(&self) -> Accepted {
        let published = self.published.as_deref().map(|packed| packed.published.clone());
        let published = published.map(|packed| packed.map(|status| Arc::new(status.unpack())));
        Accepted { published, ..self.rest.clone() }
    }

    pub(crate) fn serial(&self) -> u64 {
        self.rest.serial
    }

    /// Whether [`Accepted::probe`] would change nothing, as most results do. It allocates nothing.
    pub(crate) fn foresees(&self, id: &str, kind: ProbeKind, passed: bool, spec: &Spec) -> bool {
        let probe = Probe { kind, passed };
        let published =
            self.published.as_deref().map(|packed| (&packed.published.extent, &*packed.containers));
        effect_of(&self.rest, probe, id, published, spec).is_none()
            && doubt_lessened_by(&self.rest, probe, id).is_none()
    }
}
