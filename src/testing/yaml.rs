//! The server reads the body of an apply as YAML, even if it is JSON. A YAML parser refuses or
//! alters some characters that JSON allows, and this module does the same.

use std::fmt::Display;

use serde_json::Value;

use super::status_error::StatusError;

const NEXT_LINE: char = '\u{85}';

pub(super) fn parse(body: &[u8]) -> Result<Value, StatusError> {
    let text = str::from_utf8(body).map_err(|_| refuse("invalid leading UTF-8 octet"))?;
    if has_escaped_surrogate(text) {
        return Err(refuse("found invalid Unicode character escape code"));
    }
    let parsed = if text.is_ascii() && !body.contains(&0x7f) {
        serde_json::from_str(text)
    } else if text.contains(is_unprintable) {
        return Err(refuse("control characters are not allowed"));
    } else {
        serde_json::from_str(&fold_line_breaks(text))
    };
    parsed.map(Value::Object).map_err(refuse)
}

fn refuse(why: impl Display) -> StatusError {
    StatusError::bad_request(format!(
        "error decoding YAML: error converting YAML to JSON: yaml: {why}"
    ))
}

fn is_unprintable(character: char) -> bool {
    matches!(character, '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}') && character != NEXT_LINE
}

fn is_line_break(character: char) -> bool {
    matches!(character, NEXT_LINE | '\u{2028}' | '\u{2029}')
}

fn has_escaped_surrogate(mut text: &str) -> bool {
    while let Some((_, escape)) = text.split_once('\\') {
        let code = escape
            .strip_prefix('u')
            .and_then(|digits| u16::from_str_radix(digits.get(..4)?, 16).ok());
        if matches!(code, Some(0xd800..=0xdfff)) {
            return true;
        }
        text = escape.strip_prefix('\\').unwrap_or(escape);
    }
    false
}

/// Folds line breaks as YAML does in a quoted string. The spaces around a run of line breaks are
/// dropped. If the run starts with U+0085, that character becomes a space when it is the whole run,
/// and is dropped otherwise. Any later U+0085 in the run becomes a newline.
fn fold_line_breaks(mut text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    while let Some((before, rest)) =
        text.find(is_line_break).and_then(|index| text.split_at_checked(index))
    {
        folded.push_str(before.trim_end_matches(' '));
        text = rest.trim_start_matches(|character| character == ' ' || is_line_break(character));
        let breaks = rest.strip_suffix(text).unwrap_or_default().replace(' ', "");
        match breaks.strip_prefix(NEXT_LINE) {
            Some("") => folded.push(' '),
            later => folded.push_str(&later.unwrap_or(&breaks).replace(NEXT_LINE, "\\n")),
        }
    }
    folded + text
}
