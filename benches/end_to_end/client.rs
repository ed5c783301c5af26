//! How the writers reach the rig's API server.

use crate::Result;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, DeleteParams, Preconditions};
use kube::client::{Body, ConfigExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config, ResourceExt};
use std::path::Path;
use tower::{BoxError, ServiceBuilder};

/// Reads only the file named: the agent overwrites statuses, so it never infers a cluster.
pub(crate) async fn config(kubeconfig: &Path) -> Result<Config> {
    let file = Kubeconfig::read_from(kubeconfig)?;
    let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    match config.cluster_url.host() {
        Some("127.0.0.1") => Ok(config),
        _ => Err(format!("{} is not the rig's API server", config.cluster_url).into()),
    }
}

/// kube's own stack, less its retries and tracing, with a say over `TCP_NODELAY`.
pub(crate) fn with_nodelay(config: &Config, nodelay: bool) -> Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(nodelay);
    let pool = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(Client::new(service, config.default_namespace.clone()))
}

/// The delete with which a node lets a stopped pod go.
pub(crate) async fn release(api: &Api<Pod>, pod: &Pod) -> kube::Result<()> {
    let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
    let at_once = DeleteParams::default().grace_period(0).preconditions(same_pod);
    api.delete(&pod.name_any(), &at_once).await.map(drop)
}
