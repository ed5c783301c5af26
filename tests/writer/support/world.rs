//! One test's own node and namespace, on the stand-in or on the real server.

use super::{Kind, PATIENCE, Proxy, Sent, merged, name, pod_json, typed, until, untyped};
use futures_util::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Namespace, Pod, PodStatus};
use kube::api::{Api, DeleteParams, Patch, PatchParams, WatchEvent, WatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use podstatus::testing::StandIn;
use podstatus::{Budget, Config, Event, EventKind, PodHandle, Writer};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use tokio::sync::RwLock;

/// A test that kills the real server takes this alone.
static REAL_SERVER: RwLock<()> = RwLock::const_new(());
static NEXT_NODE: AtomicUsize = AtomicUsize::new(0);
const SENTINEL: &str = "sentinel";

pub(crate) struct World {
    pub(crate) admin: kube::Client,
    pub(crate) pods: Api<Pod>,
    pub(crate) node: String,
    pub(crate) namespace: String,
    pub(crate) proxy: Proxy,
    /// The server's minor version.
    pub(crate) minor: u32,
    pub(crate) stand_in: Option<StandIn>,
    pub(crate) proxy_url: Option<http::Uri>,
    events: Arc<Mutex<Vec<Event>>>,
    _lease: Box<dyn Send + Sync>,
}

pub(crate) fn cluster_setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use scripts/cluster"))
}

impl World {
    pub(crate) fn stand_in() -> Self {
        // A writer's jitter draws on this thread's generator.
        fastrand::seed(super::SEED.get());
        let server = StandIn::new();
        Self {
            admin: server.client(),
            pods: Api::default_namespaced(server.client()),
            node: "node-a".into(),
            namespace: "default".into(),
            proxy: logging_all(server.node_client("node-a")),
            minor: 34,
            stand_in: Some(server),
            proxy_url: None,
            events: Arc::default(),
            _lease: Box::new(()),
        }
    }

    pub(crate) async fn real() -> Self {
        Self::on_real_server(Box::new(REAL_SERVER.read().await)).await
    }

    pub(crate) async fn real_and_alone() -> Self {
        Self::on_real_server(Box::new(REAL_SERVER.write().await)).await
    }

    /// Another node and namespace on the real server, for the same test.
    pub(crate) async fn beside(&self) -> Self {
        Self::on_real_server(Box::new(())).await
    }

    async fn on_real_server(lease: Box<dyn Send + Sync>) -> Self {
        let admin = kube::Client::try_from(
            read_config(cluster_setting("PODSTATUS_ADMIN_KUBECONFIG")).await,
        )
        .unwrap();
        let node = format!("node-{}", NEXT_NODE.fetch_add(1, Relaxed));
        let proxy = logging_all(read_config(kubeconfig_of(&node)).await.try_into().unwrap());
        let namespace: Namespace = typed(json!({"metadata": {"generateName": "test-"}}));
        let namespace =
            Api::all(admin.clone()).create(&Default::default(), &namespace).await.unwrap();
        let namespace = namespace.metadata.name.unwrap();
        Self {
            pods: Api::namespaced(admin.clone(), &namespace),
            minor: admin
                .apiserver_version()
                .await
                .unwrap()
                .minor
                .trim_end_matches('+')
                .parse()
                .unwrap(),
            proxy_url: Some(super::loopback::listen(&proxy).await),
            admin,
            node,
            namespace,
            proxy,
            stand_in: None,
            events: Arc::default(),
            _lease: lease,
        }
    }

    pub(crate) fn node_kubeconfig(&self) -> String {
        kubeconfig_of(&self.node)
    }

    /// The node's own way to the real server, with no proxy.
    pub(crate) async fn direct_config(&self) -> kube::Config {
        read_config(self.node_kubeconfig()).await
    }

    pub(crate) fn defaults(&self) -> Config {
        self.dated(Config::for_node(&self.node))
    }

