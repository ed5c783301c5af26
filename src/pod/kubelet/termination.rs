//! The limits on a container's termination message.

/// How much is kept from the end of the termination file.
const FILE_BYTES: usize = 4096;
/// How much is kept from the end of the log, in bytes and in lines. The smaller limit applies.
const LOG_BYTES: usize = 2048;
const LOG_LINES: usize = 80;

/// The sources from which [`termination_message`] makes a container's message: its termination
/// file, and optionally its log.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct TerminationSources<'a> {
    file: &'a [u8],
    fallback: &'a [u8],
}

impl<'a> TerminationSources<'a> {
    /// The contents of the container's termination file, or at least its last 4096 bytes.
    pub fn file(contents: &'a [u8]) -> Self {
        Self { file: contents, fallback: &[] }
    }

    /// Adds the end of the container's log. The log is used only if the container failed and its
    /// `terminationMessagePolicy` is `FallbackToLogsOnError`.
    pub fn log(mut self, log: &'a [u8], exit_code: i32, policy: Option<&str>) -> Self {
        if exit_code != 0 && policy == Some("FallbackToLogsOnError") {
            self.fallback = log;
        }
        self
    }
}

/// The last 4096 bytes of the termination file or, if that is empty, the last 80 lines or 2048
/// bytes of the log, whichever is shorter. Bytes that are not UTF-8 become U+FFFD.
///
/// ```
/// use podstatus::status::{TerminationSources, termination_message};
///
/// let sources = TerminationSources::file(b"").log(b"out of memory\n", 1, Some("FallbackToLogsOnError"));
/// assert_eq!(termination_message(sources), "out of memory\n");
/// ```
pub fn termination_message(sources: TerminationSources<'_>) -> String {
    if !sources.file.is_empty() {
        return tail(sources.file, FILE_BYTES);
    }
    let log = tail(sources.fallback, LOG_BYTES);
    let lines = log.split_inclusive('\n');
    lines.clone().skip(lines.count().saturating_sub(LOG_LINES)).collect()
}

fn tail(bytes: &[u8], limit: usize) -> String {
    // Decode a few bytes more than needed, so that a character cut in two falls outside the result.
    let text = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(limit + 3)..]);
    text[text.ceil_char_boundary(text.len().saturating_sub(limit))..].to_owned()
}
