//! The limits on a container's termination message.

const FILE_BYTES: usize = 4096;
const LOG_BYTES: usize = 2048;
const LOG_LINES: usize = 80;

/// What a runtime has to make a [`termination_message`] from.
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

    /// The end of the container's log. It counts only if the container failed and its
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
    // A few bytes more than needed, so that a character cut in two falls outside the result.
    let text = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(limit + 3)..]);
    text[text.ceil_char_boundary(text.len().saturating_sub(limit))..].to_owned()
}