    /// The defaults, but with no budget and with the events recorded.
    pub(crate) fn config(&self) -> Config {
        self.recording(Config::for_node(&self.node))
    }

    /// `config` on the server's calendar, so that no result on a paused clock depends on the system's.
    pub(crate) fn dated(&self, config: Config) -> Config {
        match &self.stand_in {
            Some(server) => config.clock(server.clock()),
            None => config,
        }
    }

    /// A clock that is `ahead` of the server's calendar.
    pub(crate) fn clock_ahead(&self, ahead: Duration) -> impl Fn() -> SystemTime + use<> {
        let simulated = self.stand_in.as_ref().map(StandIn::clock);
        move || simulated.as_ref().map_or_else(SystemTime::now, |now| now()) + ahead
    }

    /// A clock that gains ten seconds whenever it is read.
    pub(crate) fn racing_clock(&self) -> impl Fn() -> SystemTime + use<> {
        let (now, reads) = (self.clock_ahead(Duration::ZERO), AtomicU32::new(0));
        move || now() + Duration::from_secs(10) * reads.fetch_add(1, Relaxed)
    }

    fn recording(&self, config: Config) -> Config {
        let events = self.events.clone();
        self.dated(config)
            .write_strategy(super::strategy())
            .shards(3)
            .budget(Budget::unlimited())
            .on_event(move |event| events.lock().unwrap().push(event))
    }

    pub(crate) fn start(&self, config: Config) -> Writer {
        match &self.proxy_url {
            Some(url) => Writer::start(kube::Config::new(url.clone()), config).unwrap(),
            None => Writer::with_client(self.proxy.client(), config).unwrap(),
        }
    }

    pub(crate) fn writer(&self) -> Writer {
        self.start(self.config())
    }

    /// With no watch of its own. Its pods' first publishes precede any write.
    pub(crate) fn fed_writer(&self) -> Writer {
        self.start(self.recording(Config::for_feeds()).acknowledge_after(PATIENCE))
    }

    pub(crate) async fn create(&self, name: &str, changes: Value) -> Pod {
        let bound = merged(json!({"spec": {"nodeName": self.node}}), changes);
        self.pods.create(&Default::default(), &typed(pod_json(name, bound))).await.unwrap()
    }

    pub(crate) async fn create_many(&self, count: usize) -> Vec<Pod> {
        let create = async |number| self.create(&format!("pod-{number}"), json!({})).await;
        futures_util::stream::iter(0..count).map(create).buffered(8).collect().await
    }

    /// A pod named `pod` and a new writer that tracks it. Its first publish precedes any write.
    pub(crate) async fn tracked(&self, changes: Value) -> (Writer, PodHandle) {
        let pod = self.create("pod", changes).await;
        let writer = self.start(self.config().acknowledge_after(PATIENCE));
        let handle = writer.track(&pod).unwrap();
        (writer, handle)
    }

    /// A new writer that tracks `pod` as after a restart, with the log cleared. It deletes nothing.
    pub(crate) async fn next_agent(&self) -> (Writer, PodHandle) {
        let writer = self.start(self.config().acknowledge_after(PATIENCE).delete_finished(false));
        let pod = writer.track(&self.pods.get("pod").await.unwrap()).unwrap();
        self.proxy.clear_log();
        (writer, pod)
    }

    /// As `tracked`, with `status` stored and the log cleared.
    pub(crate) async fn published(&self, changes: Value, status: PodStatus) -> (Writer, PodHandle) {
        let (writer, handle) = self.tracked(changes).await;
        handle.publish(status).unwrap().await.unwrap();
        self.proxy.clear_log();
        (writer, handle)
    }

    /// The pod's status, or null if there is no such pod.
    pub(crate) async fn status(&self, name: &str) -> Value {
        untyped(&self.pods.get_opt(name).await.unwrap().and_then(|pod| pod.status))
    }

