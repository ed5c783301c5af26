//! Opens one connection to the server: TCP, a proxy if there is one, and TLS.

use crate::transport::BoxError;
use futures_util::FutureExt;
use http::Uri;
use hyper::rt::{Read, Write};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use rustls::{ClientConfig, pki_types::ServerName};
use std::time::Duration;
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

/// The longest that one attempt to connect may take. All requests wait for the same attempt, so an
/// attempt that hangs must end soon.
const MAX_CONNECT_TIME: Duration = Duration::from_secs(10);
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

/// A service that opens one connection to the server at the given URL.
pub(super) type Dialer = BoxCloneSyncService<Uri, Box<dyn Socket>, BoxError>;

pub(super) trait Socket: Read + Write + Connection + Send + Unpin {}

impl<T: Read + Write + Connection + Send + Unpin> Socket for T {}

impl Connection for Box<dyn Socket + '_> {
    fn connected(&self) -> Connected {
        (**self).connected()
    }
}

pub(super) fn dialer(config: &kube::Config, tls: ClientConfig) -> Result<Dialer, BoxError> {
    let server_name = config.tls_server_name.clone().map(ServerName::try_from).transpose()?;
    let secure = || {
        let builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        match server_name.clone() {
            Some(name) => builder.with_server_name_resolver(FixedServerNameResolver::new(name)),
            None => builder,
        }
        .enable_http1()
    };
    let limit = config.connect_timeout.unwrap_or(MAX_CONNECT_TIME).min(MAX_CONNECT_TIME);
    let mut tcp = HttpConnector::new();
    // hyper divides this timeout among the addresses of a host name, so an address that does not
    // answer leaves time to try the next.
    tcp.set_connect_timeout(Some(limit));
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    let route = match &config.proxy_url {
        // As in kube and client-go, an https proxy is verified with the server's TLS settings.
        Some(proxy) => through_proxy(
            proxy,
            &config.cluster_url,
            boxed(secure().wrap_connector(tcp.clone())),
            tcp,
        )?,
        None => boxed(tcp),
    };
    let connector = secure().enable_http2().wrap_connector(route);
    Ok(boxed(tower::service_fn(move |server| {
        let connecting = tokio::time::timeout(limit, connector.clone().oneshot(server));
        connecting
            .map(move |timely| timely.map_err(|_| format!("no connection within {limit:?}"))?)
    })))
}

fn through_proxy(
    url: &Uri,
    server: &Uri,
    http: Dialer,
    tcp: HttpConnector,
) -> Result<Dialer, BoxError> {
    // The URL may hold a password, so the error does not quote it.
    let unsupported = "the proxy must be an http, https or socks5 URL";
    let proxy =
        Matcher::builder().all(url.to_string()).build().intercept(server).ok_or(unsupported)?;
    match proxy.uri().scheme_str() {
        Some("http" | "https") => {
            let tunnel = Tunnel::new(proxy.uri().clone(), http);
            Ok(boxed(match proxy.basic_auth() {
                Some(header) => tunnel.with_auth(header.clone()),
                None => tunnel,
            }))
        }
        Some("socks5" | "socks5h") => {
            let socks = SocksV5::new(proxy.uri().clone(), tcp);
            Ok(boxed(match proxy.raw_auth() {
                Some((user, password)) => socks.with_auth(user.into(), password.into()),
                None => socks,
            }))
        }
        _ => Err(unsupported.into()),
    }
}

fn boxed<S>(connector: S) -> Dialer
where
    S: Service<Uri, Response: Socket + 'static, Error: Into<BoxError>, Future: Send + 'static>,
    S: Clone + Send + Sync + 'static,
{
    let erased = connector.map_response(|socket| Box::new(socket) as Box<dyn Socket>);
    BoxCloneSyncService::new(erased.map_err(Into::into))
}
