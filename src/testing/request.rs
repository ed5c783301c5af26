//! What an HTTP request asks for.

use std::{collections::BTreeMap, str::FromStr};

use bytes::Bytes;
use http::{HeaderName, Method, header, request::Parts};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{
    json::text,
    object::{Definition, ObjectKey},
    resource::Resource,
    status_error::StatusError,
};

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

/// What a request addresses: the whole object, or one of its subresources.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Part {
    Whole,
    Status,
    EphemeralContainers,
    Resize,
}

impl Part {
    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Whole => "",
            Self::Status => "/status",
            Self::EphemeralContainers => "/ephemeralcontainers",
            Self::Resize => "/resize",
        }
    }
}

#[derive(Debug)]
pub(super) struct Request {
    pub(super) verb: Verb,
    pub(super) part: Part,
    /// The object that the path names. The name or the namespace is empty if the path does not give
    /// it.
    pub(super) key: ObjectKey,
    pub(super) body: Bytes,
    query: BTreeMap<String, String>,
    head: Parts,
}

impl Request {
    /// Reads the path and the verb. Unlike `parse`, this accepts options that the stand-in does not
    /// support.
    pub(super) fn identify(head: Parts, body: Bytes) -> Result<Self, StatusError> {
        let (key, part) = parse_path(head.uri.path()).ok_or_else(StatusError::no_such_resource)?;
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query = query.into_owned().filter(|(_, value)| !value.is_empty()).collect();
        let mut request = Self { verb: Verb::Get, part, key, body, query, head };
        request.verb = request.parse_verb().ok_or_else(StatusError::method_not_allowed)?;
        Ok(request)
    }

    pub(super) fn parse(head: Parts, body: Bytes) -> Result<Self, StatusError> {
        let request = Self::identify(head, body)?;
        for name in ["labelSelector", "dryRun", "sendInitialEvents", "continue"] {
            if request.parameter(name).is_some() {
                return Err(StatusError::unsupported(name));
            }
        }
        if request.body.len() > MAX_BODY_BYTES {
            return Err(StatusError::body_too_large(MAX_BODY_BYTES));
        }
        Ok(request)
    }

