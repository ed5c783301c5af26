//! Remembers whether we sent a write whose answer never came. The server may have stored such a
//! write, or may still do so.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Unanswered {
    #[default]
    None,
    /// The last write is under way, or got no answer.
    LastWrite,
    /// An earlier write got no answer either. So even if the server refuses the last one, the object
    /// may have changed.
    EarlierWrite,
}

impl Unanswered {
    /// If this is true, our copy of the object may look right while the stored one is not. We then
    /// have to write again before we can say that the status is stored.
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
