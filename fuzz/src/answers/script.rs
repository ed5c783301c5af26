//! A client that gives each scripted answer in place of one real answer to its kind and verb.

use super::Answer;
use crate::api::Verb;
use http::{Method, Request, header::CONTENT_TYPE};
use kube::client::Body;
use podstatus::testing::Resource;
use std::time::Duration;
use tokio::time::Instant;

/// Longer than every answer of a script asking for the longest pause.
pub(super) const PATIENCE: Duration = Duration::from_secs(3600);
/// Beyond what the checks need, with a few more for each bad answer.
const MAX_WRITES: u64 = 60;

pub(super) fn scripted(real: kube::Client, mut script: Vec<Answer>) -> kube::Client {
    let (began, mut writes, mut renewals) = (Instant::now(), 0, 0);
    let service = tower::service_fn(move |request: Request<Body>| {
        let asked = (resource_of(&request), verb_of(&request));
        let count = if asked.0 == Resource::Lease { &mut renewals } else { &mut writes };
        *count += u64::from(request.method() != Method::GET);
        assert!(writes <= MAX_WRITES, "a few bad answers cause a flood of writes");
        assert!(renewals <= MAX_WRITES + began.elapsed().as_secs() / 5, "a flood of renewals");
        let next = script.iter().position(|answer| (answer.resource, answer.verb) == asked);
        let (answer, real) = (next.map(|next| script.remove(next)), real.clone());
        async move {
            match answer {
                Some(answer) => Ok(answer.response()),
                None => real.send(request).await,
            }
        }
    });
    kube::Client::new(service, "default")
}

fn resource_of(request: &Request<Body>) -> Resource {
    let named = |segment| match segment {
        "nodes" => Some(Resource::Node),
        "leases" => Some(Resource::Lease),
        "events" => Some(Resource::Event),
        _ => None,
    };
    request.uri().path().split('/').find_map(named).unwrap_or(Resource::Pod)
}

fn verb_of(request: &Request<Body>) -> Verb {
    let content_type = request.headers().get(CONTENT_TYPE);
    let ends_with = |end: &[u8]| content_type.is_some_and(|it| it.as_bytes().ends_with(end));
    let query = request.uri().query().unwrap_or_default();
    match *request.method() {
        Method::POST => Verb::Create,
        Method::PUT => Verb::Put,
        Method::DELETE => Verb::Delete,
        Method::PATCH if ends_with(b"yaml") => Verb::Apply,
        Method::PATCH if ends_with(b"merge-patch+json") => Verb::MergePatch,
        Method::PATCH => Verb::JsonPatch,
        _ if query.contains("watch=true") => Verb::Watch,
        _ if query.contains("fieldSelector") => Verb::List,
        _ => Verb::Get,
    }
}
