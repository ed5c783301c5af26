//! Remembers whether we sent a write whose answer never came. The server may have stored such a
//! write, or may still do so.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Unanswered {
    #[default]
    None,
    /// The last write is under way, or got no answer.
    LastWrite,
    /// A write before the last one got no answer. So even if the server refuses the last write, the
    /// object might have changed.
    EarlierWrite,
}

impl Unanswered {
    /// Whether a write that got no answer might have been stored. If so, our copy of the object can
    /// look right while the stored object is wrong. We must then write again before we can say that
    /// the status is stored.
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
