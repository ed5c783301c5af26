//! Stands between the writer and a server: records every request, and spoils those it is told to.

use bytes::Bytes;
use futures_util::stream;
use http::{Method, Request, Response, request::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper_util::rt::TokioIo;
use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{convert::Infallible, io, time::Duration};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

type Answer = Response<UnsyncBoxBody<Bytes, io::Error>>;
type Rule = Box<dyn FnMut(&Sent) -> Fault + Send>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Apply,
    Patch,
    Get,
    Delete,
    List,
    Watch,
}

#[derive(Clone, Debug)]
pub(crate) struct Sent {
    pub(crate) at: Instant,
    pub(crate) kind: Kind,
    /// Empty for a list or a watch.
    pub(crate) pod: String,
    pub(crate) uri: String,
    pub(crate) user_agent: String,
    pub(crate) body: Bytes,
}

impl Sent {
    pub(crate) fn is_write(&self) -> bool {
        matches!(self.kind, Kind::Apply | Kind::Patch)
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub(crate) enum Fault {
    None,
    /// Half on the way there, half on the way back.
    RoundTrip(Duration),
    /// Answered here, with this code, `Retry-After` and body.
    Answer(u16, Option<u32>, String),
    LoseRequest,
    LoseAnswer,
    /// Never forwarded and never answered.
    Stall,
    /// The connection is cut at once, and the request is delivered when this future ends. The
    /// server's code goes to the function.
    DeliverLate(futures_util::future::BoxFuture<'static, ()>, Box<dyn FnOnce(u16) + Send>),
    /// Forwarded with another body.
    Rewrite(Bytes),
}

impl Fault {
    pub(crate) fn code(code: u16) -> Self {
        Self::Answer(code, None, "not now".into())
    }
}

#[derive(Clone)]
pub(crate) struct Proxy(Arc<Inner>);

struct Inner {
    upstream: kube::Client,
    state: Mutex<State>,
    events_held: watch::Sender<bool>,
    cut: Notify,
}

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    log: Vec<Sent>,
    writing: HashSet<String>,
    overlaps: usize,
    watch_lag: Duration,
}

impl Proxy {
    pub(crate) fn new(upstream: kube::Client) -> Self {
        let (state, events_held, cut) = Default::default();
        Self(Arc::new(Inner { upstream, state, events_held, cut }))
    }

    pub(crate) fn client(&self) -> kube::Client {
        let proxy = self.clone();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            proxy.clone().handle(request)
        });
        kube::Client::new(service, "default")
    }

