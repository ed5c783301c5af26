use std::time::Duration;

/// The wait after this many `failures`. It starts at 0.2 s, and doubles with each failure up to
/// `cap`. A random part of up to half is then taken off.
pub(crate) fn backoff(failures: u32, cap: Duration, random: &mut fastrand::Rng) -> Duration {
    let full = Duration::from_millis(100 << failures.clamp(1, 20)).min(cap);
    full.mul_f64(1.0 - random.f64() / 2.0)
}
