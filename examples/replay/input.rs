//! Turns standard input into commands, each as soon as its last byte is there.

use podstatus::k8s_openapi::api::core::v1::Pod;
use serde_json::{Deserializer, Value};
use std::cell::Cell;
use std::io::{self, BufReader, Read};

pub(crate) enum Command {
    Publish(Vec<Pod>),
    Finish(Pod),
    Force(Pod),
    Forget(Pod),
}

/// Reads to the end, or to the first text that is not JSON. A value that is JSON but no command is
/// reported and passed over.
pub(crate) fn read(input: impl Read, mut act: impl FnMut(Result<Command, String>)) {
    let line = Cell::new(1);
    let text = Text { bytes: decoded(input), line: &line };
    for (value, number) in Deserializer::from_reader(text).into_iter().zip(1..) {
        let locate =
            |problem| format!("input value {number}, which ends at line {}: {problem}", line.get());
        match value {
            Ok(value) => {
                commands(value).into_iter().for_each(|command| act(command.map_err(locate)))
            }
            Err(error) => return act(Err(format!("input value {number} is not JSON: {error}"))),
        }
    }
}

fn commands(mut value: Value) -> Vec<Result<Command, String>> {
    let calls = [
        ("finish", Command::Finish as fn(_) -> _),
        ("force", Command::Force),
        ("forget", Command::Forget),
    ];
    if let Some((name, call)) = calls.into_iter().find(|(name, _)| value.get(name).is_some()) {
        if value.as_object().is_some_and(|fields| fields.len() > 1) {
            return vec![Err(format!("{name:?} must be the only field of its object"))];
        }
        let mut argument = value[name].take();
        argument.as_object_mut().map(|fields| fields.remove("status"));
        return vec![pod(argument).map(call)];
    }
    let items = match value.get_mut("items").map(Value::take).unwrap_or(value) {
        Value::Array(items) => items,
        single => return vec![pod(single).map(|pod| Command::Publish(vec![pod]))],
    };
    let (mut pods, mut results) = (Vec::new(), Vec::new());
    for (item, number) in items.into_iter().zip(1..) {
        match pod(item) {
            Ok(pod) => pods.push(pod),
            Err(problem) => results.push(Err(format!("item {number}: {problem}"))),
        }
    }
    results.push(Ok(Command::Publish(pods)));
    results
}

fn pod(value: Value) -> Result<Pod, String> {
    if !value["metadata"].is_object() {
        return Err("expected a Pod with its metadata, a list of Pods, or finish, force or forget with a Pod".into());
    }
    // A misspelt `status` would otherwise pass for a pod that has none.
    let mut fields = value.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(field) = fields.find(|field| {
        !["apiVersion", "kind", "metadata", "spec", "status"].contains(&field.as_str())
    }) {
        return Err(format!("a Pod has no field {field:?}"));
    }
    let name = value["metadata"]["name"].to_string();
    serde_json::from_value(value).map_err(|error| format!("{name} is not a valid Pod: {error}"))
}

/// Windows PowerShell saves kubectl's output as UTF-16, which a byte order mark announces.
fn decoded(input: impl Read) -> io::Bytes<impl io::BufRead> {
    BufReader::new(
        encoding_rs_io::DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(input),
    )
    .bytes()
}

/// Hands on one byte at a time, and counts the lines.
struct Text<'a, R> {
    bytes: io::Bytes<R>,
    line: &'a Cell<usize>,
}

impl<R: Read> Read for Text<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(first), Some(byte)) = (buffer.first_mut(), self.bytes.next().transpose()?) else {
            return Ok(0);
        };
        self.line.set(self.line.get() + usize::from(byte == b'\n'));
        *first = byte;
        Ok(1)
    }
}
