/// Why an engine or a writer could not start, or could not take a new setting.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A setting makes no sense.
    #[error("the setting `{setting}` must be {expected}")]
    #[non_exhaustive]
    Invalid {
        /// The setting's name.
        setting: &'static str,
        /// The values that the setting accepts.
        expected: &'static str,
    },
    /// There is no tokio runtime on this thread, or it has no timer.
    #[error("no tokio runtime: start from within one that has its timer enabled")]
    NoRuntime,
    /// The client for the destination could not be built.
    #[error("cannot build a client from this configuration: {0}")]
    Client(super::Cause),
    /// The writer already has a node of this name.
    #[error("node {node:?} was added before; shut it down first")]
    #[non_exhaustive]
    NodeExists {
        /// The node's name.
        node: String,
    },
    /// The writer was shut down.
    #[error("the writer is shut down")]
    ShutDown,
}

impl ConfigError {
    pub(crate) fn check(
        holds: bool,
        setting: &'static str,
        expected: &'static str,
    ) -> Result<(), Self> {
        holds.then_some(()).ok_or(Self::Invalid { setting, expected })
    }
}
