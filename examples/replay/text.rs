//! Splits a stream of JSON or YAML into values, and passes each value on as soon as its end has
//! arrived.

use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use serde_saphyr::NonFiniteFloatPolicy;
use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, Read};

const MAX_VALUE_MIB: usize = 64;
/// The most keys, values and collections in one YAML document, which is enough for about 3,000
/// pods. The parser holds a whole document in memory.
const MAX_YAML_NODES: usize = 1_500_000;

/// Passes each value to `act` as JSON. Text that cannot be read ends the input.
pub(crate) fn for_each_value(
    input: impl Read,
    mut act: impl FnMut(&RawValue),
) -> Result<(), String> {
    // Windows PowerShell saves kubectl's output as UTF-16, which a byte order mark announces.
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let text = decoder.utf8_passthru(true).strip_bom(true).build(input);
    let bytes = Cell::new(0);
    let mut input = BufReader::new(Capped { text, bytes: &bytes });
    let act = |value: &RawValue| {
        bytes.set(0);
        act(value);
    };
    let mut opening = Vec::new();
    let is_json = starts_as_json(&mut input, &mut opening).map_err(unreadable)?;
    let whole = Cursor::new(opening).chain(input);
    if is_json { read_json(whole, act) } else { read_yaml(whole, act) }
}

fn unreadable(error: impl std::fmt::Display) -> String {
    format!("cannot be read: {error}")
}

/// A reader that fails once `bytes` is over `MAX_VALUE_MIB`. `bytes` is reset after each value.
struct Capped<'a, R> {
    text: R,
    bytes: &'a Cell<usize>,
}

impl<R: Read> Read for Capped<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes.get() > MAX_VALUE_MIB << 20 {
            return Err(io::Error::other(format!("it is over the limit of {MAX_VALUE_MIB} MiB")));
        }
        self.text.read(buffer).inspect(|length| self.bytes.set(self.bytes.get() + length))
    }
}

/// Whether the input starts with a bracket, or its first line is JSON. The bytes that are consumed
/// to find out are appended to `opening`.
fn starts_as_json(input: &mut impl BufRead, opening: &mut Vec<u8>) -> io::Result<bool> {
    while let Some(&byte) = input.fill_buf()?.first() {
        match byte {
            b'{' | b'[' => return Ok(true),
            _ if byte.is_ascii_whitespace() => opening.push(byte),
            _ => break,
        }
        input.consume(1);
    }
    input.read_until(b'\n', opening)?;
    let mut values = serde_json::Deserializer::from_slice(opening).into_iter::<IgnoredAny>();
    Ok(values.all(|value| value.is_ok()))
}

fn read_json(input: impl BufRead, mut act: impl FnMut(&RawValue)) -> Result<(), String> {
    for value in serde_json::Deserializer::from_reader(input).into_iter::<Box<RawValue>>() {
        match value {
            Ok(value) => act(&value),
            Err(error) if error.is_io() => return Err(unreadable(error)),
            Err(error) => return Err(format!("is not JSON: {error}")),
        }
    }
    Ok(())
}

/// Splits the input at the markers `---` and `...` first, as kubectl does, since the parser would
/// read past a document's end.
fn read_yaml(mut input: impl BufRead, mut act: impl FnMut(&RawValue)) -> Result<(), String> {
    let mut document = Vec::new();
    let mut lines_before = 0;
    let mut has_content = false;
    for line_number in 1.. {
        let line_start = document.len();
        let is_at_end = input.read_until(b'\n', &mut document).map_err(unreadable)? == 0;
        let line = &document[line_start..];
        if is_at_end || (has_content && (is_marker(line, b"---") || is_marker(line, b"..."))) {
            let next = document.split_off(line_start);
            parse_yaml(&document, lines_before)?.inspect(|value| act(value));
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

/// `None` for an empty document.
fn parse_yaml(document: &[u8], lines_before: usize) -> Result<Option<Box<RawValue>>, String> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: 2 * MAX_YAML_NODES,
            max_nodes: MAX_YAML_NODES,
            enforce_alias_anchor_ratio: false,
        },
        // Kubernetes reads a file mode such as 0644 as octal.
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    let value: Value =
        serde_saphyr::from_slice_with_options(document, options).map_err(|error| {
            let line = error.location().map_or(0, |location| location.line() as usize);
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let in_the_input = format!("line {},", lines_before + line);
            let message = message.replace(&format!("line {line},"), &in_the_input);
            format!("cannot be read as YAML: {message}")
        })?;
    if has_lost_text(&value) {
        return Err("has a number that is out of range; quote it if it is text".into());
    }
    (!value.is_null()).then(|| to_raw_value(&value)).transpose().map_err(unreadable)
}

/// kubectl does not quote a commit hash such as 12e4567, and the parser takes that for a number and
/// turns it into `.inf`. This matters only in the parts of a pod that are written to the server or
/// that identify the pod.
fn has_lost_text(value: &Value) -> bool {
    match value {
        Value::String(text) => matches!(&**text, ".inf" | "-.inf" | ".nan"),
        Value::Array(items) => items.iter().any(has_lost_text),
        Value::Object(fields) => fields.iter().any(|(name, value)| {
            !matches!(&**name, "labels" | "annotations" | "spec") && has_lost_text(value)
        }),
        _ => false,
    }
}
