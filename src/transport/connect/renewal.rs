//! Builds a new client when the credentials change, are about to expire, or get a 401.
//!
//! A client certificate is fixed for the life of a connection, so new credentials need a new
//! client. Requests that are under way finish on the old client.

use super::credentials::{Authorities, Loaded, files_of, load};
use super::redact::without_plugin_output;
use crate::lock;
use crate::transport::{BoxError, HttpClient, HttpResult};
use futures_util::future::BoxFuture;
use http::{Request, StatusCode};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use tokio::{
    task::spawn_blocking,
    time::{Instant, timeout},
};

/// How often the files with the credentials are read again, while there are requests.
const FILE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two builds of a client, since each build may run an exec plugin.
const MIN_BUILD_INTERVAL: Duration = Duration::from_secs(2);
/// The longest that a request waits for a renewal before it is sent with the old client. A plugin
/// may hang while the old credentials still work.
const MAX_RENEWAL_WAIT: Duration = Duration::from_secs(5);
/// An exec plugin is run again once this fraction of its credentials' lifetime has passed.
const RENEW_AT: f64 = 0.8;

pub(super) struct BuiltClient {
    pub(super) http: Arc<dyn HttpClient>,
    /// True for our own pool. False for kube's client, which we must replace as a whole to get rid
    /// of its dead connections.
    pub(super) replaces_dead_connections: bool,
}

type Build = fn(&kube::Config) -> Result<BuiltClient, BoxError>;

/// An HTTP client that sends each request through an inner client, and rebuilds that client when
/// needed.
pub(super) struct Renewing(Arc<Inner>);

struct Inner {
    config: kube::Config,
    build: Build,
    /// The tracing span in which the transport was made, so that the log of a renewal names the
    /// node.
    span: tracing::Span,
    state: Mutex<State>,
    /// Locked by the one renewal that is under way. The lock stays taken until the renewal ends,
    /// even if the request that began the renewal is dropped.
    renewing: Arc<tokio::sync::Mutex<()>>,
}

struct State {
    client: CurrentClient,
    /// When to read the credentials' files next. `None` if the configuration names no files.
    check_files_at: Option<Instant>,
    no_build_before: Instant,
    /// Whether the last build failed. Only the first of several failures in a row is logged as a
    /// warning.
    is_failing: bool,
}

struct CurrentClient {
    built: BuiltClient,
    /// When this client was built. The time also tells it apart from earlier clients.
    since: Instant,
    /// A hash of the credentials' files, which were read just before the build.
    files: u64,
    /// The certificates that were in the CA's file, in case that file cannot be read next time.
    authorities: Option<Authorities>,
    /// When an exec plugin's credentials expire.
    expires: Option<SystemTime>,
    /// When to run the plugin for new credentials, which is some time before `expires`.
    renew_at: Option<SystemTime>,
    /// Set when a request timed out, if this client cannot replace its dead connections.
    must_be_replaced: bool,
    /// Set if this client's last answer was a 401, and an exec plugin or an auth provider may issue
    /// better credentials.
    was_unauthorized: bool,
}

/// Whether a renewal is due, and whether a request must wait for it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum RenewalDue {
    /// No renewal is due now.
    Never,
    /// The credentials expire soon. Requests go on with the old client meanwhile.
    InBackground,
    /// The request waits for the renewal, for `MAX_RENEWAL_WAIT` at most.
    BeforeSending,
}

impl Renewing {
    pub(super) fn new(config: kube::Config, build: Build) -> Result<Self, BoxError> {
        let now = Instant::now();
        let files = digest_files(&config);
        let state = State {
            client: CurrentClient::new(&config, build, files, None)?,
            check_files_at: files_of(&config).next().map(|_| now + FILE_CHECK_INTERVAL),
            no_build_before: now,
            is_failing: false,
        };
        let renewing = Arc::default();
        let span = tracing::Span::current();
        Ok(Self(Arc::new(Inner { config, build, span, state: Mutex::new(state), renewing })))
    }

    async fn renew_if_due(&self) {
        let renewing = self.0.renewing.clone();
        let due = self.0.due();
        let guard = match due {
            RenewalDue::Never => None,
            RenewalDue::InBackground => renewing.try_lock_owned().ok(),
            RenewalDue::BeforeSending => Some(renewing.lock_owned().await),
        };
        // Check again, since another request may have renewed the client while this request waited
        // for the lock.
        let Some(guard) = guard.filter(|_| self.0.due() != RenewalDue::Never) else { return };
        let inner = self.0.clone();
        let renewal = spawn_blocking(move || {
            inner.span.in_scope(|| inner.renew());
            drop(guard);
        });
        if due == RenewalDue::BeforeSending {
            _ = renewal.await;
        }
    }

