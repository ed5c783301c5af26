//! Runs each new pod through a short life, in the same way for every writer.

use crate::StatusWriter;
use crate::workload::{Change, Workload};
use futures_util::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tokio::time::sleep;

/// Making a sandbox takes this long, and so does starting the containers.
const STEP: Duration = Duration::from_millis(300);

/// For each pod, the Unix times at which it turned Ready and at which it ended.
pub(crate) type Moments = Arc<Mutex<HashMap<String, Vec<f64>>>>;

pub(crate) async fn run(
    changes: impl Stream<Item = Pod>,
    writer: Arc<dyn StatusWriter>,
    moments: Moments,
) {
    let mut changes = std::pin::pin!(changes);
    while let Some(pod) = changes.next().await {
        let mut known = moments.lock().unwrap();
        let position = known.len();
        known.entry(pod.name_any()).or_insert_with(|| {
            writer.admit(&pod);
            tokio::spawn(live(position, pod, writer.clone(), moments.clone()));
            Vec::new()
        });
    }
}

async fn live(position: usize, pod: Pod, writer: Arc<dyn StatusWriter>, moments: Moments) {
    let name = pod.name_any();
    let seconds = |key: &str| pod.annotations().get(key).map(|text| text.parse().unwrap());
    let (pulls_for, runs_for) = (seconds("pulls-for"), seconds("runs-for"));
    let note = || {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        moments.lock().unwrap().entry(name.clone()).or_default().push(now);
    };
    let mut workload = Workload::new(position, pod);
    for has_sandbox in [false, true] {
        writer.clone().publish(workload.starting(has_sandbox));
        sleep(STEP).await;
    }
    if let Some(seconds) = pulls_for {
        sleep(Duration::from_secs(seconds)).await;
    }
    note();
    writer.clone().publish(workload.update());
    if let Some(seconds) = runs_for {
        sleep(Duration::from_secs(seconds)).await;
        note();
        writer.publish(workload.change(Change::Complete));
    }
}
