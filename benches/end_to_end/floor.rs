//! The floor: podstatus's applies sent bare, as fast as the budget allows. It keeps no order, has
//! no watch and parses no answer.
//!
//! The reading floor adds the least that a writer must do to know what is stored: it receives a
//! watch's events, and parses the status in each answer.

use crate::{Result, StatusWriter, Update, limiter::Limiter};
use http::header::{ACCEPT, CONTENT_TYPE};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::PodStatus;
use kube::{Client, ResourceExt};
use serde::Deserialize;
use serde_json::json;
use std::hint::black_box;
use std::sync::Arc;

pub(crate) struct Floor {
    client: Client,
    limiter: Limiter,
    reads_answers: bool,
}

#[derive(Deserialize)]
struct Answer {
    status: PodStatus,
}

impl Floor {
    pub(crate) fn new(client: Client, limiter: Limiter) -> Arc<Self> {
        Arc::new(Self { client, limiter, reads_answers: false })
    }

    /// `fields` selects the pods to watch.
    pub(crate) fn reading(client: Client, limiter: Limiter, fields: String) -> Arc<Self> {
        tokio::spawn(watch_unread(client.clone(), fields));
        Arc::new(Self { client, limiter, reads_answers: true })
    }

    async fn apply(&self, update: &Update) -> Result<()> {
        // The body is made after the wait, or a long burst would hold up its own first requests.
        self.limiter.acquire().await;
        let pod = &*update.pod;
        let (namespace, name) = (self.client.default_namespace(), pod.name_any());
        let body = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "namespace": namespace, "uid": pod.uid()},
            "status": update.status,
        });
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/status");
        let request =
            http::Request::patch(path + "?fieldManager=floor&force=true&fieldValidation=Ignore")
                .header(ACCEPT, "application/json")
                .header(CONTENT_TYPE, "application/apply-patch+yaml")
                .body(serde_json::to_vec(&body)?.into())?;
        let (head, answer) = self.client.send(request).await?.into_parts();
        // A connection is reused only once its answer has been read.
        let answer = answer.collect().await?;
        if !head.status.is_success() {
            return Err(head.status.to_string().into());
        }
        if self.reads_answers {
            let answer = answer.to_bytes();
            black_box(serde_json::from_str::<Answer>(str::from_utf8(&answer)?)?.status);
        }
        Ok(())
    }
}

impl StatusWriter for Floor {
    fn publish(self: Arc<Self>, update: Update) {
        tokio::spawn(async move {
            if let Err(error) = self.apply(&update).await {
                eprintln!("{}: {error}", update.pod.name_any());
            }
        });
    }
}

/// Receives the pods' changes, and throws the bytes away. A watch that ends is opened anew from the
/// present, so if anything this errs low.
async fn watch_unread(client: Client, fields: String) -> Result<()> {
    let from_now = "sendInitialEvents=false&resourceVersionMatch=NotOlderThan";
    let path = format!("/api/v1/pods?watch=true&{from_now}&fieldSelector={fields}");
    loop {
        let request = http::Request::get(&path).body(Vec::new().into())?;
        let (head, mut events) = client.send(request).await?.into_parts();
        assert!(head.status.is_success(), "the watch got {}", head.status);
        while let Some(Ok(_)) = events.frame().await {}
    }
}
