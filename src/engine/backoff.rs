use std::time::Duration;

/// A wait that doubles from 0.2 s up to `cap`, less a random part of up to half.
pub(crate) fn backoff(failures: u32, cap: Duration, random: &mut fastrand::Rng) -> Duration {
    let full = Duration::from_millis(100 << failures.clamp(1, 20)).min(cap);
    full.mul_f64(1.0 - random.f64() / 2.0)
}
