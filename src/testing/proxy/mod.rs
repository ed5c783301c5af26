//! A proxy between a client and a server. It records the requests, and injects the faults that a
//! test chooses.

mod fault;
mod relay;
mod sent;

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, io, time::Duration};

use bytes::Bytes;
use http::{Request, Response, header, request::Parts};
use tokio::time::sleep;

pub use self::fault::Fault;
use self::relay::Relay;
pub use self::sent::{Kind, Sent};
use super::network::{Body, reset, streamed, whole};
use crate::lock;

const DEFAULT_LOG_LIMIT: usize = 10_000;

/// The function that chooses each request's fault. It has a lock of its own, so that it can call
/// the proxy's methods without a deadlock.
type Rule = Arc<Mutex<Box<dyn FnMut(&Sent) -> Fault + Send>>>;

/// Injects faults between a client and a [`StandIn`](super::StandIn), or a real server, and keeps
/// a log of the requests. Clones share the rule and the log.
///
/// The proxy uses no socket and takes its time from tokio, so it runs on a paused clock. It can
/// delay and cut only the watches of a [`Resource`](super::Resource).
///
/// ```
/// use podstatus::testing::{Fault, Proxy, StandIn};
/// use podstatus::{Config, Writer};
/// use serde_json::{from_value, json};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let server = StandIn::new();
/// let pod = from_value(json!({
///     "metadata": {"name": "web"},
///     "spec": {"nodeName": "node-a", "containers": [{"name": "app", "image": "app"}]},
/// }))?;
/// let pod = kube::Api::default_namespaced(server.client()).create(&Default::default(), &pod).await?;
///
/// let proxy = Proxy::new(server.node_client("node-a"));
/// proxy.once(Fault::status(500, "etcdserver: leader changed"));
/// let writer = Writer::with_client(proxy.client(), Config::for_node("node-a"))?;
/// writer.track(&pod)?.publish(from_value(json!({"message": "hello"}))?)?.await?;
///
/// assert_eq!(proxy.log().iter().filter(|sent| sent.is_write()).count(), 2);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Proxy(Arc<ProxyShared>);

struct ProxyShared {
    upstream: kube::Client,
    state: Mutex<ProxyState>,
    relay: Relay,
}

#[derive(Default)]
struct ProxyState {
    rule: Option<Rule>,
    log: VecDeque<Sent>,
    log_limit: usize,
    /// The pods that have a write in flight, each named by `Sent::target`. A write is in flight
    /// while its client waits for the answer.
    writing: HashSet<String>,
    /// How many writes began while their pod was already in `writing`.
    overlaps: usize,
}

impl Proxy {
    /// A proxy that forwards everything to `upstream`, with that client's identity.
    pub fn new(upstream: kube::Client) -> Self {
        let state =
            Mutex::new(ProxyState { log_limit: DEFAULT_LOG_LIMIT, ..ProxyState::default() });
        Self(Arc::new(ProxyShared { upstream, state, relay: Relay::default() }))
    }

    /// A client whose requests go through the proxy. Its default namespace is the upstream's.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, as [`kube::Client::new`] does.
    pub fn client(&self) -> kube::Client {
        let proxy = self.clone();
        let service = tower::service_fn(move |request| proxy.clone().handle(request));
        kube::Client::new(service, self.0.upstream.default_namespace())
    }

    /// From now on, calls `rule` to choose the fault for each request, one request at a time.
    /// `rule` replaces the earlier rule.
    pub fn set(&self, rule: impl FnMut(&Sent) -> Fault + Send + 'static) {
        self.replace_rule(Some(Arc::new(Mutex::new(Box::new(rule)))));
    }

    /// [Sets](Self::set) a rule that gives `fault` to the next [write](Sent::is_write), and
    /// forwards every other request.
    pub fn once(&self, fault: Fault) {
        let mut fault = Some(fault);
        self.set(move |sent| fault.take_if(|_| sent.is_write()).unwrap_or(Fault::None));
    }

    /// Removes the rule. A request whose fault was already chosen still gets that fault.
    pub fn heal(&self) {
        self.replace_rule(None);
    }

    /// Delays each event of a watch by `lag`, from now on.
    pub fn lag_events(&self, lag: Duration) {
        self.0.relay.lag.send_replace(lag);
    }

    /// While `held` is true, watches stay open and deliver no events. The events are delivered once
    /// `held` is set to false.
    pub fn hold_events(&self, held: bool) {
        self.0.relay.held.send_replace(held);
    }

