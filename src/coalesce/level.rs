/// How urgent a change is. If a key changes several times while it waits, it keeps the highest
/// level of those changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Level {
    /// A routine change. It is served when nothing more urgent waits, or once it has waited longest
    /// of all.
    Normal = 1,
    /// Ahead of routine changes.
    High = 2,
    /// Ahead of everything else.
    Critical = 3,
}

impl Level {
    /// Every level, most urgent first.
    pub const ALL: &[Level] = &[Level::Critical, Level::High, Level::Normal];

    /// The level in lower case, for a log or a metric's label.
    pub const fn name(self) -> &'static str {
        match self {
            Level::Normal => "normal",
            Level::High => "high",
            Level::Critical => "critical",
        }
    }

    /// The level as two bits, where 0 stands for `None`.
    pub(super) fn encode(level: Option<Level>) -> u64 {
        level.map_or(0, |level| level as u64)
    }

    /// The inverse of `encode`. It reads only the lowest two bits.
    pub(super) fn decode(bits: u64) -> Option<Level> {
        match bits & 0b11 {
            1 => Some(Level::Normal),
            2 => Some(Level::High),
            3 => Some(Level::Critical),
            _ => None,
        }
    }
}
