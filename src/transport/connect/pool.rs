//! The pool of connections to one server. It opens another HTTP/2 connection only when the open
//! connections have reached the server's limit on streams. Pings keep each connection alive.
//!
//! hyper-util's pool is used for HTTP/1.1 only, because it has two faults on HTTP/2. While no
//! connection is open, it dials once for each request. And once a connection is open, it never
//! opens a second, so watches can take every stream.

use super::dial::{Dialer, Socket};
use crate::lock;
use crate::transport::{BoxError, HttpResult, box_body};
use bytes::Bytes;
use http::{Request, Uri};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::client::legacy::{self, connect::Connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use std::sync::{Arc, Mutex};
use std::{error::Error, future::poll_fn, pin::Pin, task::Poll, time::Duration};
use tokio::time::Instant;
use tower::ServiceExt;

/// A connection that has been silent for this long is pinged. The connection is closed if the ping
/// is not answered within the same time.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// How long a connection other than the first is kept with no request on it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// The most times that one request is sent, if the server keeps saying that it did not process the
/// request. That happens once on each connection that the server is closing. It can also happen on
/// a new connection, before the server has told us its limit on streams.
const MAX_SENDS: usize = 8;
/// How many bytes the server may send on one stream ahead of our reading them.
const STREAM_WINDOW: u32 = 1 << 20;
/// The same limit for a whole connection. It is the most that HTTP/2 allows, so that streams which
/// nobody reads cannot hold up the other streams.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;

type ConnectionFuture = http2::Connection<Box<dyn Socket>, Full<Bytes>, TokioExecutor>;
type Http1 = legacy::Client<Dialer, Full<Bytes>>;

pub(super) struct Pool {
    dialer: Dialer,
    server: Uri,
    connections: Mutex<Connections>,
    /// Locked while dialling, so that a burst of requests opens only one connection.
    dialling: tokio::sync::Mutex<()>,
}

/// The open connections. For HTTP/1.1, hyper-util's `client` pools them, and `since` is when that
/// client was made.
enum Connections {
    Http2(Vec<Http2Connection>),
    Http1 { client: Box<Http1>, since: Instant },
}

/// One HTTP/2 connection. Dropping it closes the socket once the open streams have ended.
struct Http2Connection {
    sender: SendRequest<Full<Bytes>>,
    /// The future that runs the connection. A spawned task polls it, and the pool shares it to read
    /// the server's limit on streams. `None` once the connection has ended.
    driver: Arc<Mutex<Option<ConnectionFuture>>>,
    /// Each open stream holds a clone, so the `Arc`'s count tells how many streams are open.
    streams: Arc<()>,
    last_used: Instant,
}

/// How to send one request. For HTTP/2, the `Arc` is a clone of the connection's `streams`, which
/// counts the request as an open stream until the clone is dropped.
enum Route {
    Http2(SendRequest<Full<Bytes>>, Arc<()>),
    Http1(Box<Http1>),
}

impl Pool {
    pub(super) fn new(dialer: Dialer, server: Uri) -> Self {
        let connections = match server.scheme_str() {
            Some("https") => Connections::Http2(Vec::new()),
            _ => Connections::http1(&dialer),
        };
        Self { dialer, server, connections: Mutex::new(connections), dialling: Default::default() }
    }

    pub(super) async fn send(self: Arc<Self>, request: Request<Full<Bytes>>) -> HttpResult {
        let mut sends = 0;
        loop {
            let (mut sender, stream) = match self.route().await? {
                Route::Http1(client) => return Ok(box_body(client.request(request).await?)),
                Route::Http2(sender, stream) => (sender, stream),
            };
            sends += 1;
            match sender.send_request(request.clone()).await {
                Ok(answer) => {
                    // The body owns this closure, and the closure owns `stream`. So the stream
                    // counts as open until the body is dropped.
                    let holding_stream = move |error| {
                        let _open = &stream;
                        error
                    };
                    return Ok(box_body(answer.map(|body| body.map_err(holding_stream))));
                }
                Err(error) if sends < MAX_SENDS && was_not_processed(&error) => {
                    // A reset refuses only this stream. In the other cases the connection is
                    // closing, so stop using it.
                    if !cause(&error).is_some_and(h2::Error::is_reset) {
                        self.retire(&stream);
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Handles the timeout of a request that began at `began`. HTTP/1.1 has no pings to show which
    /// connections are dead. So drop all HTTP/1.1 connections, unless their pool was made after the
    /// request began.
    pub(super) fn timed_out(&self, began: Instant) {
        let mut connections = lock(&self.connections);
        if matches!(*connections, Connections::Http1 { since, .. } if since <= began) {
            *connections = Connections::http1(&self.dialer);
        }
    }

    async fn route(&self) -> Result<Route, BoxError> {
        if let Some(route) = lock(&self.connections).route() {
            return Ok(route);
        }
        let _dialling = self.dialling.lock().await;
        if let Some(route) = lock(&self.connections).route() {
            return Ok(route);
        }
        let socket = self.dialer.clone().oneshot(self.server.clone()).await?;
        if !socket.connected().is_negotiated_h2() {
            let mut connections = lock(&self.connections);
            *connections = Connections::http1(&self.dialer);
            return connections.route().ok_or_else(|| "no connection".into());
        }
        let mut connection = Http2Connection::open(socket).await?;
        let route = connection.take_stream();
        if let Connections::Http2(all) = &mut *lock(&self.connections) {
            all.push(connection);
        }
        Ok(route)
    }

    /// Removes the connection that `stream` belongs to from the pool, so that no further request is
    /// sent on it.
    fn retire(&self, stream: &Arc<()>) {
        if let Connections::Http2(all) = &mut *lock(&self.connections) {
            all.retain(|connection| !Arc::ptr_eq(&connection.streams, stream));
        }
    }
}

impl Connections {
    fn http1(dialer: &Dialer) -> Self {
        let client = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            // The HTTP/2 settings apply if a later connection reaches a server that speaks HTTP/2.
            .timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_INTERVAL)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .http2_initial_connection_window_size(CONNECTION_WINDOW)
            .build(dialer.clone());
        Self::Http1 { client: Box::new(client), since: Instant::now() }
    }

    /// Picks a connection for one request, and drops the connections that are closed or long idle.
    /// `None` if a new connection is needed.
    fn route(&mut self) -> Option<Route> {
        let all = match self {
            Self::Http1 { client, .. } => return Some(Route::Http1(client.clone())),
            Self::Http2(all) => all,
        };
        all.retain(|connection| !connection.sender.is_closed());
        let route = all.iter_mut().find(|connection| connection.has_room())?.take_stream();
        all.retain(|connection| {
            connection.open_streams() > 0 || connection.last_used.elapsed() < IDLE_TIMEOUT
        });
        Some(route)
    }
}

impl Http2Connection {
    async fn open(socket: Box<dyn Socket>) -> Result<Self, BoxError> {
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(socket)
            .await?;
        let driver = Arc::new(Mutex::new(Some(driver)));
        let driven = driver.clone();
        tokio::spawn(poll_fn(move |context| {
            let mut driver = lock(&driven);
            // Ignore the connection's error here, since each request on the connection fails with
            // that error.
            driver.take_if(|driver| Pin::new(driver).poll(context).is_ready());
            if driver.is_some() { Poll::Pending } else { Poll::Ready(()) }
        }));
        Ok(Self { sender, driver, streams: Arc::default(), last_used: Instant::now() })
    }

    fn open_streams(&self) -> usize {
        Arc::strong_count(&self.streams) - 1
    }

    fn has_room(&self) -> bool {
        let limit =
            lock(&self.driver).as_ref().map_or(0, ConnectionFuture::current_max_send_streams);
        self.open_streams() < limit
    }

    fn take_stream(&mut self) -> Route {
        self.last_used = Instant::now();
        Route::Http2(self.sender.clone(), self.streams.clone())
    }
}

/// Whether it is safe to send the request again. That is so if the request never left, or if the
/// server refused it unread. The server refuses requests unread in two cases: with a GOAWAY, to
/// spread its load or to shut down, and when a connection is over its limit on streams.
fn was_not_processed(error: &hyper::Error) -> bool {
    let is_unread = |cause: &h2::Error| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    };
    error.is_canceled() || cause(error).is_some_and(is_unread)
}

fn cause(error: &hyper::Error) -> Option<&h2::Error> {
    error.source()?.downcast_ref()
}
