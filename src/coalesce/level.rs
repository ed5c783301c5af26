/// How urgent a change is. A waiting slot keeps the highest level that it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Level {
    /// Routine. It is served when nothing more urgent waits, or once it has waited longest of all.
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

    pub(super) fn encode(level: Option<Level>) -> u64 {
        level.map_or(0, |level| level as u64)
    }

    pub(super) fn decode(bits: u64) -> Option<Level> {
        match bits & 0b11 {
            1 => Some(Level::Normal),
            2 => Some(Level::High),
            3 => Some(Level::Critical),
            _ => None,
        }
    }
}