    /// Records whether an answer was a 401. `since` identifies the client that got the answer. If
    /// that client has been replaced by now, the answer says nothing about the new credentials.
    fn on_answer(&self, status: StatusCode, since: Instant) {
        let auth = &self.0.config.auth_info;
        let has_plugin = auth.exec.is_some()
            || (auth.auth_provider.is_some() && !keeps_a_refresh_token(&self.0.config));
        let mut state = lock(&self.0.state);
        if state.client.since != since {
            return;
        }
        let is_unauthorized = status == StatusCode::UNAUTHORIZED;
        state.client.was_unauthorized = is_unauthorized && has_plugin;
        if is_unauthorized {
            state.check_files_at = state.check_files_at.map(|_| Instant::now());
        }
    }
}

impl HttpClient for Renewing {
    fn send(&self, request: Request<Vec<u8>>) -> BoxFuture<'_, HttpResult> {
        Box::pin(async {
            _ = timeout(MAX_RENEWAL_WAIT, self.renew_if_due()).await;
            let (http, since) = {
                let client = &lock(&self.0.state).client;
                (client.built.http.clone(), client.since)
            };
            let answer = http.send(request).await.map_err(without_plugin_output)?;
            self.on_answer(answer.status(), since);
            Ok(answer)
        })
    }

    fn timed_out(&self, began: Instant) {
        let client = &mut lock(&self.0.state).client;
        client.must_be_replaced |= !client.built.replaces_dead_connections
            && client.since <= began
            && !keeps_a_refresh_token(&self.0.config);
        client.built.http.timed_out(began);
    }
}

impl Inner {
    fn due(&self) -> RenewalDue {
        let (now, wall) = (Instant::now(), SystemTime::now());
        let state = lock(&self.state);
        match state.build_due(now, wall) {
            RenewalDue::Never if state.check_files_at.is_some_and(|at| at <= now) => {
                RenewalDue::BeforeSending
            }
            due => due,
        }
    }

    /// Builds a new client if the files have changed or a build is due. This reads files and may
    /// run a plugin, so it blocks.
    ///
    /// If the build fails, the old client stays. That happens, for example, when the certificate
    /// has been rotated and its key has not been rotated yet.
    fn renew(&self) {
        let files = digest_files(&self.config);
        let (is_needed, authorities) = {
            let state = lock(&self.state);
            let is_due = state.build_due(Instant::now(), SystemTime::now()) != RenewalDue::Never;
            (files != state.client.files || is_due, state.client.authorities.clone())
        };
        let outcome =
            is_needed.then(|| CurrentClient::new(&self.config, self.build, files, authorities));

        let now = Instant::now();
        let mut state = lock(&self.state);
        state.check_files_at = state.check_files_at.map(|_| now + FILE_CHECK_INTERVAL);
        let Some(outcome) = outcome else { return };
        state.no_build_before = now + MIN_BUILD_INTERVAL;
        let was_failing = std::mem::replace(&mut state.is_failing, outcome.is_err());
        let outcome = outcome.map(|client| state.client = client);
        drop(state);
        match outcome {
            Ok(()) => tracing::debug!("renewed the client and its credentials"),
            Err(error) if was_failing => tracing::debug!(%error, "still cannot renew the client"),
            Err(error) => tracing::warn!(%error, "cannot renew the client; keeping the old one"),
        }
    }
}

impl State {
    /// Whether a build is due even if the credentials' files have not changed.
    fn build_due(&self, now: Instant, wall: SystemTime) -> RenewalDue {
        let has_passed = |time: Option<SystemTime>| time.is_some_and(|time| time <= wall);
        if now < self.no_build_before {
            RenewalDue::Never
        } else if self.client.must_be_replaced
            || self.client.was_unauthorized
            || has_passed(self.client.expires)
        {
            RenewalDue::BeforeSending
        } else if has_passed(self.client.renew_at) {
            RenewalDue::InBackground
        } else {
            RenewalDue::Never
        }
    }
}

impl CurrentClient {
    fn new(
        config: &kube::Config,
        build: Build,
        files: u64,
        authorities: Option<Authorities>,
    ) -> Result<Self, BoxError> {
        let is_from_a_file = config.root_cert_file.is_some();
        let Loaded { config, expires } = load(config, authorities)?;
        let built = build(&config)?;
        let wall = SystemTime::now();
        let renew_at = |expires: SystemTime| {
            wall + expires.duration_since(wall).unwrap_or_default().mul_f64(RENEW_AT)
        };
        Ok(Self {
            built,
            since: Instant::now(),
            files,
            authorities: config.root_cert.filter(|_| is_from_a_file),
            expires,
            renew_at: expires.map(renew_at),
            must_be_replaced: false,
            was_unauthorized: false,
        })
    }
}

/// Whether the client holds an OIDC refresh token, so that a 401 or a timeout must not rebuild it.
/// kube keeps a renewed refresh token only in memory. A new client would start from the token in
/// the kubeconfig, which has been used up.
fn keeps_a_refresh_token(config: &kube::Config) -> bool {
    config.auth_info.auth_provider.as_ref().is_some_and(|provider| provider.name == "oidc")
}