    /// Breaks the open watches, losing the events that they had not delivered.
    pub fn cut_watches(&self) {
        self.0.relay.cuts.send_replace(());
    }

    /// The latest requests, oldest first, whether or not they got a fault.
    pub fn log(&self) -> Vec<Sent> {
        self.state().log.iter().cloned().collect()
    }

    /// Empties the log.
    pub fn clear_log(&self) {
        self.state().log.clear();
    }

    /// How many requests the log keeps. Default: 10,000.
    pub fn set_log_limit(&self, requests: usize) {
        let mut state = self.state();
        state.log_limit = requests;
        state.trim_log();
    }

    /// How often a write to a pod began while the client still waited for an earlier write to the
    /// same pod.
    #[doc(hidden)] // This is for the writer's own tests.
    pub fn overlaps(&self) -> usize {
        self.state().overlaps
    }

    fn state(&self) -> MutexGuard<'_, ProxyState> {
        lock(&self.0.state)
    }

    fn replace_rule(&self, rule: Option<Rule>) {
        // Dropping the earlier rule runs the caller's code, so keep the rule until the lock is
        // released.
        let _earlier = std::mem::replace(&mut self.state().rule, rule);
    }

    async fn handle(self, request: Request<kube::client::Body>) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.map_err(io::Error::other)?;
        let sent = Sent::describe(&head, body.clone());
        let _writing = sent.is_write().then(|| Writing::begin(&self, sent.target()));
        let mut fault = self.record(&sent);
        loop {
            return match fault {
                Fault::After(delay, next) => {
                    sleep(delay).await;
                    fault = *next;
                    continue;
                }
                Fault::None => self.forward(head, body, sent.verb).await,
                Fault::Rewrite(body) => self.forward(head, body, sent.verb).await,
                Fault::RoundTrip(round_trip) => {
                    sleep(round_trip / 2).await;
                    let answer = self.forward(head, body, sent.verb).await;
                    sleep(round_trip / 2).await;
                    answer
                }
                Fault::Answer(answer) => Ok(answer.map(whole)),
                Fault::LoseRequest => Err(reset()),
                Fault::LoseAnswer => self.forward(head, body, sent.verb).await.and(Err(reset())),
                Fault::Stall => std::future::pending().await,
                Fault::DeliverLate(due, done) => {
                    tokio::spawn(async move {
                        due.await;
                        if let Ok(answer) = self.forward(head, body, sent.verb).await {
                            done(answer.status().as_u16());
                        }
                    });
                    Err(reset())
                }
            };
        }
    }

    fn record(&self, sent: &Sent) -> Fault {
        let mut state = self.state();
        state.log.push_back(sent.clone());
        state.trim_log();
        let rule = state.rule.clone();
        drop(state);
        rule.map_or(Fault::None, |rule| lock(&rule)(sent))
    }

    async fn forward(
        &self,
        mut head: Parts,
        body: Bytes,
        verb: Kind,
    ) -> io::Result<Response<Body>> {
        head.headers.remove(header::HOST);
        head.headers.remove(header::CONTENT_LENGTH);
        let answer = self.0.upstream.send(Request::from_parts(head, body.into())).await;
        let (head, body) = answer.map_err(io::Error::other)?.into_parts();
        let body = match verb {
            Kind::Watch if head.status.is_success() => self.0.relay.pass_on(body),
            // The answer may be a stream that never ends, such as a watch of a resource that the
            // stand-in does not serve. So do not collect it.
            Kind::Other => streamed(body),
            _ => whole(body.collect_bytes().await.map_err(io::Error::other)?),
        };
        Ok(Response::from_parts(head, body))
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").finish_non_exhaustive()
    }
}

impl ProxyState {
    fn trim_log(&mut self) {
        let excess = self.log.len().saturating_sub(self.log_limit);
        self.log.drain(..excess);
    }
}

/// Keeps a pod in `ProxyState::writing` for as long as the client waits for the answer to its
/// write.
struct Writing {
    proxy: Proxy,
    target: String,
}

impl Writing {
    fn begin(proxy: &Proxy, target: String) -> Self {
        let mut state = proxy.state();
        state.overlaps += usize::from(!state.writing.insert(target.clone()));
        Self { proxy: proxy.clone(), target }
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        self.proxy.state().writing.remove(&self.target);
    }
}
