//! How a request reaches the server: connections, credentials and proxies. Nothing here knows what
//! the request is about.

#[cfg(feature = "kube")]
mod connect;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use std::{error::Error, fmt, sync::Arc};
use tokio::time::Instant;

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;
pub(crate) type Body = UnsyncBoxBody<Bytes, BoxError>;
pub(crate) type HttpResult = Result<Response<Body>, BoxError>;

/// The way to an API server, with the credentials to use there.
///
/// Clones share their connections, so several writers or nodes can use one transport.
#[derive(Clone)]
pub struct Transport {
    pub(crate) http: Arc<dyn HttpClient>,
    /// The namespace of a pod whose manifest gives no namespace.
    pub(crate) default_namespace: Arc<str>,
}

/// The HTTP client behind a [`Transport`]. It is kube's client, our own connection pool, or a
/// function that the application gave.
pub(crate) trait HttpClient: Send + Sync {
    fn send(&self, request: Request<Vec<u8>>) -> BoxFuture<'_, HttpResult>;

    /// Tells the client that a request which began at `began` has timed out. The connections that
    /// were open at that time may be dead, so the client should stop using them.
    fn timed_out(&self, _began: Instant) {}
}

impl Transport {
    /// A transport on any HTTP client.
    ///
    /// `send` gets each request with a path and a query, and no host. It must add the server's
    /// address and the credentials. It must return the answer whatever the status code, and as soon
    /// as the headers have arrived, because the body of a watch goes on for a long time.
    ///
    /// `send` should neither retry nor set a deadline, since the writer does both. When the writer
    /// gives up on a request, it drops that request's future.
    ///
    /// The types are those of the crates `http` 1 and `http-body` 1. `examples/reqwest_agent.rs`
    /// shows a transport on reqwest.
    pub fn new<F, Sent, B, E>(send: F) -> Self
    where
        F: Fn(Request<Vec<u8>>) -> Sent + Send + Sync + 'static,
        Sent: Future<Output = Result<Response<B>, E>> + Send + 'static,
        B: http_body::Body<Data = Bytes> + Send + 'static,
        B::Error: Into<Box<dyn Error + Send + Sync>>,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let boxed = move |request| -> BoxFuture<'static, HttpResult> {
            let sent = send(request);
            Box::pin(async { sent.await.map(box_body).map_err(Into::into) })
        };
        Self { http: Arc::new(Function(boxed)), default_namespace: "default".into() }
    }

    /// A transport that fails every request, for a writer that has no client of its own.
    pub(crate) fn nowhere() -> Self {
        Self::new(|_| async { Err::<Response<Body>, _>("the writer has no client of its own") })
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

/// An application's function, as an HTTP client.
struct Function<F>(F);

impl<F> HttpClient for Function<F>
where
    F: Fn(Request<Vec<u8>>) -> BoxFuture<'static, HttpResult> + Send + Sync,
{
    fn send(&self, request: Request<Vec<u8>>) -> BoxFuture<'_, HttpResult> {
        self.0(request)
    }
}

fn box_body<B>(response: Response<B>) -> Response<Body>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    response.map(|body| body.map_err(Into::into).boxed_unsync())
}

/// The next piece of a body, or `None` at its end.
pub(crate) async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, BoxError> {
    // Yield now and then. If a body never ends and always has data, the task would otherwise never
    // get to notice that its deadline has passed.
    tokio::task::coop::consume_budget().await;
    let frame = body.frame().await.transpose()?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}
