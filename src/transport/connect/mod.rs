//! Builds a [`Transport`] from a `kube::Config`, or from a ready `kube::Client`.

mod credentials;
#[cfg(feature = "http2")]
mod dial;
#[cfg(feature = "http2")]
mod layers;
#[cfg(any(test, not(feature = "http2")))]
mod plain;
mod plugin;
#[cfg(feature = "http2")]
mod pool;
mod proxy;
mod redact;
mod renewal;

#[cfg(feature = "http2")]
use layers::build;
#[cfg(not(feature = "http2"))]
use plain::build;

use super::{BoxError, HttpClient, HttpResult, Transport, box_body};
use crate::ConfigError;
use futures_util::future::BoxFuture;
use http::Request;
use redact::without_plugin_output;
use renewal::{BuiltClient, Renewing};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

impl Transport {
    /// The transport that [`Writer::start`](crate::Writer::start) uses.
    ///
    /// The transport reloads credentials when they change, replaces dead connections, and respects
    /// `NO_PROXY`. With the feature `http2`, all requests share one connection. The transport does
    /// not connect until the first request. If the configuration has an exec plugin, this call runs
    /// the plugin and waits for it to end.
    ///
    /// # Errors
    ///
    /// If there is no tokio runtime, or no client can be built.
    pub fn from_kube_config(mut config: kube::Config) -> Result<Self, ConfigError> {
        tokio::runtime::Handle::try_current().map_err(|_| ConfigError::NoRuntime)?;
        // With its own retries on, kube would resend an outdated status for minutes. The writer
        // would not see those requests, so they would escape its limit on the request rate.
        config.default_retry = false;
        complete_server_url(&mut config);
        proxy::apply_no_proxy(&mut config);
        config.proxy_url = config.proxy_url.take().map(proxy::with_user_escaped);
        credentials::choose_sources(&mut config);
        let default_namespace = config.default_namespace.as_str().into();
        let renewing = Renewing::new(config, build_catching_panics)
            .map_err(|error| ConfigError::Client(error.into()))?;
        Ok(Self { http: Arc::new(renewing), default_namespace })
    }

    /// A client for the agent's other requests, which shares this transport's connections and
    /// credentials. The client does not retry, and cannot serve exec, attach or port forwarding.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, as [`kube::Client::new`] does.
    pub fn kube_client(&self) -> kube::Client {
        let http = self.http.clone();
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let http = http.clone();
            async move {
                let (head, body) = request.into_parts();
                http.send(Request::from_parts(head, body.collect_bytes().await?.into())).await
            }
        });
        kube::Client::new(service, &*self.default_namespace)
    }
}

/// Build the client with `default_retry = false`, or kube resends outdated statuses unseen by the
/// writer. The client manages its own credentials and connections.
impl From<kube::Client> for Transport {
    fn from(client: kube::Client) -> Self {
        Self { default_namespace: client.default_namespace().into(), http: Arc::new(client) }
    }
}

impl HttpClient for kube::Client {
    fn send(&self, request: Request<Vec<u8>>) -> BoxFuture<'_, HttpResult> {
        // kube's typed calls drop the answer's headers, and we need `Retry-After`. So use `send`.
        Box::pin(async {
            let answer = kube::Client::send(self, request.map(Into::into)).await;
            answer.map(box_body).map_err(|error| without_plugin_output(error.into()))
        })
    }
}

/// Adds a scheme to a server URL that lacks one. As in client-go, the scheme is `https` if the
/// configuration has any TLS setting, and `http` otherwise.
fn complete_server_url(config: &mut kube::Config) {
    let user = &config.auth_info;
    let has_tls = config.accept_invalid_certs
        || config.root_cert.is_some()
        || config.root_cert_file.is_some()
        || user.client_certificate.as_ref().or(user.client_certificate_data.as_ref()).is_some();
    let scheme = if has_tls { "https" } else { "http" };
    if let (None, Ok(url)) =
        (config.cluster_url.scheme(), format!("{scheme}://{}", config.cluster_url).parse())
    {
        config.cluster_url = url;
    }
}

fn build_catching_panics(config: &kube::Config) -> Result<BuiltClient, BoxError> {
    // rustls panics if the application has chosen no crypto provider, or two.
    let advice = "TLS is not set up: enable one of kube's features `ring` and `aws-lc-rs`";
    let built = catch_unwind(AssertUnwindSafe(|| build(config)));
    built.unwrap_or_else(|_| Err(advice.into())).map_err(without_plugin_output)
}
