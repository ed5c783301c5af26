//! Looks for a static pod's mirror after a write has not found it.
//!
//! A mirror that a write cannot find is normally gone, and a read then finds the next one or none.
//! If the read finds the same one, going straight on would alternate reads and writes without end.

/// After the first two, one miss in this many is followed by a read.
const MISSES_BETWEEN_READS: u32 = 8;

#[derive(Debug, Default)]
pub(super) enum MirrorSearch {
    #[default]
    NotNeeded,
    /// Writes did not find the mirror with this UID.
    Missed { uid: Box<str>, times: u32 },
    /// A read did not find it either, so a watch that still shows it is behind.
    Gone { uid: Box<str> },
}

pub(super) struct AfterMiss {
    pub(super) looks_for_another: bool,
    pub(super) backs_off: bool,
}

impl MirrorSearch {
    pub(super) fn is_gone(&self, shown: &str) -> bool {
        matches!(self, Self::Gone { uid } if **uid == *shown)
    }

    /// `known` is the UID of the mirror that there is a copy of.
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
