//! Relays TCP on loopback to one server, as a load balancer or as a proxy.

use crate::support::cluster_setting;
use http::Uri;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{ServerConfig, crypto::ring};

/// What a client says before its own traffic.
#[derive(Clone, Copy, Debug)]
pub(super) enum Greeting {
    None,
    Connect,
    Socks5,
}

pub(super) struct Relay {
    /// Its host and port.
    pub(super) address: String,
    state: Arc<State>,
}

struct State {
    server: String,
    greeting: Greeting,
    accepted: AtomicUsize,
    last_greeting: Mutex<String>,
    lost: Notify,
}

impl Relay {
    /// With `tls`, it ends TLS with the real server's certificate and offers no HTTP/2. Whatever a
    /// client asks for, it connects to `server` alone.
    pub(super) async fn start(server: &Uri, greeting: Greeting, tls: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state = Arc::new(State {
            server: server.authority().unwrap().to_string(),
            greeting,
            accepted: AtomicUsize::new(0),
            last_greeting: Mutex::default(),
            lost: Notify::new(),
        });
        let relay =
            Self { address: listener.local_addr().unwrap().to_string(), state: state.clone() };
        let acceptor = tls.then(acceptor);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                state.accepted.fetch_add(1, SeqCst);
                let (state, acceptor) = (state.clone(), acceptor.clone());
                tokio::spawn(async move {
                    socket.set_nodelay(true)?;
                    match acceptor {
                        Some(acceptor) => state.serve(acceptor.accept(socket).await?).await,
                        None => state.serve(socket).await,
                    }
                });
            }
        });
        relay
    }

    /// Puts a relay between `config` and its server.
    pub(super) async fn before(config: &mut kube::Config) -> Self {
        let relay = Self::start(&config.cluster_url, Greeting::None, false).await;
        config.cluster_url = relay.url(config.cluster_url.scheme_str().unwrap());
        relay
    }

    pub(super) fn url(&self, scheme: &str) -> Uri {
        format!("{scheme}://{}", self.address).parse().unwrap()
    }

    pub(super) fn accepted(&self) -> usize {
        self.state.accepted.load(SeqCst)
    }

    pub(super) fn last_greeting(&self) -> String {
        self.state.last_greeting.lock().unwrap().clone()
    }

    /// As a NAT that loses its state: the open connections swallow bytes, and new ones work.
    pub(super) fn lose_connections(&self) {
        self.state.lost.notify_waiters();
    }
}

impl State {
    async fn serve(&self, mut client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let lost = self.lost.notified();
        let mut said = Vec::new();
        match self.greeting {
            Greeting::None => {}
            Greeting::Connect => {
                while !said.ends_with(b"\r\n\r\n") {
                    said.push(client.read_u8().await?);
                }
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            }
            Greeting::Socks5 => {
                // One method, which is no authentication; then a request for an IPv4 address.
                client.read_exact(&mut [0; 3]).await?;
                client.write_all(&[5, 0]).await?;
                client.read_exact(&mut [0; 10]).await?;
                client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
            }
        }
        client.flush().await?;
        *self.last_greeting.lock().unwrap() = String::from_utf8_lossy(&said).into();
        let mut server = TcpStream::connect(&self.server).await?;
        server.set_nodelay(true)?;
        tokio::select! {
            biased;
            () = lost => tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop),
            copied = tokio::io::copy_bidirectional(&mut client, &mut server) => copied.map(drop),
        }
    }
}

fn acceptor() -> TlsAcceptor {
    let folder = cluster_setting("PODSTATUS_CERTIFICATES");
    let chain = vec![CertificateDer::from_pem_file(format!("{folder}/server.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(format!("{folder}/server.key")).unwrap();
    #[allow(deprecated, reason = "ring is the provider that kube builds")]
    let builder = ServerConfig::builder_with_provider(ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    Arc::new(builder.with_no_client_auth().with_single_cert(chain, key).unwrap()).into()
}
