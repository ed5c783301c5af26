/// What became of the Events that the agent recorded. Repeats that wait together share one write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventStats {
    /// Calls of `event` and `container_event`.
    pub recorded: u64,
    /// Calls whose Event was not written, because the pod, container or Node had had too many
    /// Events lately.
    pub limited: u64,
    /// Writes that succeeded.
    pub written: u64,
    /// Writes that were given up, because the server refused them or because they failed 36 times.
    pub failed: u64,
    /// Events that were never written, because too many were waiting or the writer was shut down.
    pub dropped: u64,
    /// Events that are waiting or being written now.
    pub waiting: usize,
}

impl EventStats {
    /// Each outcome's name, for a metric's label, with its count.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let Self { limited, written, failed, dropped, .. } = *self;
        [("limited", limited), ("written", written), ("failed", failed), ("dropped", dropped)]
            .into_iter()
    }

    /// Adds every field but `waiting`.
    pub(crate) fn add_counters(&mut self, other: &Self) {
        self.recorded += other.recorded;
        self.limited += other.limited;
        self.written += other.written;
        self.failed += other.failed;
        self.dropped += other.dropped;
    }
}