    /// Serves plain HTTP on loopback until the runtime ends.
    pub(crate) async fn listen(&self) -> http::Uri {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, proxy) = (listener.local_addr().unwrap(), self.clone());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let proxy = proxy.clone();
                let service =
                    hyper::service::service_fn(move |request| proxy.clone().handle(request));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(socket), service),
                );
            }
        });
        format!("http://{address}").parse().unwrap()
    }

    pub(crate) fn set(&self, rule: impl FnMut(&Sent) -> Fault + Send + 'static) {
        self.state().rule = Some(Box::new(rule));
    }

    /// Spoils only the next write.
    pub(crate) fn once(&self, fault: Fault) {
        let mut fault = Some(fault);
        self.set(move |sent| fault.take_if(|_| sent.is_write()).unwrap_or(Fault::None));
    }

    pub(crate) fn heal(&self) {
        self.state().rule = None;
    }

    pub(crate) fn lag_events(&self, lag: Duration) {
        self.state().watch_lag = lag;
    }

    /// While held, watches stay open and say nothing.
    pub(crate) fn hold_events(&self, held: bool) {
        self.0.events_held.send_replace(held);
    }

    /// Breaks the open watches, losing the events that they had not delivered.
    pub(crate) fn cut_watches(&self) {
        self.0.cut.notify_waiters();
    }

    pub(crate) fn log(&self) -> Vec<Sent> {
        self.state().log.clone()
    }

    pub(crate) fn clear_log(&self) {
        self.state().log.clear();
    }

    /// How often a pod had a second write while its sender still waited for the first.
    pub(crate) fn overlaps(&self) -> usize {
        self.state().overlaps
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap()
    }

    async fn handle(self, request: Request<impl http_body::Body>) -> io::Result<Answer> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(|_| cut())?.to_bytes();
        let sent = describe(&head, body.clone());
        let (fault, _writing) = self.record(&sent);
        match fault {
            Fault::None => self.forward(head, body, sent.kind).await,
            Fault::Rewrite(body) => self.forward(head, body, sent.kind).await,
            Fault::RoundTrip(round_trip) => {
                sleep(round_trip / 2).await;
                let answer = self.forward(head, body, sent.kind).await;
                sleep(round_trip / 2).await;
                answer
            }
            Fault::Answer(code, retry_after, text) => {
                let mut answer = Response::new(whole(text.into()));
                *answer.status_mut() = code.try_into().unwrap();
                answer
                    .headers_mut()
                    .extend(retry_after.map(|seconds| (http::header::RETRY_AFTER, seconds.into())));
                Ok(answer)
            }
            Fault::LoseRequest => Err(cut()),
            Fault::LoseAnswer => self.forward(head, body, sent.kind).await.and(Err(cut())),
            Fault::Stall => std::future::pending().await,
            Fault::DeliverLate(due, done) => {
                let proxy = self.clone();
                tokio::spawn(async move {
                    due.await;
                    done(proxy.forward(head, body, sent.kind).await.unwrap().status().as_u16());
                });
                Err(cut())
            }
        }
    }

    fn record(&self, sent: &Sent) -> (Fault, Option<Writing>) {
        let mut state = self.state();
        state.log.push(sent.clone());
        let writing = sent.is_write().then(|| {
            let json = sent.json();
            let uid = json["metadata"]["uid"].as_str().or(json[0]["value"].as_str());
            let uid = uid.unwrap_or(&sent.pod).to_owned();
            state.overlaps += usize::from(!state.writing.insert(uid.clone()));
            Writing(self.clone(), uid)
        });
        (state.rule.as_mut().map_or(Fault::None, |rule| rule(sent)), writing)
    }

    async fn forward(&self, mut head: Parts, body: Bytes, kind: Kind) -> io::Result<Answer> {
        head.headers.remove(http::header::HOST);
        head.headers.remove(http::header::CONTENT_LENGTH);
        let answer = self.0.upstream.send(Request::from_parts(head, body.into())).await;
        let (head, body) = answer.map_err(io::Error::other)?.into_parts();
        let body = match kind {
            Kind::Watch => self.relay(body),
            _ => whole(body.collect_bytes().await.map_err(io::Error::other)?),
        };
        Ok(Response::from_parts(head, body))
    }

    fn relay(&self, mut upstream: kube::client::Body) -> UnsyncBoxBody<Bytes, io::Error> {
        let (to_writer, mut delivered) = mpsc::unbounded_channel();
        let (arrive, mut arrived) = mpsc::unbounded_channel();
        let proxy = self.clone();
        tokio::spawn(async move {
            let receive = async {
                while let Some(frame) = upstream.frame().await {
                    _ = arrive.send((Instant::now() + proxy.state().watch_lag, Some(frame)));
                }
                _ = arrive.send((Instant::now(), None));
                std::future::pending().await
            };
            let deliver = async {
                while let Some((due, frame)) = arrived.recv().await {
                    sleep_until(due).await;
                    _ = proxy.0.events_held.subscribe().wait_for(|held| !held).await;
                    let Some(frame) = frame else { break };
                    _ = to_writer.send(frame.map_err(io::Error::other));
                }
            };
            tokio::select! {
                biased;
                () = proxy.0.cut.notified() => drop(to_writer.send(Err::<Frame<Bytes>, _>(cut()))),
                () = to_writer.closed() => {}
                () = receive => {}
                () = deliver => {}
            }
        });
        StreamBody::new(stream::poll_fn(move |context| delivered.poll_recv(context))).boxed_unsync()
    }
}

struct Writing(Proxy, String);

impl Drop for Writing {
    fn drop(&mut self) {
        self.0.state().writing.remove(&self.1);
    }
}

fn describe(head: &Parts, body: Bytes) -> Sent {
    let header = |name| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let pod = head.uri.path().split('/').nth(6).unwrap_or_default().to_owned();
    let kind = match head.method {
        Method::DELETE => Kind::Delete,
        Method::PATCH if header("content-type").contains("apply") => Kind::Apply,
        Method::PATCH => Kind::Patch,
        _ if !pod.is_empty() => Kind::Get,
        _ if head.uri.query().is_some_and(|query| query.contains("watch=true")) => Kind::Watch,
        _ => Kind::List,
    };
    Sent {
        at: Instant::now(),
        kind,
        pod,
        uri: head.uri.to_string(),
        user_agent: header("user-agent").into(),
        body,
    }
}

fn whole(bytes: Bytes) -> UnsyncBoxBody<Bytes, io::Error> {
    Full::new(bytes).map_err(|never: Infallible| match never {}).boxed_unsync()
}

fn cut() -> io::Error {
    io::ErrorKind::ConnectionReset.into()
}
