//! One simulated pod's life: what its runtime would report, and when.

use crate::Result;
use podstatus::k8s_openapi::api::core::v1::{Pod, PodStatus};
use podstatus::k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use podstatus::kube::api::{Api, DeleteParams};
use podstatus::{PodHandle, status};
use serde_json::{Value, from_value, json};
use std::time::Duration;

const CONTAINER_ID: &str = "simulated://app";

/// How a pod's life ends, which decides what the server must have stored for it.
#[derive(Debug)]
pub(crate) enum Ending {
    Serving { message: String },
    Completed,
    Deleted,
}

pub(crate) fn pod(number: u16, node: &str) -> Result<Pod> {
    let spec = json!({"nodeName": node, "restartPolicy": "Never", "containers": [{"name": "app", "image": "app"}]});
    Ok(from_value(json!({"metadata": {"name": format!("pod-{number}")}, "spec": spec}))?)
}

pub(crate) async fn live(
    number: u16,
    pod: &Pod,
    handle: &PodHandle,
    api: &Api<Pod>,
) -> Result<Ending> {
    let mut random = fastrand::Rng::with_seed(number.into());
    let mut pause = |up_to_ms| tokio::time::sleep(Duration::from_millis(random.u64(..up_to_ms)));
    let report = |state: Value, ready: bool, message: &str| -> Result<PodStatus> {
        let app = json!({"name": "app", "image": "app", "containerID": CONTAINER_ID, "state": state, "ready": ready});
        let address = format!("10.244.{}.{}", number / 250, number % 250 + 1);
        let seen = json!({"containerStatuses": [app], "podIP": address, "message": message});
        Ok(status::derive(pod, from_value(seen)?))
    };

    // The pod's number decides what kind of life it has. A quarter of the pods are slow to start.
    if number.is_multiple_of(4) {
        handle.publish(report(json!({"waiting": {"reason": "ContainerCreating"}}), false, "")?)?;
        pause(1500).await;
    }
    let started_at = Time(Timestamp::now());
    let running = json!({"running": {"startedAt": started_at}});
    handle.publish(report(running.clone(), false, "")?)?.await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    pause(5000).await;
    handle.set_container_ready(CONTAINER_ID, true);

    match number % 10 {
        0 => {
            pause(2000).await;
            let finished_at = Time(Timestamp::now());
            let completed = json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": started_at, "finishedAt": finished_at}});
            handle.finish_with(report(completed, false, "")?)?;
            Ok(Ending::Completed)
        }
        1 => {
            pause(2000).await;
            api.delete(&handle.id().name, &DeleteParams::default()).await?;
            pause(500).await;
            handle.finish();
            Ok(Ending::Deleted)
        }
        // These pods report progress far more often than the limit on the request rate allows.
        2..6 => {
            let mut message = String::new();
            for percent in 1..=100 {
                pause(40).await;
                message = format!("warming up: {percent}%");
                handle.publish(report(running.clone(), true, &message)?)?;
            }
            Ok(Ending::Serving { message })
        }
        _ => Ok(Ending::Serving { message: String::new() }),
    }
}

impl Ending {
    pub(crate) fn is_held_by(&self, stored: Option<&Pod>) -> bool {
        let Some(status) = stored.and_then(|pod| pod.status.as_ref()) else {
            return matches!(self, Ending::Deleted);
        };
        let ready =
            status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True");
        let found = (
            status.phase.as_deref().unwrap_or_default(),
            ready,
            status.message.as_deref().unwrap_or_default(),
        );
        match self {
            Ending::Serving { message } => found == ("Running", true, message),
            Ending::Completed => found == ("Succeeded", false, ""),
            Ending::Deleted => false,
        }
    }
}
