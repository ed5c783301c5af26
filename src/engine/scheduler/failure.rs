/// A key's failures since its last value was settled.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    pub(super) in_a_row: u32,
    pub(super) was_throttled: bool,
    /// The group's count of successes at the last one.
    pub(super) successes_then: u64,
}
