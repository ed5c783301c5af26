//! The kinds of request that we make.

use http::Method;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    /// A server-side apply, which takes its fields from other managers by force.
    Apply,
    /// A strategic merge patch.
    MergePatch,
    JsonPatch,
    Create,
    /// Replaces the object, if it is still at the version that the body names.
    Put,
    Get,
    List,
    Watch,
    Delete,
}

impl Verb {
    /// Whether the body is an object, or a change to one, that the server may refuse.
    pub(super) fn writes(self) -> bool {
        !matches!(self, Verb::Get | Verb::List | Verb::Watch | Verb::Delete)
    }

    pub(super) fn method_and_content_type(self) -> (Method, Option<&'static str>) {
        match self {
            Verb::Apply => (Method::PATCH, Some("application/apply-patch+yaml")),
            Verb::MergePatch => (Method::PATCH, Some("application/strategic-merge-patch+json")),
            Verb::JsonPatch => (Method::PATCH, Some("application/json-patch+json")),
            Verb::Create => (Method::POST, Some("application/json")),
            Verb::Put => (Method::PUT, Some("application/json")),
            Verb::Delete => (Method::DELETE, Some("application/json")),
            Verb::Get | Verb::List | Verb::Watch => (Method::GET, None),
        }
    }
}

/// What must be unchanged for the server to accept a patch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Guard {
    /// The whole status. Changes to the metadata do not make the patch fail.
    Status,
    /// The `resourceVersion`, which changes with every change to the object.
    Version,
}
