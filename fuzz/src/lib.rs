//! The checks behind the fuzz targets. Each takes any bytes, and panics if a property is broken.
//!
//! Under cargo-fuzz a target is a libFuzzer program. Otherwise it replays the files that it is given.

pub mod answers;
pub mod nodes;
pub mod queue;
pub mod statuses;

// Private to podstatus, so compiled here from the same source.
#[path = "../../src/api/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the writer is not compiled here")]
mod api;
#[path = "../../src/digest.rs"]
mod digest;
#[path = "../../src/pod"]
#[allow(dead_code, unused_imports, reason = "the writer is not compiled here")]
mod pod {
    pub(crate) mod desired;
    pub(crate) mod kubelet;
    pub(crate) mod model;
    pub(crate) mod sync {
        pub(crate) mod body;
        pub(crate) mod merge;
    }
}
#[path = "../../src/transport/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the writer is not compiled here")]
mod transport;

use podstatus::{Level, engine};

/// For the modules that are included by path.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("no thread has panicked")
}

/// Runs `check` on a clock that jumps whenever all tasks wait.
fn on_paused_clock<T>(check: impl Future<Output = T>) -> T {
    // The writer's jitter derives from this.
    fastrand::seed(0);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().expect("a runtime").block_on(check)
}

/// Makes a program of a check.
#[macro_export]
macro_rules! target {
    ($check:path) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|input: &[u8]| $check(input));

        #[cfg(not(fuzzing))]
        fn main() {
            $crate::replay($check);
        }
    };
}

/// Runs `check` on each file named on the command line.
pub fn replay(check: fn(&[u8])) {
    let files: Vec<_> = std::env::args().skip(1).collect();
    assert!(!files.is_empty(), "give the files to replay");
    let report = std::sync::Arc::new(std::panic::take_hook());
    for file in &files {
        let (report, name) = (report.clone(), file.clone());
        // As under libFuzzer, a panic is fatal even where the writer would catch it.
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            eprintln!("while replaying {name}");
            std::process::exit(1);
        }));
        check(&std::fs::read(file).expect("the file is readable"));
    }
    println!("{} inputs pass", files.len());
}
