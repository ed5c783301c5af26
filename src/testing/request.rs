//! What an HTTP request asks for.

use std::{collections::BTreeMap, str::FromStr};

use bytes::Bytes;
use http::{HeaderName, Method, header, request::Parts};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{pod::PodKey, refusal::Refusal};

const MAX_BODY_BYTES: usize = 3 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verb {
    Create,
    Get,
    List,
    Watch,
    Update,
    Patch,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Resource {
    Pod,
    Status,
    EphemeralContainers,
    Resize,
}

impl Resource {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pod => "pods",
            Self::Status => "pods/status",
            Self::EphemeralContainers => "pods/ephemeralcontainers",
            Self::Resize => "pods/resize",
        }
    }
}

#[derive(Debug)]
pub(super) struct Request {
    pub(super) verb: Verb,
    pub(super) resource: Resource,
    /// A part that the path does not give is empty.
    pub(super) key: PodKey,
    pub(super) body: Bytes,
    query: BTreeMap<String, String>,
    head: Parts,
}

impl Request {
    /// Also takes what the stand-in does not support.
    pub(super) fn identify(head: Parts, body: Bytes) -> Result<Self, Refusal> {
        let (key, resource) = parse_path(head.uri.path()).ok_or_else(Refusal::no_such_resource)?;
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query = query.into_owned().filter(|(_, value)| !value.is_empty()).collect();
        let mut request = Self { verb: Verb::Get, resource, key, body, query, head };
        request.verb = request.parse_verb().ok_or_else(Refusal::method_not_allowed)?;
        Ok(request)
    }

    pub(super) fn parse(head: Parts, body: Bytes) -> Result<Self, Refusal> {
        let request = Self::identify(head, body)?;
        for name in ["labelSelector", "dryRun", "sendInitialEvents", "continue"] {
            if request.parameter(name).is_some() {
                return Err(Refusal::unsupported(name));
            }
        }
        if request.body.len() > MAX_BODY_BYTES {
            return Err(Refusal::body_too_large(MAX_BODY_BYTES));
        }
        Ok(request)
    }

    fn parse_verb(&self) -> Option<Verb> {
        let names_a_pod = !self.key.name.is_empty();
        Some(match (&self.head.method, names_a_pod) {
            (&Method::GET, false) if self.flag("watch") => Verb::Watch,
            (&Method::GET, false) => Verb::List,
            (&Method::POST, false) if !self.key.namespace.is_empty() => Verb::Create,
            (&Method::GET, true) => Verb::Get,
            (&Method::PUT, true) => Verb::Update,
            (&Method::PATCH, true) => Verb::Patch,
            (&Method::DELETE, true) if self.resource == Resource::Pod => Verb::Delete,
            _ => return None,
        })
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.parameter(name)
            .is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let parse = |value: &str| {
            let invalid = |_| {
                Refusal::bad_request(format!("{name}: Invalid value: {value:?}: invalid syntax"))
            };
            value.parse().map_err(invalid)
        };
        self.parameter(name).map(parse).transpose()
    }

    fn header(&self, name: HeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub(super) fn media_type(&self) -> &str {
        self.header(header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim()
    }

    pub(super) fn wants_metadata_only(&self) -> bool {
        self.header(header::ACCEPT).contains("as=PartialObjectMetadata")
    }

    pub(super) fn manager(&self) -> &str {
        let product =
            || self.header(header::USER_AGENT).split('/').next().filter(|name| !name.is_empty());
        self.parameter("fieldManager").or_else(product).unwrap_or("unknown")
    }

    pub(super) fn json_object(&self) -> Result<Value, Refusal> {
        if self.media_type().ends_with("cbor") {
            return Err(Refusal::unsupported_media_type());
        }
        serde_json::from_slice(&self.body).map(Value::Object).map_err(Refusal::bad_request)
    }

    pub(super) fn selector(&self) -> Result<Selector, Refusal> {
        let terms = self.parameter("fieldSelector").unwrap_or_default().split(',');
        let mut terms = terms
            .filter(|term| !term.is_empty())
            .map(Term::parse)
            .collect::<Result<Vec<_>, _>>()?;
        if !self.key.namespace.is_empty() {
            terms.push(Term {
                field: Selectable::Namespace,
                equal: true,
                value: self.key.namespace.clone(),
            });
        }
        Ok(Selector(terms))
    }
}

pub(super) fn is_served(path: &str) -> bool {
    parse_path(path).is_some()
}

fn parse_path(path: &str) -> Option<(PodKey, Resource)> {
    let segments: Vec<_> =
        path.strip_prefix("/api/v1/")?.trim_end_matches('/').split('/').collect();
    let (namespace, name, resource) = match *segments.as_slice() {
        ["pods"] => ("", "", Resource::Pod),
        ["namespaces", namespace, "pods"] => (namespace, "", Resource::Pod),
        ["namespaces", namespace, "pods", name] => (namespace, name, Resource::Pod),
        ["namespaces", namespace, "pods", name, subresource] => match subresource {
            "status" => (namespace, name, Resource::Status),
            "ephemeralcontainers" => (namespace, name, Resource::EphemeralContainers),
            "resize" => (namespace, name, Resource::Resize),
            _ => return None,
        },
        _ => return None,
    };
    let decode = |segment| percent_decode_str(segment).decode_utf8_lossy();
    Some((PodKey::new(&decode(namespace), &decode(name)), resource))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Selectable {
    Name,
    Namespace,
    Node,
}

#[derive(Debug)]
struct Term {
    field: Selectable,
    equal: bool,
    value: String,
}

impl Term {
    fn parse(term: &str) -> Result<Self, Refusal> {
        let (field, value) = term.split_once('=').ok_or_else(|| {
            Refusal::bad_request(format!("invalid selector: '{term}'; can't understand '{term}'"))
        })?;
        let equal = !field.ends_with('!');
        let field = match field.trim_end_matches('!') {
            "metadata.name" => Selectable::Name,
            "metadata.namespace" => Selectable::Namespace,
            "spec.nodeName" => Selectable::Node,
            other => {
                return Err(Refusal::bad_request(format!("field label not supported: {other}")));
            }
        };
        Ok(Self { field, equal, value: value.trim_start_matches('=').to_owned() })
    }
}

/// The pods that a list or a watch covers.
#[derive(Debug)]
pub(super) struct Selector(Vec<Term>);

impl Selector {
    pub(super) fn matches(&self, key: &PodKey, node: &str) -> bool {
        self.0.iter().all(|term| {
            let actual = match term.field {
                Selectable::Name => &key.name,
                Selectable::Namespace => &key.namespace,
                Selectable::Node => node,
            };
            (actual == term.value) == term.equal
        })
    }

    pub(super) fn required_value(&self, field: Selectable) -> Option<&str> {
        self.0.iter().find(|term| term.field == field && term.equal).map(|term| term.value.as_str())
    }
}