    fn parse_verb(&self) -> Option<Verb> {
        let names_one = !self.key.name.is_empty();
        let has_scope = !self.key.namespace.is_empty() || self.key.resource == Resource::Node;
        Some(match (&self.head.method, names_one) {
            (&Method::GET, false) if self.flag("watch") => Verb::Watch,
            (&Method::GET, false) => Verb::List,
            (&Method::POST, false) if has_scope => Verb::Create,
            (&Method::GET, true) => Verb::Get,
            (&Method::PUT, true) => Verb::Update,
            (&Method::PATCH, true) => Verb::Patch,
            (&Method::DELETE, true) if self.part == Part::Whole => Verb::Delete,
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

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, StatusError> {
        let parse = |value: &str| {
            let invalid = |_| {
                StatusError::bad_request(format!(
                    "{name}: Invalid value: {value:?}: invalid syntax"
                ))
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

    /// The request's field manager: the parameter `fieldManager`, or else the product name in
    /// `User-Agent`.
    pub(super) fn manager(&self) -> &str {
        let product =
            || self.header(header::USER_AGENT).split('/').next().filter(|name| !name.is_empty());
        self.parameter("fieldManager").or_else(product).unwrap_or("unknown")
    }

    pub(super) fn json_object(&self) -> Result<Value, StatusError> {
        if self.media_type().ends_with("cbor") {
            return Err(StatusError::unsupported_media_type());
        }
        serde_json::from_slice(&self.body).map(Value::Object).map_err(StatusError::bad_request)
    }

    pub(super) fn selector(&self) -> Result<Selector, StatusError> {
        let terms = self.parameter("fieldSelector").unwrap_or_default().split(',');
        let mut terms = terms
            .filter(|term| !term.is_empty())
            .map(|term| Term::parse(self.key.resource, term))
            .collect::<Result<Vec<_>, _>>()?;
        if !self.key.namespace.is_empty() {
            terms.push(Term {
                field: Selectable::Namespace,
                equal: true,
                value: self.key.namespace.clone(),
            });
        }
        Ok(Selector { resource: self.key.resource, terms })
    }
}

pub(super) fn is_about_pods(path: &str) -> bool {
    parse_path(path).is_some_and(|(key, _)| key.resource == Resource::Pod)
}

fn parse_path(path: &str) -> Option<(ObjectKey, Part)> {
    let (api, rest) =
        path.strip_prefix("/api/").or(path.strip_prefix("/apis/"))?.split_once("v1/")?;
    let segments: Vec<_> = rest.trim_end_matches('/').split('/').collect();
    let (namespace, plural, rest) = match segments.as_slice() {
        ["namespaces", namespace, plural, rest @ ..] if *plural != "nodes" => {
            (*namespace, plural, rest)
        }
        [plural, rest @ ..] if *plural == "nodes" || rest.is_empty() => ("", plural, rest),
        _ => return None,
    };
    let resource = Resource::ALL.into_iter().find(|resource| {
        resource.plural() == *plural && resource.group() == api.trim_end_matches('/')
    })?;
    let (name, part) = match (resource, rest) {
        (_, []) => ("", Part::Whole),
        (_, [name]) => (*name, Part::Whole),
        (Resource::Pod | Resource::Node, [name, "status"]) => (*name, Part::Status),
        (Resource::Pod, [name, "ephemeralcontainers"]) => (*name, Part::EphemeralContainers),
        (Resource::Pod, [name, "resize"]) => (*name, Part::Resize),
        _ => return None,
    };
    let decode = |segment| percent_decode_str(segment).decode_utf8_lossy();
    Some((ObjectKey::new(resource, &decode(namespace), &decode(name)), part))
}

/// A field that a field selector can test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Selectable {
    Name,
    Namespace,
    Node,
    /// A field of an Event's `involvedObject`.
    Involved(&'static str),
}

/// One term of a field selector: `field=value` if `equal` is true, and `field!=value` otherwise.
#[derive(Debug)]
struct Term {
    field: Selectable,
    equal: bool,
    value: String,
}

impl Term {
    fn parse(resource: Resource, term: &str) -> Result<Self, StatusError> {
        let (field, value) = term.split_once('=').ok_or_else(|| {
            StatusError::bad_request(format!(
                "invalid selector: '{term}'; can't understand '{term}'"
            ))
        })?;
        let equal = !field.ends_with('!');
        let field = match (resource, field.trim_end_matches('!')) {
            (_, "metadata.name") => Selectable::Name,
            (_, "metadata.namespace") => Selectable::Namespace,
            (Resource::Pod, "spec.nodeName") => Selectable::Node,
            (Resource::Event, "involvedObject.kind") => Selectable::Involved("kind"),
            (Resource::Event, "involvedObject.name") => Selectable::Involved("name"),
            (Resource::Event, "involvedObject.namespace") => Selectable::Involved("namespace"),
            (Resource::Event, "involvedObject.uid") => Selectable::Involved("uid"),
            (_, other) => {
                return Err(StatusError::bad_request(format!(
                    "field label not supported: {other}"
                )));
            }
        };
        Ok(Self { field, equal, value: value.trim_start_matches('=').to_owned() })
    }
}

/// The objects that a list or a watch covers.
#[derive(Debug)]
pub(super) struct Selector {
    pub(super) resource: Resource,
    terms: Vec<Term>,
}

impl Selector {
    pub(super) fn matches(&self, object: &Definition) -> bool {
        self.terms.iter().all(|term| {
            let actual = match term.field {
                Selectable::Name => &object.key.name,
                Selectable::Namespace => &object.key.namespace,
                Selectable::Node => &object.node,
                Selectable::Involved(field) => text(&object.spec["involvedObject"][field]),
            };
            (actual == term.value) == term.equal
        })
    }

    pub(super) fn required_value(&self, field: Selectable) -> Option<&str> {
        self.terms
            .iter()
            .find(|term| term.field == field && term.equal)
            .map(|term| term.value.as_str())
    }

    /// The node that the selector is limited to: `spec.nodeName` for pods, and the name for Nodes.
    pub(super) fn node(&self) -> Option<&str> {
        self.required_value(match self.resource {
            Resource::Node => Selectable::Name,
            _ => Selectable::Node,
        })
    }
}
