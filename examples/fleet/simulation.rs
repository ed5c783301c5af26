//! Takes pods through their lives on the stand-in, an in-process fake of the API server, and checks
//! how each pod ends.

use crate::agent::{self, EXIT_ANNOTATION};
use crate::{Failure, report};
use futures_util::{StreamExt, TryStreamExt, stream};
use podstatus::k8s_openapi::api::coordination::v1::Lease;
use podstatus::k8s_openapi::api::core::v1::{Pod, PodStatus};
use podstatus::kube::api::{Api, DeleteParams, Patch, PatchParams, PostParams};
use podstatus::{Writer, testing::StandIn};
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(20);
/// The run fails if the writer makes no request for this long while a pod or a node has yet to
/// reach its expected state.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const ADMIN_REQUESTS_AT_ONCE: usize = 64;

#[derive(Clone, Copy)]
enum End {
    Exits(i32),
    IsDeleted,
}

fn end_of(pod: u32) -> End {
    [End::Exits(0), End::Exits(0), End::Exits(7), End::IsDeleted][pod as usize % 4]
}

fn pod_name(pod: u32) -> String {
    format!("pod-{pod}")
}

pub(crate) async fn run(writer: &Writer, nodes: u32, pods: u32) -> Result<(), Failure> {
    let (began, server) = (Instant::now(), StandIn::new());
    for node in (0..nodes).map(|node| format!("node-{node}")) {
        agent::start(writer, &node, server.node_transport(&node))?;
    }
    let admin = Api::<Pod>::default_namespaced(server.client());
    let status_of =
        |pod| server.pod("default", &pod_name(pod)).map(|pod| pod.status.unwrap_or_default());

    let start = async {
        for_each_pod(pods, |pod| create(&admin, pod, pod % nodes)).await?;
        await_all(writer, pods, "ready", |pod| status_of(pod).as_ref().is_some_and(is_ready)).await
    };
    report::with_progress(writer, PROGRESS_EVERY, "starting the pods", start).await?;
    let end = async {
        for_each_pod(pods, |pod| end(&admin, pod)).await?;
        await_all(writer, pods, "at its end", |pod| has_ended(status_of(pod), end_of(pod))).await
    };
    report::with_progress(writer, PROGRESS_EVERY, "ending the pods", end).await?;

    let all = writer.nodes();
    await_all(writer, nodes, "renewed", |node| all[node as usize].stats().leases.renewed > 0)
        .await?;
    let leases = Api::<Lease>::all(server.client()).list(&Default::default()).await?.items.len();
    if leases != all.len() {
        return Err(format!("{nodes} nodes have {leases} Leases").into());
    }
    if let Some(unconfirmed) = writer.shutdown(IDLE_TIMEOUT).await.first() {
        return Err(unconfirmed.to_string().into());
    }
    // Check the final statuses once more, now that the writer has stopped and cannot change them.
    if let Some(pod) = (0..pods).find(|&pod| !has_ended(status_of(pod), end_of(pod))) {
        return Err(
            format!("{} did not stay at its end: {:?}", pod_name(pod), status_of(pod)).into()
        );
    }
    println!(
        "{nodes} nodes took {pods} pods through their lives in {:.1} s",
        began.elapsed().as_secs_f64()
    );
    println!("every final status is right, and every node has its Lease");
    report::summary(&writer.stats());
    Ok(())
}

async fn for_each_pod<F: Future<Output = Result<(), Failure>>>(
    pods: u32,
    act: impl Fn(u32) -> F,
) -> Result<(), Failure> {
    stream::iter(0..pods).map(act).buffer_unordered(ADMIN_REQUESTS_AT_ONCE).try_collect().await
}

async fn create(admin: &Api<Pod>, pod: u32, node: u32) -> Result<(), Failure> {
    let pod = serde_json::from_value(json!({
        "metadata": {"name": pod_name(pod)},
        "spec": {"nodeName": format!("node-{node}"), "restartPolicy": "Never", "containers": [{"name": "app", "image": "app"}]},
    }))?;
    admin.create(&PostParams::default(), &pod).await?;
    Ok(())
}

async fn end(admin: &Api<Pod>, pod: u32) -> Result<(), Failure> {
    match end_of(pod) {
        End::IsDeleted => _ = admin.delete(&pod_name(pod), &DeleteParams::default()).await?,
        End::Exits(code) => {
            let exit = json!({"metadata": {"annotations": {EXIT_ANNOTATION: code.to_string()}}});
            admin.patch(&pod_name(pod), &PatchParams::default(), &Patch::Merge(exit)).await?;
        }
    }
    Ok(())
}

/// Waits until `holds` returns true for each number below `count`. Fails if the writer makes no
/// request between two checks, which are `IDLE_TIMEOUT` apart.
async fn await_all(
    writer: &Writer,
    count: u32,
    wanted: &str,
    holds: impl Fn(u32) -> bool,
) -> Result<(), Failure> {
    let mut requests = 0;
    let mut next_check = Instant::now() + IDLE_TIMEOUT;
    for number in 0..count {
        while !holds(number) {
            if Instant::now() >= next_check {
                let stats = writer.stats();
                let made = stats.requests.total() + stats.node_requests.created;
                let earlier = std::mem::replace(&mut requests, made);
                if requests == earlier {
                    return Err(
                        format!("number {number} is not {wanted}, and the writer is idle").into()
                    );
                }
                next_check += IDLE_TIMEOUT;
            }
            sleep(POLL_EVERY).await;
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

fn is_ready(status: &PodStatus) -> bool {
    let mut conditions = status.conditions.iter().flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn has_ended(status: Option<PodStatus>, end: End) -> bool {
    let (Some(status), End::Exits(code)) = (&status, end) else {
        return status.is_none() && matches!(end, End::IsDeleted);
    };
    let exit = status
        .container_statuses
        .iter()
        .flatten()
        .find_map(|found| found.state.as_ref()?.terminated.as_ref());
    status.phase.as_deref() == Some(if code == 0 { "Succeeded" } else { "Failed" })
        && exit.is_some_and(|exit| exit.exit_code == code)
        && !is_ready(status)
}
