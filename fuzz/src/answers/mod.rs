//! Gives a script of answers to single requests, and then to a running writer.
//!
//! The input is text, so that a captured answer can be added to the corpus. A line `---` separates
//! the answers, and each starts with a line `VERB CODE [RETRY-AFTER]`. The verb is about a pod,
//! unless `node-`, `lease-` or `event-` comes before it.

mod requests;
mod running;
mod script;
mod whole_node;

use crate::api::Verb;
use http::{HeaderValue, Response, StatusCode, header::RETRY_AFTER};
use kube::client::Body;
use podstatus::testing::Resource;

const MAX_ANSWERS: usize = 8;
const SEPARATOR: &[u8] = b"\n---\n";
const NODE: &str = "node-a";

/// Panics if an answer causes a panic, a verdict without evidence, a flood or a lost status.
pub fn check(input: &[u8]) {
    let script: Vec<_> = sections(input).filter_map(Answer::parse).take(MAX_ANSWERS).collect();
    let (of_pods, others): (Vec<_>, Vec<_>) =
        script.into_iter().partition(|answer| answer.resource == Resource::Pod);
    crate::on_paused_clock(async {
        for answer in &of_pods {
            requests::check(answer).await;
        }
        if !of_pods.is_empty() {
            running::check(of_pods).await;
        }
        if !others.is_empty() {
            whole_node::check(others).await;
        }
    });
}

fn sections(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let all = rest?;
        let end = all.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        rest = end.map(|end| &all[end + SEPARATOR.len()..]);
        Some(&all[..end.unwrap_or(all.len())])
    })
}

#[derive(Clone)]
struct Answer {
    resource: Resource,
    verb: Verb,
    code: StatusCode,
    retry_after: Option<HeaderValue>,
    body: Vec<u8>,
}

impl Answer {
    fn parse(section: &[u8]) -> Option<Self> {
        let mut parts = section.splitn(2, |byte| *byte == b'\n');
        let mut head = parts.next()?.splitn(3, |byte| *byte == b' ');
        let word = head.next()?;
        let kinds =
            [("node-", Resource::Node), ("lease-", Resource::Lease), ("event-", Resource::Event)];
        let named = |(prefix, kind): (&str, _)| Some((kind, word.strip_prefix(prefix.as_bytes())?));
        let (resource, verb) = kinds.into_iter().find_map(named).unwrap_or((Resource::Pod, word));
        let verb = match verb {
            b"create" => Verb::Create,
            b"put" => Verb::Put,
            b"apply" => Verb::Apply,
            b"patch" => Verb::JsonPatch,
            b"merge" => Verb::MergePatch,
            b"get" => Verb::Get,
            b"list" => Verb::List,
            b"watch" => Verb::Watch,
            b"delete" => Verb::Delete,
            _ => return None,
        };
        Some(Self {
            resource,
            verb,
            code: StatusCode::from_bytes(head.next()?).ok()?,
            retry_after: head.next().and_then(|value| HeaderValue::from_bytes(value).ok()),
            body: parts.next().unwrap_or_default().to_vec(),
        })
    }

    fn response(&self) -> Response<Body> {
        let mut response = Response::new(Body::from(self.body.clone()));
        *response.status_mut() = self.code;
        response.headers_mut().extend(self.retry_after.clone().map(|value| (RETRY_AFTER, value)));
        response
    }

    /// Whether only a proxy can have sent it, so that it says nothing about any object.
    fn is_noise(&self) -> bool {
        let may_be_json = self.body.iter().any(|byte| matches!(byte, b'{' | b'['));
        !may_be_json && self.code != StatusCode::PAYLOAD_TOO_LARGE
    }
}
