//! A real admission webhook on loopback, for the real server to call.

use super::{World, typed, until};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{io, process::Command};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{ServerConfig, crypto::ring};

/// A pod on no node, whose dry runs show when the server has begun to call the webhook.
const CANARY: &str = "webhook-canary";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Allow,
    /// With this code, which the server passes on.
    Deny(u16),
    /// Takes the call and never answers.
    Hang,
    /// Closes the connection.
    Down,
}

/// Judges the status writes and the deletes of the pods that were created with
/// [`Webhook::selected`] in one test's namespace. It serves until the runtime ends.
#[derive(Clone)]
pub(crate) struct Webhook(Arc<Mutex<State>>);

struct State {
    verdict: Verdict,
    saw_canary: bool,
}

impl Webhook {
    /// The changes for [`World::create`] that put a pod behind the webhook.
    pub(crate) fn selected() -> Value {
        json!({"metadata": {"labels": {"webhook": "yes"}}})
    }

    /// Returns once the server calls it. It allows everything until [`set`](Self::set).
    ///
    /// It fails closed after 10 s, unless `changes` has a `failurePolicy` or `timeoutSeconds`.
    pub(crate) async fn install(world: &World, changes: Value) -> Self {
        let state = State { verdict: Verdict::Allow, saw_canary: false };
        let webhook = Self(Arc::new(Mutex::new(state)));
        let (tls, certificate) = self_signed();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap());
        tokio::spawn(webhook.clone().serve(listener, tls));

        let rule = |operation, resource| json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
        let entry = json!({
            "name": "test.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": url, "caBundle": ByteString(certificate)},
            "rules": [rule("UPDATE", "pods/status"), rule("DELETE", "pods")],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}},
            "objectSelector": {"matchLabels": Self::selected()["metadata"]["labels"]},
        });
        let configuration: ValidatingWebhookConfiguration = typed(json!({
            "metadata": {"name": world.namespace},
            "webhooks": [super::merged(entry, changes)],
        }));
        Api::all(world.admin.clone()).create(&Default::default(), &configuration).await.unwrap();
        webhook.await_first_call(world).await;
        webhook
    }

    pub(crate) fn set(&self, verdict: Verdict) {
        self.state().verdict = verdict;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    async fn await_first_call(&self, world: &World) {
        let unbound = super::merged(Self::selected(), json!({"spec": {"nodeName": ""}}));
        world.create(CANARY, unbound).await;
        let patch = Patch::Merge(json!({"status": {"message": "anyone there?"}}));
        let dry_run = PatchParams::default().dry_run();
        until(async || {
            world.pods.patch_status(CANARY, &dry_run, &patch).await.unwrap();
            self.state().saw_canary
        })
        .await;
    }

    async fn serve(self, listener: TcpListener, tls: TlsAcceptor) {
        while let Ok((socket, _)) = listener.accept().await {
            if self.state().verdict == Verdict::Down {
                continue;
            }
            let handshake = tls.accept(socket);
            let webhook = self.clone();
            tokio::spawn(async move {
                let Ok(stream) = handshake.await else { return };
                let service = service_fn(|request| webhook.clone().review(request));
                _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            });
        }
    }

    async fn review(self, request: Request<Incoming>) -> io::Result<Response<Full<Bytes>>> {
        let body = request.into_body().collect().await.map_err(io::Error::other)?.to_bytes();
        let review: Value = serde_json::from_slice(&body)?;
        self.state().saw_canary |= review["request"]["name"] == CANARY;
        let uid = &review["request"]["uid"];
        let verdict = self.state().verdict;
        let response = match verdict {
            Verdict::Allow => json!({"uid": uid, "allowed": true}),
            Verdict::Deny(code) => {
                json!({"uid": uid, "allowed": false, "status": {"code": code, "message": "no"}})
            }
            Verdict::Hang => std::future::pending().await,
            Verdict::Down => return Err(io::ErrorKind::ConnectionReset.into()),
        };
        let answer = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        let response = Response::builder().header("content-type", "application/json");
        Ok(response.body(answer.to_string().into()).unwrap())
    }
}

/// An acceptor for 127.0.0.1, and its certificate as PEM. `scripts/cluster` needs openssl too.
fn self_signed() -> (TlsAcceptor, Vec<u8>) {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout - \
                     -days 1 -subj /CN=webhook -addext subjectAltName=IP:127.0.0.1";
    let output = Command::new("openssl").args(arguments.split_whitespace()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let pem = String::from_utf8(output.stdout).unwrap();
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap();
    let certificate = &pem.as_bytes()[pem.find("-----BEGIN CERTIFICATE").unwrap()..];
    let chain = vec![CertificateDer::from_pem_slice(certificate).unwrap()];
    #[allow(deprecated, reason = "ring is the provider that kube builds")]
    let builder = ServerConfig::builder_with_provider(ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config = builder.with_no_client_auth().with_single_cert(chain, key);
    (Arc::new(config.unwrap()).into(), certificate.to_vec())
}
