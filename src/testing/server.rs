//! Takes an HTTP request through authorization to the code for its verb, and makes the answer.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard},
};

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{HeaderValue, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::Instant;

use super::{
    access::Requester,
    create::create,
    delete::delete,
    network::{Body, Network, streamed, whole},
    object::metadata_only,
    plain,
    request::{Request, Verb, is_about_pods},
    resource::Resource,
    status_error::StatusError,
    store::Store,
    update::update,
    watch::Watch,
};
use crate::{Transport, lock};

#[derive(Default)]
pub(super) struct Server {
    store: Arc<Mutex<Store>>,
    pub(super) network: Arc<Network>,
    /// If set, this service gets every request that is not about pods.
    other_paths: Mutex<Option<kube::Client>>,
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}

impl Server {
    pub(super) fn store(&self) -> MutexGuard<'_, Store> {
        lock(&self.store)
    }

    pub(super) fn pass_other_paths_to(&self, service: kube::Client) {
        let _earlier = lock(&self.other_paths).replace(service);
    }

    pub(super) fn client(self: &Arc<Self>, identity: Requester) -> kube::Client {
        let server = Arc::clone(self);
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let (server, identity) = (Arc::clone(&server), identity.clone());
            async move {
                let (head, body) = request.into_parts();
                server.serve(identity, head, body.collect_bytes().await?).await
            }
        });
        kube::Client::new(service, "default")
    }

    pub(super) fn transport(self: &Arc<Self>, identity: Requester) -> Transport {
        let server = Arc::clone(self);
        Transport::new(move |request| {
            let (head, body) = request.into_parts();
            Arc::clone(&server).serve(identity.clone(), head, body.into())
        })
    }

    async fn serve(
        self: Arc<Self>,
        identity: Requester,
        head: http::request::Parts,
        body: Bytes,
    ) -> Result<Response<Body>, kube::Error> {
        self.network.travel(Instant::now()).await;
        let service =
            if is_about_pods(head.uri.path()) { None } else { lock(&self.other_paths).clone() };
        let response = match service {
            Some(service) => {
                let mut request = http::Request::from_parts(head, body.into());
                request.headers_mut().extend(identity.as_header());
                service.send(request).await?.map(streamed)
            }
            None => Request::parse(head, body)
                .and_then(|request| self.answer(&identity, &request))
                .unwrap_or_else(|refusal| respond(refusal.code, whole(refusal.encode().into()))),
        };
        self.network.travel(Instant::now()).await;
        Ok(response)
    }

    fn answer(
        &self,
        identity: &Requester,
        request: &Request,
    ) -> Result<Response<Body>, StatusError> {
        let mut store = self.store();
        identity.authorize(request, &store)?;
        let is_pod = request.key.resource == Resource::Pod;
        let (code, object) = match request.verb {
            Verb::Create if !is_pod => {
                (StatusCode::CREATED, plain::create(&mut store, identity, request)?)
            }
            Verb::Update | Verb::Patch if !is_pod => plain::update(&mut store, identity, request)?,
            Verb::Delete if !is_pod => (StatusCode::OK, plain::delete(&mut store, request)?),
            Verb::Create => (StatusCode::CREATED, create(&mut store, identity, request)?),
            Verb::Get => (StatusCode::OK, store.get(&request.key)?.encoded()),
            Verb::Update | Verb::Patch => (StatusCode::OK, update(&mut store, identity, request)?),
            Verb::Delete => (StatusCode::OK, delete(&mut store, identity, request)?),
            Verb::List => return Ok(respond(StatusCode::OK, whole(list(&store, request)?))),
            Verb::Watch => {
                drop(store);
                let events =
                    Watch::open(self.store.clone(), self.network.clone(), request)?.into_stream();
                return Ok(respond(
                    StatusCode::OK,
                    StreamBody::new(events.map_ok(Frame::data)).boxed_unsync(),
                ));
            }
        };
        Ok(respond(
            code,
            whole(if request.wants_metadata_only() { metadata_only(&object) } else { object }),
        ))
    }
}

fn list(store: &Store, request: &Request) -> Result<Bytes, StatusError> {
    let version = store.version();
    if let Some(wanted) =
        request.number("resourceVersion")?.filter(|&wanted: &u64| wanted > version)
    {
        return Err(StatusError::future_version(wanted, version));
    }
    let (partial, resource) = (request.wants_metadata_only(), request.key.resource);
    let (kind, api) = if partial {
        ("PartialObjectMetadata", "meta.k8s.io/v1")
    } else {
        (resource.kind(), resource.api_version())
    };
    let mut list =
        format!(r#"{{"kind":"{kind}List","apiVersion":"{api}","metadata":{{"resourceVersion":"{version}"}},"items":["#)
            .into_bytes();
    for (index, object) in store.select(&request.selector()?).into_iter().enumerate() {
        if index > 0 {
            list.push(b',');
        }
        list.extend_from_slice(&if partial {
            metadata_only(&object.encoded())
        } else {
            object.encoded()
        });
    }
    list.extend_from_slice(b"]}");
    Ok(list.into())
}

fn respond(code: StatusCode, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
