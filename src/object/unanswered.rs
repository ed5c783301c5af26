//! A write whose answer never came may have been stored, or may be yet.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Unanswered {
    #[default]
    None,
    /// Only the write that is under way, or was dropped before its answer.
    LastWrite,
    /// An earlier write too, so a clear failure of the last one proves nothing.
    EarlierWrite,
}

impl Unanswered {
    /// If so, a copy of the object that looks right proves nothing.
    pub(crate) fn may_have_landed(self) -> bool {
        self != Self::None
    }

    pub(crate) fn sent(&mut self) {
        *self = if self.may_have_landed() { Self::EarlierWrite } else { Self::LastWrite };
    }

    pub(crate) fn stored(&mut self) {
        *self = Self::None;
    }

    /// The server answered that it did not store the last write.
    pub(crate) fn not_stored(&mut self) {
        if *self == Self::LastWrite {
            *self = Self::None;
        }
    }
}
