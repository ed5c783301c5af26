//! A static pod's mirror, beyond what its copy shows.
//!
//! A mirror that a write cannot find is normally gone, and a read then finds the next one or none.
//! If the read finds the same one, going straight on would alternate reads and writes without end.

/// After the first two, one miss in this many is followed by a read.
const MISSES_A_READ: u32 = 8;

#[derive(Debug, Default)]
pub(super) enum Mirror {
    #[default]
    Sound,
    /// Writes did not find the mirror with this UID.
    Missed { uid: Box<str>, times: u32 },
}

pub(super) struct AfterMiss {
    pub(super) looks_for_another: bool,
    pub(super) backs_off: bool,
}

impl Mirror {
    pub(super) fn missed(&mut self, missed: &str) -> AfterMiss {
        let times = match self {
            Self::Missed { uid, times } if **uid == *missed => times.wrapping_add(1),
            _ => 1,
        };
        *self = Self::Missed { uid: missed.into(), times };
        AfterMiss {
            looks_for_another: times <= 2 || times.is_multiple_of(MISSES_A_READ),
            backs_off: times > 1,
        }
    }
}