/// Hashes the contents of the credentials' files. Comparing sizes and modification times would not
/// be enough: a rotation may swap a symbolic link and leave both the same.
fn digest_files(config: &kube::Config) -> u64 {
    let mut hasher = DefaultHasher::new();
    for path in files_of(config) {
        std::fs::read(path).ok().hash(&mut hasher);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::connect::plain;
    use futures_util::future::join_all;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    /// Starts a server on loopback that answers 204. Returns a configuration for that server, and
    /// the count of the connections that it has accepted.
    async fn server() -> (kube::Config, Arc<AtomicUsize>) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let accepted = Arc::new(AtomicUsize::new(0));
        let counted = accepted.clone();
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                counted.fetch_add(1, SeqCst);
                tokio::spawn(async move {
                    while socket.read(&mut [0; 1024]).await.is_ok_and(|length| length > 0) {
                        _ = socket.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await;
                    }
                });
            }
        });
        let mut config = kube::Config::new(url.parse().unwrap());
        config.root_cert = Some(Vec::new());
        (config, accepted)
    }

    #[tokio::test]
    async fn a_timeout_replaces_kubes_own_client_once() {
        let (config, accepted) = server().await;
        let client = Renewing::new(config, plain::build).unwrap();
        let began = Instant::now();
        let send = async || drop(client.send(Request::new(Vec::new())).await.unwrap());
        join_all([send(), send(), send()]).await;
        let pooled = accepted.load(SeqCst);
        send().await;
        assert_eq!(accepted.load(SeqCst), pooled);

        client.timed_out(began);
        send().await;
        assert_eq!(accepted.load(SeqCst), pooled + 1);
        client.timed_out(began);
        assert!(
            !lock(&client.0.state).client.must_be_replaced,
            "that was the old client's request"
        );
    }

    #[tokio::test]
    async fn a_401_stands_only_until_the_next_answer_and_never_costs_a_refresh_token() {
        for (provider, is_rebuilt) in [("gcp", true), ("oidc", false)] {
            let (mut config, _) = server().await;
            config.auth_info.auth_provider =
                serde_json::from_value(serde_json::json!({"name": provider})).unwrap();
            let without_provider: Build = |config| {
                let mut config = config.clone();
                config.auth_info.auth_provider = None;
                plain::build(&config)
            };
            let client = Renewing::new(config, without_provider).unwrap();
            let since = lock(&client.0.state).client.since;
            client.on_answer(StatusCode::UNAUTHORIZED, since);
            assert_eq!(client.0.due() == RenewalDue::BeforeSending, is_rebuilt, "{provider}");
            client.on_answer(StatusCode::OK, since);
            assert_eq!(client.0.due(), RenewalDue::Never);
        }
    }

    #[tokio::test]
    async fn a_request_does_not_wait_for_ever_for_a_renewal() {
        let client = Renewing::new(server().await.0, plain::build).unwrap();
        client.timed_out(Instant::now());
        let _a_renewal_that_hangs = client.0.renewing.lock().await;
        let answer = timeout(12 * MAX_RENEWAL_WAIT, client.send(Request::new(Vec::new()))).await;
        assert_eq!(answer.unwrap().unwrap().status(), StatusCode::NO_CONTENT);
    }

    #[tokio::test]
    async fn a_check_of_the_files_does_not_make_a_request_wait_for_a_background_renewal() {
        let client = Renewing::new(server().await.0, plain::build).unwrap();
        lock(&client.0.state).check_files_at = Some(Instant::now());
        assert_eq!(client.0.due(), RenewalDue::BeforeSending);
        lock(&client.0.state).client.renew_at = Some(SystemTime::UNIX_EPOCH);
        assert_eq!(client.0.due(), RenewalDue::InBackground);
    }

    #[cfg(unix)]
    #[tokio::test]
    async fn credentials_are_renewed_in_the_background_while_they_are_good() {
        let wall = SystemTime::now();
        let after = |minutes: u64| wall + Duration::from_secs(60 * minutes);
        let expires = jiff::Timestamp::try_from(after(100)).unwrap();
        let issued = serde_json::json!({"status": {"token": "a", "expirationTimestamp": expires}});
        let plugin = serde_json::json!({"command": "echo", "args": [issued.to_string()]});
        let (mut config, _) = server().await;
        config.auth_info.exec = serde_json::from_value(plugin).unwrap();
        let now = Instant::now();
        let client = CurrentClient::new(&config, plain::build, 0, None).unwrap();
        let state = State { client, check_files_at: None, no_build_before: now, is_failing: false };
        for (minutes, due) in [
            (79, RenewalDue::Never),
            (81, RenewalDue::InBackground),
            (100, RenewalDue::BeforeSending),
        ] {
            assert_eq!(state.build_due(now, after(minutes)), due, "after {minutes} minutes");
        }
    }
}
