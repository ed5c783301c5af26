//! The client that is built without the feature `http2`. It is kube's own client, which speaks
//! HTTP/1.1 on whichever TLS backend the application chose.

use super::renewal::BuiltClient;
use crate::transport::BoxError;
use std::sync::Arc;

pub(super) fn build(config: &kube::Config) -> Result<BuiltClient, BoxError> {
    Ok(BuiltClient {
        http: Arc::new(kube::Client::try_from(config.clone())?),
        replaces_dead_connections: false,
    })
}
