//! Turns standard input into commands, and passes each command on as soon as its last byte has
//! arrived.

use crate::text::for_each_value;
use podstatus::k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use std::io::Read;

/// This many problems in a row are shown. Any more are only counted.
const PROBLEMS_SHOWN: usize = 5;
/// Longer messages are shortened, since a message can quote a huge input.
const MESSAGE_BYTES: usize = 500;
const MAX_LIST_ITEMS: usize = 50_000;
/// The most memory that one pod, or one batch of a list, is allowed to take, as [`parsed_size`]
/// estimates it.
const MAX_PARSED_MIB: usize = 64;

pub(crate) enum Command {
    Publish(Vec<Pod>),
    Report(Pod),
    Fail(Pod),
    Finish(Pod),
    Force(Pod),
    Forget(Pod),
}

/// Reads to the end, or to the first text that cannot be read. A value that is not a command is
/// reported and skipped.
pub(crate) fn read(input: impl Read, act: impl FnMut(Result<Command, String>)) {
    let mut output = Output { act, problems_in_a_row: 0 };
    let mut number = 1;
    let end = for_each_value(input, |value| {
        for_each_command(value, |command| {
            output.pass_on(command.map_err(|why| format!("input value {number}: {why}")));
        });
        number += 1;
    });
    output.report_unshown_problems();
    if let Err(problem) = end {
        output.pass_on(Err(format!("input value {number} {problem}")));
    }
}

/// Keeps a flood of bad input from becoming a larger flood of messages.
struct Output<F> {
    act: F,
    problems_in_a_row: usize,
}

impl<F: FnMut(Result<Command, String>)> Output<F> {
    fn pass_on(&mut self, command: Result<Command, String>) {
        match command {
            Ok(_) => self.report_unshown_problems(),
            Err(_) => self.problems_in_a_row += 1,
        }
        if self.problems_in_a_row <= PROBLEMS_SHOWN {
            (self.act)(command.map_err(shorten));
        }
    }

    fn report_unshown_problems(&mut self) {
        let unshown = std::mem::take(&mut self.problems_in_a_row).saturating_sub(PROBLEMS_SHOWN);
        if unshown > 0 {
            (self.act)(Err(format!("and {unshown} more values or items that are not understood")));
        }
    }
}

/// Cuts the middle out of a long message. The end is kept, since the reason and the position come
/// after the quoted input.
fn shorten(message: String) -> String {
    if message.len() <= MESSAGE_BYTES {
        return message;
    }
    let head = &message[..message.floor_char_boundary(MESSAGE_BYTES / 2)];
    let tail = &message[message.ceil_char_boundary(message.len() - MESSAGE_BYTES / 2)..];
    format!("{head} … {tail}")
}

fn for_each_command(value: &RawValue, mut act: impl FnMut(Result<Command, String>)) {
    #[derive(Deserialize)]
    struct List<'a> {
        #[serde(borrow)]
        items: &'a RawValue,
    }

    let list = match serde_json::from_str(value.get()) {
        Ok(List { items }) if value.get().starts_with('{') => items,
        _ => value,
    };
    match list.get().strip_prefix('[') {
        Some(items) => for_each_batch(items, act),
        None => act(parse(value).and_then(command)),
    }
}

fn command(mut value: Value) -> Result<Command, String> {
    let calls = [
        ("report", Command::Report as fn(_) -> _),
        ("fail", Command::Fail),
        ("finish", Command::Finish),
        ("force", Command::Force),
        ("forget", Command::Forget),
    ];
    let Some((name, call)) = calls.into_iter().find(|(name, _)| value.get(name).is_some()) else {
        return pod(value).map(|pod| Command::Publish(vec![pod]));
    };
    if value.as_object().is_some_and(|fields| fields.len() > 1) {
        return Err(format!("{name:?} must be the only field of its object"));
    }
    let mut argument = value[name].take();
    if !["report", "fail"].contains(&name) {
        argument.as_object_mut().map(|fields| fields.remove("status"));
    }
    pod(argument).map(call)
}

/// `items` is a valid JSON array, without its opening bracket.
fn for_each_batch(items: &str, mut act: impl FnMut(Result<Command, String>)) {
    if split(items).nth(MAX_LIST_ITEMS).is_some() {
        return act(Err(format!("it is over the limit of {MAX_LIST_ITEMS} items in a list")));
    }
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    for (item, number) in split(items).zip(1..) {
        match parse(item).and_then(pod) {
            Ok(pod) => {
                batch.push(pod);
                batch_bytes += parsed_size(item);
            }
            Err(problem) => act(Err(format!("item {number}: {problem}"))),
        }
        if batch_bytes >= MAX_PARSED_MIB << 20 {
            act(Ok(Command::Publish(std::mem::take(&mut batch))));
            batch_bytes = 0;
        }
    }
    act(Ok(Command::Publish(batch)));
}

fn split(mut items: &str) -> impl Iterator<Item = &RawValue> {
    std::iter::from_fn(move || {
        let mut rest = serde_json::Deserializer::from_str(items).into_iter();
        let item = rest.next()?.ok()?;
        // Past the comma, or the closing bracket.
        items = items[rest.byte_offset()..].trim_start().get(1..)?;
        Some(item)
    })
}

/// Estimates the memory that `value` takes once it is parsed. The length of its text says little,
/// because a struct has room for all its fields: `{}` takes 2 KB as a `Container`.
fn parsed_size(value: &RawValue) -> usize {
    let size = |byte| match byte {
        b'{' => 2048,
        b'[' | b',' => 64,
        _ => 1,
    };
    value.get().bytes().map(size).sum()
}

fn parse(value: &RawValue) -> Result<Value, String> {
    if parsed_size(value) > MAX_PARSED_MIB << 20 {
        return Err(format!("it is over the limit of {MAX_PARSED_MIB} MiB of memory for a pod"));
    }
    serde_json::from_str(value.get()).map_err(|error| error.to_string())
}

fn pod(value: Value) -> Result<Pod, String> {
    if !value["metadata"].is_object() {
        return Err("expected a Pod with its metadata, a list of Pods, or report, fail, finish, force or forget with a Pod".into());
    }
    // A misspelt `status` would otherwise be read as a pod with no status.
    let mut fields = value.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(field) = fields.find(|field| {
        !["apiVersion", "kind", "metadata", "spec", "status"].contains(&field.as_str())
    }) {
        return Err(format!("a Pod has no field {field:?}"));
    }
    let name = value["metadata"]["name"].to_string();
    serde_json::from_value(value)
        .map_err(|error| format!("{name} cannot be read as a Pod: {error}"))
}
