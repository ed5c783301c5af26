//! The minimal agent under the real kube-controller-manager, which acts on the statuses it writes.

use crate::examples::example;
use crate::support::*;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{Api, ListParams, Patch, PatchParams};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::process::{Child, Command, Stdio};

/// Ends with the test, passed or not.
struct Process(Child);

impl Process {
    fn start(command: &mut Command) -> Self {
        let started = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Self(started.unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn deployments_and_jobs_work_on_the_minimal_agent() {
    let world = World::real().await;
    let node: Node = typed(json!({"metadata": {"name": world.node}}));
    Api::all(world.admin.clone()).create(&Default::default(), &node).await.unwrap();
    let _controllers = Process::start(
        Command::new(cluster_setting("PODSTATUS_BINARIES") + "/kube-controller-manager")
            .args(["--kubeconfig", &cluster_setting("PODSTATUS_ADMIN_KUBECONFIG")])
            .args(["--secure-port=0", "--leader-elect=false"])
            .arg("--controllers=deployment,replicaset,endpointslice,job"),
    );
    let _agent = Process::start(
        example("minimal_agent").env("KUBECONFIG", world.node_kubeconfig()).arg(&world.node),
    );
    tokio::join!(a_rollout_reaches_its_endpoints(&world), a_job_follows_its_failure_policy(&world));
}

fn api<K>(world: &World) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    Api::namespaced(world.admin.clone(), &world.namespace)
}

/// There is no scheduler, so it names its node.
fn template(world: &World, app: &str, spec: Value) -> Value {
    let spec = merged(json!({"nodeName": world.node, "containers": [spec_of("app")]}), spec);
    json!({"metadata": {"labels": {"app": app}}, "spec": spec})
}

async fn pods_of(world: &World, app: &str) -> Vec<Pod> {
    world.pods.list(&ListParams::default().labels(&format!("app={app}"))).await.unwrap().items
}

async fn a_rollout_reaches_its_endpoints(world: &World) {
    let metadata = json!({"name": "web"});
    let service = json!({"metadata": metadata, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    api::<Service>(world).create(&Default::default(), &typed(service)).await.unwrap();

    for image in ["first", "second"] {
        let probed =
            json!({"name": "app", "image": image, "readinessProbe": {"tcpSocket": {"port": 80}}});
        let deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
            "spec": {
                "replicas": 2,
                "selector": {"matchLabels": {"app": "web"}},
                "template": template(world, "web", json!({"containers": [probed]})),
            },
        });
        let (params, patch) = (PatchParams::apply("test"), Patch::Apply(deployment));
        api::<Deployment>(world).patch("web", &params, &patch).await.unwrap();
        // The old pods are gone too, which takes the agent's final delete.
        until(async || {
            let pods = pods_of(world, "web").await;
            let is_new = |pod| untyped(pod)["spec"]["containers"][0]["image"] == image;
            let names: BTreeSet<_> = pods.iter().map(ResourceExt::name_any).collect();
            pods.len() == 2 && pods.iter().all(is_new) && ready_endpoints(world).await == names
        })
        .await;
    }
}

async fn ready_endpoints(world: &World) -> BTreeSet<String> {
    let slices =
        untyped(&api::<EndpointSlice>(world).list(&Default::default()).await.unwrap().items);
    let all = slices.as_array().unwrap().iter().filter_map(|slice| slice["endpoints"].as_array());
    let ready = all.flatten().filter(|endpoint| endpoint["conditions"]["ready"] == true);
    ready.map(|endpoint| endpoint["targetRef"]["name"].as_str().unwrap().to_owned()).collect()
}

/// Any failure that no rule covers would end the Job at once, for another reason.
async fn a_job_follows_its_failure_policy(world: &World) {
    let rules = json!([
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}},
    ]);
    for name in ["evicted", "fatal"] {
        let template = template(world, name, json!({"restartPolicy": "Never"}));
        let spec =
            json!({"backoffLimit": 0, "podFailurePolicy": {"rules": rules}, "template": template});
        let job = typed(json!({"metadata": {"name": name}, "spec": spec}));
        api::<Job>(world).create(&Default::default(), &job).await.unwrap();
    }

    end_next_pod(world, "evicted", json!({"pretend/exit": "42", "pretend/evict": ""})).await;
    end_next_pod(world, "fatal", json!({"pretend/exit": "42"})).await;
    assert_eq!(end_of_job(world, "fatal", "Failed").await["reason"], "PodFailurePolicy");

    end_next_pod(world, "evicted", json!({"pretend/exit": "0"})).await;
    end_of_job(world, "evicted", "Complete").await;
    let pods = pods_of(world, "evicted").await;
    let ends: BTreeSet<_> =
        pods.iter().map(|pod| untyped(&pod.status)["phase"].to_string()).collect();
    assert_eq!(Vec::from_iter(ends), [r#""Failed""#, r#""Succeeded""#]);
}

async fn end_next_pod(world: &World, app: &str, annotations: Value) {
    let mut next = None;
    until(async || {
        let is_next = |pod: &Pod| pod.annotations().is_empty() && is_ready(&untyped(&pod.status));
        next = pods_of(world, app).await.into_iter().find(is_next);
        next.is_some()
    })
    .await;
    world.patch_metadata(name(&next.unwrap()), json!({"annotations": annotations})).await;
}

async fn end_of_job(world: &World, name: &str, condition: &str) -> Value {
    let read = async || untyped(&api::<Job>(world).get(name).await.unwrap().status);
    until(async || condition_of(&read().await, condition)["status"] == "True").await;
    condition_of(&read().await, condition).clone()
}
