//! Wrappers for the calls into a container runtime, any of which may fail, hang or panic.

use super::runtime::RuntimeError;
use futures_util::FutureExt;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// A call that takes this long gets a warning or is failed. The value is the kubelet's
/// `runtimeRequestTimeout`.
const SLOW: Duration = Duration::from_secs(120);
/// The wait before a failed call is repeated. It doubles after each failure, up to
/// `MAX_RETRY_DELAY`.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

/// Turns a panic into an error. Give it an `async` block, so that a method which panics before it
/// returns its future is covered too.
pub(super) async fn catch_panic<T>(call: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(call).catch_unwind().await.map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or(panic.downcast_ref::<&str>().copied());
        format!("the runtime panicked: {}", text.unwrap_or("it gave no message"))
    })
}

/// Turns an error or a panic into its text.
pub(super) async fn attempt<T>(
    call: impl Future<Output = Result<T, RuntimeError>>,
) -> Result<T, String> {
    catch_panic(async { call.await.map_err(|error| error.to_string()) }).await?
}

/// Awaits `call` for as long as it takes, and warns every two minutes that it has not answered.
pub(super) async fn warn_if_slow<T>(call: impl Future<Output = T>, warn: impl Fn(&str)) -> T {
    let mut call = pin!(call);
    loop {
        match timeout(SLOW, &mut call).await {
            Ok(answer) => return answer,
            Err(_) => warn("the runtime has not answered for two minutes"),
        }
    }
}

/// Fails a call that has not answered after two minutes.
pub(super) async fn limit<T>(
    call: impl Future<Output = Result<T, RuntimeError>>,
) -> Result<T, RuntimeError> {
    timeout(SLOW, call).await.map_err(|_| "the runtime did not answer within two minutes")?
}

/// Repeats a call until it succeeds, and warns of each failure.
pub(super) async fn retry<T, F: Future<Output = Result<T, RuntimeError>>>(
    call: impl Fn() -> F,
    warn: impl Fn(&str),
) -> T {
    let mut delay = FIRST_RETRY;
    loop {
        match attempt(async { call().await }).await {
            Ok(answer) => return answer,
            Err(why) => warn(&why),
        }
        sleep(delay).await;
        delay = (delay * 2).min(MAX_RETRY_DELAY);
    }
}
