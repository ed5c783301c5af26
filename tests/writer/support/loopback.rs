//! Puts the fault proxy on a socket, for writers that build a client of their own.

use super::Proxy;
use http::Request;
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;

/// Serves plain HTTP on loopback until the runtime ends.
pub(crate) async fn listen(proxy: &Proxy) -> http::Uri {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let client = proxy.client();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            let client = client.clone();
            let service = service_fn(move |request| forward(client.clone(), request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    format!("http://{address}").parse().unwrap()
}

/// An error closes the connection.
async fn forward(
    client: kube::Client,
    request: Request<Incoming>,
) -> kube::Result<http::Response<kube::client::Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(kube::Error::HyperError)?.to_bytes();
    client.send(Request::from_parts(head, body.into())).await
}
