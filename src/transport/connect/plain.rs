//! kube's own client: HTTP/1.1, on whichever TLS backend the application chose.

use super::renewal::Built;
use crate::transport::BoxError;
use std::sync::Arc;

pub(super) fn build(config: &kube::Config) -> Result<Built, BoxError> {
    Ok(Built { carrier: Arc::new(kube::Client::try_from(config.clone())?), heals: false })
}
