//! What Rust agents do today: spawn a task for each update, which calls `patch_status`.

use crate::{StatusWriter, Update, client, limiter::Limiter};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;
use std::sync::Arc;

pub(crate) struct TaskPerUpdate {
    api: Api<Pod>,
    limiter: Limiter,
}

impl TaskPerUpdate {
    pub(crate) fn new(api: Api<Pod>, limiter: Limiter) -> Arc<Self> {
        Arc::new(Self { api, limiter })
    }

    async fn write(&self, update: &Update) -> kube::Result<()> {
        let pod = &*update.pod;
        self.limiter.acquire().await;
        let patch = Patch::Merge(json!({"status": update.status}));
        self.api.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await?;
        if update.is_deleted {
            self.limiter.acquire().await;
            client::release(&self.api, pod).await?;
        }
        Ok(())
    }
}

impl StatusWriter for TaskPerUpdate {
    fn publish(self: Arc<Self>, update: Update) {
        tokio::spawn(async move {
            if let Err(error) = self.write(&update).await {
                eprintln!("{}: {error}", update.pod.name_any());
            }
        });
    }
}