    /// Another client's write.
    pub(crate) async fn patch_status(&self, name: &str, status: Value) {
        let patch = Patch::Strategic(json!({"status": status}));
        self.pods.patch_status(name, &PatchParams::apply("other"), &patch).await.unwrap();
    }

    pub(crate) async fn patch_metadata(&self, name: &str, metadata: Value) {
        let patch = Patch::Merge(json!({"metadata": metadata}));
        self.pods.patch(name, &PatchParams::default(), &patch).await.unwrap();
    }

    pub(crate) async fn delete(&self, name: &str, grace_seconds: u32) {
        self.pods.delete(name, &DeleteParams::default().grace_period(grace_seconds)).await.unwrap();
    }

    /// Every status that `pod` has had since that version of it, up to its present one.
    pub(crate) async fn history(&self, pod: &Pod) -> Vec<Value> {
        let mark = json!({"annotations": {"history": "end"}});
        let exists = self.pods.get_opt(name(pod)).await.unwrap().is_some();
        if exists {
            self.patch_metadata(name(pod), mark).await;
        }
        let params = WatchParams::default().fields(&format!("metadata.name={}", name(pod)));
        let since = pod.metadata.resource_version.as_deref().unwrap();
        let mut events = self.pods.watch(&params, since).await.unwrap().boxed();
        let mut statuses = Vec::new();
        loop {
            match events.try_next().await.unwrap().unwrap() {
                WatchEvent::Modified(pod)
                    if pod
                        .metadata
                        .annotations
                        .as_ref()
                        .is_none_or(|all| !all.contains_key("history")) =>
                {
                    statuses.push(untyped(&pod.status));
                }
                WatchEvent::Bookmark(_) => {}
                _ => return statuses,
            }
        }
    }

    /// Waits until the writer's watch has shown all that happened so far, and it has acted on it.
    pub(crate) async fn settle(&self, writer: &Writer) {
        let sentinel = match self.pods.get_opt(SENTINEL).await.unwrap() {
            Some(pod) => pod,
            None => self.create(SENTINEL, json!({})).await,
        };
        self.patch_status(SENTINEL, json!({"startTime": "2020-01-01T00:00:00Z"})).await;
        let handle = writer.track(&sentinel).unwrap();
        // Twice: the first round may start writes, whose own events the second waits for.
        for _ in 0..2 {
            writer.flush(PATIENCE).await;
            let mark = fastrand::u64(..).to_string();
            self.patch_status(SENTINEL, json!({"message": mark})).await;
            until(async || handle.status().message.as_ref() == Some(&mark)).await;
        }
        writer.flush(PATIENCE).await;
    }

    /// The writer's requests about single pods.
    pub(crate) fn requests(&self) -> Vec<Sent> {
        self.proxy.log().into_iter().filter(|sent| !["", SENTINEL].contains(&&*sent.pod)).collect()
    }

    pub(crate) fn kinds(&self) -> Vec<Kind> {
        self.requests().iter().map(|sent| sent.kind).collect()
    }

    pub(crate) fn events_of(&self, pod: &Pod) -> Vec<EventKind> {
        let events = self.events.lock().unwrap();
        let its_own = events.iter().filter(|event| event.pod.name == name(pod));
        its_own.map(|event| event.kind.clone()).collect()
    }

    pub(crate) fn events(&self) -> Vec<EventKind> {
        self.events.lock().unwrap().iter().map(|event| event.kind.clone()).collect()
    }
}

fn logging_all(upstream: kube::Client) -> Proxy {
    let proxy = Proxy::new(upstream);
    proxy.set_log_limit(usize::MAX);
    proxy
}

fn kubeconfig_of(node: &str) -> String {
    format!("{}/{node}.kubeconfig", cluster_setting("PODSTATUS_NODE_KUBECONFIGS"))
}

async fn read_config(path: String) -> kube::Config {
    let kubeconfig = Kubeconfig::read_from(path).unwrap();
    let mut config =
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
            .await
            .unwrap();
    (config.default_retry, config.proxy_url) = (false, None);
    config
}
