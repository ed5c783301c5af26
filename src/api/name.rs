/// Whether `text` can name an object or a namespace. Escaping alone would not keep any other
/// text to one segment of a path or one term of a selector, since the server decodes first.
pub(crate) fn is_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    !matches!(text, "" | "." | "..") && text.len() <= 253 && text.bytes().all(is_allowed)
}
