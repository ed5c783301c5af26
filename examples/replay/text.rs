//! Turns a stream of JSON or YAML into values, each as soon as its end is there.

use crate::limits::{Limited, MAX_STRING_MIB, MAX_TEXT_MIB, exceeded};
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::NonFiniteFloatPolicy;
use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};

/// Passes each value to `act`, with its last line. Text that cannot be read ends the input.
pub(crate) fn for_each_value(
    input: impl Read,
    act: impl FnMut(Value, usize),
) -> Result<(), String> {
    // Windows PowerShell saves kubectl's output as UTF-16, which a byte order mark announces.
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let mut input = BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(input));
    let mut opening = Vec::new();
    let is_json = starts_as_json(&mut input, &mut opening).map_err(unreadable)?;
    let whole = Cursor::new(opening).chain(input);
    if is_json { read_json(whole, act) } else { read_yaml(whole, act) }
}

fn unreadable(error: impl std::fmt::Display) -> String {
    format!("cannot be read: {error}")
}

/// It does if it starts with a bracket, or its first line is JSON. What is read goes to `opening`.
fn starts_as_json(input: &mut impl BufRead, opening: &mut Vec<u8>) -> io::Result<bool> {
    while let Some(&byte) = input.fill_buf()?.first() {
        if matches!(byte, b'{' | b'[') || opening.len() > MAX_STRING_MIB << 20 {
            return Ok(true);
        }
        if !byte.is_ascii_whitespace() {
            break;
        }
        opening.push(byte);
        input.consume(1);
    }
    append_line(input, opening)?;
    let mut values = serde_json::Deserializer::from_slice(opening).into_iter::<IgnoredAny>();
    Ok(values.all(|value| value.is_ok()))
}

/// Returns the line's length, which is 0 at the end of the input.
fn append_line(input: &mut impl BufRead, text: &mut Vec<u8>) -> io::Result<usize> {
    let room = (MAX_TEXT_MIB << 20).saturating_sub(text.len());
    let length = input.take(room as u64 + 1).read_until(b'\n', text)?;
    if length > room {
        return Err(io::Error::other(exceeded(MAX_TEXT_MIB, "MiB of text")));
    }
    Ok(length)
}

fn read_json(input: impl BufRead, mut act: impl FnMut(Value, usize)) -> Result<(), String> {
    let position = Position::default();
    let metered = Metered { bytes: input.bytes(), position: &position };
    for value in serde_json::Deserializer::from_reader(metered).into_iter() {
        match value {
            Ok(Limited(value)) => act(value, position.newlines.get() + 1),
            Err(error) if error.is_io() || error.is_data() => return Err(unreadable(error)),
            Err(error) => return Err(format!("is not JSON: {error}")),
        }
        position.in_value.set(0);
        position.since_quote.set(0);
    }
    Ok(())
}

#[derive(Default)]
struct Position {
    newlines: Cell<usize>,
    in_value: Cell<usize>,
    since_quote: Cell<usize>,
}

/// Hands on one byte at a time, counts the lines, and fails at a limit.
struct Metered<'a, R> {
    bytes: io::Bytes<R>,
    position: &'a Position,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(first) = buffer.first_mut() else { return Ok(0) };
        let Some(byte) = self.bytes.next().transpose()? else { return Ok(0) };
        let Position { newlines, in_value, since_quote } = self.position;
        newlines.set(newlines.get() + usize::from(byte == b'\n'));
        in_value.set(in_value.get() + 1);
        since_quote.set(if byte == b'"' { 0 } else { since_quote.get() + 1 });
        if in_value.get() > MAX_TEXT_MIB << 20 {
            return Err(io::Error::other(exceeded(MAX_TEXT_MIB, "MiB of text")));
        }
        if since_quote.get() > MAX_STRING_MIB << 20 {
            return Err(io::Error::other(exceeded(MAX_STRING_MIB, "MiB between quotation marks")));
        }
        *first = byte;
        Ok(1)
    }
}

/// Splits at the markers first, as kubectl does, since the parser would read past a document's end.
fn read_yaml(mut input: impl BufRead, mut act: impl FnMut(Value, usize)) -> Result<(), String> {
    let mut document = Vec::new();
    let mut lines_before = 0;
    let mut has_content = false;
    for line_number in 1.. {
        let line_start = document.len();
        let is_at_end = append_line(&mut input, &mut document).map_err(unreadable)? == 0;
        let line = &document[line_start..];
        if is_at_end || (has_content && (is_marker(line, b"---") || is_marker(line, b"..."))) {
            let next = document.split_off(line_start);
            match parse_yaml(&document, lines_before)? {
                Value::Null => {}
                value => act(value, line_number - 1),
            }
            has_content = is_marker(&next, b"---");
            document = if has_content { next } else { Vec::new() };
            lines_before = line_number - usize::from(has_content);
        } else {
            // Comments and directives belong to the document after them.
            has_content |= !matches!(line.trim_ascii().first(), None | Some(b'#' | b'%'));
        }
        if is_at_end {
            break;
        }
    }
    Ok(())
}

fn is_marker(line: &[u8], marker: &[u8]) -> bool {
    line.strip_prefix(marker).is_some_and(|rest| rest.first().is_none_or(u8::is_ascii_whitespace))
}

fn parse_yaml(document: &[u8], lines_before: usize) -> Result<Value, String> {
    let options = serde_saphyr::options! {
        // `Limited` counts these itself.
        budget: serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: MAX_TEXT_MIB << 20,
            enforce_alias_anchor_ratio: false,
        },
        // As Kubernetes reads a file mode such as 0644.
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        with_snippet: false,
    };
    let parsed = serde_saphyr::from_slice_with_options(document, options);
    parsed.map(|Limited(value)| value).map_err(|error| {
        let line = error.location().map_or(0, |location| location.line() as usize);
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let in_the_input = format!("line {},", lines_before + line);
        format!(
            "cannot be read as YAML: {}",
            message.replace(&format!("line {line},"), &in_the_input)
        )
    })
}
