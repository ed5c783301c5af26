//! The ways in which JSON can fail to fit the schema of a pod's status.

use std::fmt;

use serde_json::Value;

use super::status_error::StatusError;

#[derive(Debug)]
pub(super) enum Mismatch {
    /// The field at `path` has the wrong type, is unknown, or repeats a key in a list.
    Structure { path: String, problem: String },
    /// A time or a quantity cannot be parsed.
    Syntax(String),
}

impl Mismatch {
    pub(super) fn structural(problem: String) -> Self {
        Self::Structure { path: String::new(), problem }
    }

    pub(super) fn wrong_type(expected: &str, found: &Value) -> Self {
        Self::structural(format!("expected {expected}, got {found}"))
    }

    pub(super) fn unparsable(problem: String) -> Self {
        Self::Syntax(problem)
    }

    /// Puts `parent` in front of the path of the field at fault.
    pub(super) fn within(mut self, parent: &str) -> Self {
        if let Self::Structure { path, .. } = &mut self {
            path.insert_str(0, parent);
        }
        self
    }

    /// The message that the server's JSON decoder gives, for a write that is not an apply. Unlike
    /// the real server, this names only the first unknown field.
    pub(super) fn in_a_decoders_words(&self) -> String {
        match self {
            Self::Structure { path, problem } if problem == "field not declared in schema" => {
                format!("strict decoding error: unknown field {:?}", path.trim_start_matches('.'))
            }
            _ => self.to_string(),
        }
    }

    /// The answer to an apply whose body has this mismatch. The server answers with 500, although
    /// no retry can help.
    pub(super) fn refuse_apply(&self, pod: &str) -> StatusError {
        StatusError::internal(match self {
            Self::Structure { .. } => {
                format!("failed to create typed patch object ({pod}; /v1, Kind=Pod): {self}")
            }
            Self::Syntax(_) => format!(
                "failed to convert new object ({pod}; /v1, Kind=Pod) to proper version: \
                 unable to convert unstructured object to /v1, Kind=Pod: {self}"
            ),
        })
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Structure { path, problem } => write!(f, "{path}: {problem}"),
            Self::Syntax(problem) => f.write_str(problem),
        }
    }
}
