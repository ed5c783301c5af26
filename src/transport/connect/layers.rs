//! The client that is built with the feature `http2`. It runs kube's tower layers for the server's
//! address, the credentials and impersonation on top of our own connection pool.

use super::{dial::dialer, pool::Pool, renewal::BuiltClient};
use crate::transport::{Body, BoxError, HttpClient, HttpResult};
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::Full;
use kube::client::ConfigExt;
use std::sync::Arc;
use tokio::time::Instant;
use tower::{ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

struct Layered {
    service: BoxCloneSyncService<Request<Full<bytes::Bytes>>, Response<Body>, BoxError>,
    pool: Arc<Pool>,
}

pub(super) fn build(config: &kube::Config) -> Result<BuiltClient, BoxError> {
    install_kubes_crypto_provider(config);
    let auth = config.auth_layer()?;
    let tls = config.rustls_client_config()?;
    let pool = Arc::new(Pool::new(dialer(config, tls)?, config.cluster_url.clone()));
    let sender = pool.clone();
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(auth)
        .layer(config.extra_headers_layer()?)
        .service_fn(move |request| sender.clone().send(request));
    let http = Arc::new(Layered { service: BoxCloneSyncService::new(service), pool });
    Ok(BuiltClient { http, replaces_dead_connections: true })
}

/// If both of rustls's crypto providers are compiled in, one of them must be installed as the
/// default. kube installs the provider that it prefers only while it builds a kube client. So build
/// such a client, and drop it.
fn install_kubes_crypto_provider(config: &kube::Config) {
    if rustls::crypto::CryptoProvider::get_default().is_none() {
        let mut bare = kube::Config::new(config.cluster_url.clone());
        bare.root_cert = Some(Vec::new());
        _ = kube::client::ClientBuilder::try_from(bare);
    }
}

impl HttpClient for Layered {
    fn send(&self, request: Request<Vec<u8>>) -> BoxFuture<'_, HttpResult> {
        Box::pin(self.service.clone().oneshot(request.map(Full::from)))
    }

    fn timed_out(&self, began: Instant) {
        self.pool.timed_out(began);
    }
}
