//! Progress on standard error, and the figures on standard output.

use podstatus::{Stats, Writer};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Runs `work`, and says how the writer is doing meanwhile.
pub(crate) async fn with_progress<T>(
    writer: &Writer,
    every: Duration,
    doing: &str,
    work: impl Future<Output = T>,
) -> T {
    let (began, mut work) = (Instant::now(), std::pin::pin!(work));
    loop {
        tokio::select! {
            result = &mut work => return result,
            () = sleep(every) => {}
        }
        let stats = writer.stats();
        eprintln!(
            "{doing}, {:.0} s: {} of {} nodes connected, {} pods, {} waiting, {} requests",
            began.elapsed().as_secs_f64(),
            stats.nodes - stats.nodes_disconnected,
            stats.nodes,
            stats.pods,
            stats.waiting.iter().map(|(_, pods)| pods).sum::<usize>(),
            stats.requests.total(),
        );
    }
}

pub(crate) fn summary(stats: &Stats) {
    println!("latency by level, from a change until it is stored:");
    for (level, histogram) in stats.latency.iter() {
        let quantile = |quantile| match histogram.quantile(quantile) {
            None => "-".to_owned(),
            Some(Duration::MAX) => "over 5 min".to_owned(),
            Some(bound) => format!("at most {bound:?}"),
        };
        let (name, count) = (level.name(), histogram.count());
        println!("  {name:8} {count:>8} writes, p50 {}, p99 {}", quantile(0.5), quantile(0.99));
    }
    let made = stats.requests.iter().filter(|(_, count)| *count > 0);
    let by_outcome: Vec<_> = made.map(|(outcome, count)| format!("{count} {outcome}")).collect();
    println!("requests about pods: {} ({})", stats.requests.total(), by_outcome.join(", "));
    let (events, renewed) = (&stats.events, stats.leases.renewed);
    println!(
        "requests about Nodes: {}; renewals of Leases: {renewed}",
        stats.node_requests.total()
    );
    let by_outcome: Vec<_> =
        events.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
    println!("Events: {} ({})", events.recorded, by_outcome.join(", "));
    println!(
        "memory of the whole process, at its peak: {}",
        peak_memory().as_deref().unwrap_or("unknown")
    );
}

/// Returns `None` on any system but Linux.
fn peak_memory() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    let kibibytes: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(format!("{} MiB", kibibytes / 1024))
}
