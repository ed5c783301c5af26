//! Looks for a static pod's mirror after a write has not found it. The mirror is the pod on the
//! server that receives the static pod's status.
//!
//! A mirror that a write cannot find is normally gone, and a read then finds either a new mirror or
//! no pod. But the read might find the same mirror again. Reads and writes would then alternate
//! without end, so repeated misses back off, and only some are followed by a read.

/// A miss is a write that did not find the mirror. The first two misses are each followed by a
/// read. After that, one miss in this many is.
const MISSES_BETWEEN_READS: u32 = 8;

#[derive(Debug, Default)]
pub(super) enum MirrorSearch {
    #[default]
    NotNeeded,
    /// Writes did not find the mirror with this UID.
    Missed { uid: Box<str>, times: u32 },
    /// A read did not find the mirror with this UID, so a watch that still shows it is behind.
    Gone { uid: Box<str> },
}

/// What to do after a write did not find the mirror.
pub(super) struct AfterMiss {
    pub(super) looks_for_another: bool,
    pub(super) backs_off: bool,
}

impl MirrorSearch {
    pub(super) fn is_gone(&self, shown: &str) -> bool {
        matches!(self, Self::Gone { uid } if **uid == *shown)
    }

    /// Notes that a read found no mirror. `known` is the UID of the mirror in our cache, if any.
    pub(super) fn read_found_none(&mut self, known: Option<&str>) {
        match (known, &*self) {
            (Some(uid), _) => *self = Self::Gone { uid: uid.into() },
            (None, Self::Missed { uid, .. }) => *self = Self::Gone { uid: uid.clone() },
            (None, Self::NotNeeded | Self::Gone { .. }) => {}
        }
    }

    pub(super) fn read_found_one(&mut self) {
        if matches!(self, Self::Gone { .. }) {
            *self = Self::NotNeeded;
        }
    }

    pub(super) fn missed(&mut self, missed: &str) -> AfterMiss {
        let times = match self {
            Self::Missed { uid, times } if **uid == *missed => times.wrapping_add(1),
            _ => 1,
        };
        *self = Self::Missed { uid: missed.into(), times };
        AfterMiss {
            looks_for_another: times <= 2 || times.is_multiple_of(MISSES_BETWEEN_READS),
            backs_off: times > 1,
        }
    }
}
