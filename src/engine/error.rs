use std::sync::Arc;

/// A sink's own error, shared among everyone who waits for the write.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// Why a value was not written.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The sink refused this value. A later value is tried as usual.
    #[error("refused: {0}")]
    Refused(Cause),
    /// The sink found that the key's destination no longer exists, so the key was removed.
    #[error("gone: {0}")]
    Gone(Cause),
    /// The key was removed. Register it again to publish more.
    #[error("the key was removed")]
    Removed,
    /// The engine, or the key's group, was shut down or dropped.
    #[error("the engine is shut down")]
    ShutDown,
    /// The value is still waiting to be written. If an attempt has failed, this has the latest
    /// cause.
    #[error("not written yet{}", .0.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default())]
    Pending(Option<Cause>),
}

/// The cause that is recorded when the sink panics during an attempt, and so returns no outcome.
#[derive(Debug, thiserror::Error)]
#[error("the sink panicked")]
pub(super) struct Panicked;
