//! Which names are safe to put in a URL.

/// Whether `text` can be the name of an object or a namespace.
///
/// Escaping is not enough to make other text safe. The server decodes a URL before it splits it, so
/// an escaped `/` would still start a new path segment, and an escaped `,` a new selector term.
pub(crate) fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    !matches!(text, "" | "." | "..") && text.len() <= 253 && text.bytes().all(is_allowed)
}
