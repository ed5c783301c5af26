//! Whole nodes under the real kube-controller-manager and kube-scheduler.

use super::troubles::{Outage, Trouble};
use super::*;
use crate::examples::{Process, example};
use futures_util::future::join_all;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use std::collections::BTreeSet;
use std::process::Command;

/// Longer than the controller's grace period, which is set below.
const WATCHED_FOR: Duration = seconds(32);

fn control_plane(program: &str, options: &[&str]) -> Process {
    Process::start(
        Command::new(format!("{}/{program}", cluster_setting("PODSTATUS_BINARIES")))
            .args(["--kubeconfig", &cluster_setting("PODSTATUS_ADMIN_KUBECONFIG")])
            .args(["--secure-port=0", "--leader-elect=false"])
            .args(options),
    )
}

/// The controllers act on every node, so this test has the server to itself. Its parts spend most of
/// their time waiting, so they run concurrently.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn whole_nodes_work_under_the_real_controllers() {
    let world = World::real_and_alone().await;
    let _scheduler = control_plane("kube-scheduler", &[]);
    let _controllers = control_plane(
        "kube-controller-manager",
        &[
            "--controllers=deployment,replicaset,endpointslice,job,nodelifecycle",
            "--node-monitor-grace-period=20s",
            "--node-monitor-period=1s",
            "--kube-api-qps=200",
        ],
    );
    // The controllers are running once they take the first taint off a node. We measure only then.
    let _agent = Process::start(
        example("minimal_agent").env("KUBECONFIG", world.node_kubeconfig()).arg(&world.node),
    );
    until(async || is_schedulable(&world).await).await;

    let troubles = Trouble::ALL.map(async |trouble| {
        let gap = trouble.lease_gap(&world.beside().await, WATCHED_FOR).await;
        (format!("{trouble:?}: between renewals"), gap, seconds(12))
    });
    let outages = Outage::ALL.map(async |outage| {
        let world = world.beside().await;
        let given_up =
            async || world.readiness().await == "Unknown" && !is_ready(&world.status("pod").await);
        let [node, pod] = outage.recovery(&world, async |_| until(given_up).await).await;
        until(async || is_schedulable(&world).await).await;
        [
            (format!("{outage:?}: until the Node is Ready"), node, seconds(8)),
            (format!("{outage:?}: and its pod"), pod, seconds(12)),
        ]
    });
    let (troubles, outages, ..) = tokio::join!(
        join_all(troubles),
        join_all(outages),
        async { a_node_rests_and_restarts(&world.beside().await).await },
        async {
            a_job_follows_its_failure_policy(&world).await;
            a_deployment_is_rolled_and_drained(&world, &world.beside().await).await;
        },
    );
    let mut bounds = Bounds::default();
    for (what, seen, limit) in troubles.into_iter().chain(outages.into_iter().flatten()) {
        bounds.at_most(what, seen, limit);
    }
    bounds.check();
}

async fn is_schedulable(world: &World) -> bool {
    let node = world.stored_node().await;
    is_ready(&node["status"]) && node["spec"]["taints"].is_null()
}

async fn a_node_rests_and_restarts(world: &World) {
    let first = world.registered(json!({})).await;
    until(async || is_schedulable(world).await).await;
    let node = world.stored_node().await;
    tokio::time::sleep(WATCHED_FOR / 2).await;
    assert!(
        world
            .proxy
            .log()
            .iter()
            .all(|sent| sent.verb == Kind::Watch || about(Resource::Lease)(sent))
    );
    assert_eq!(
        BTreeSet::from_iter(world.sent(Resource::Lease).iter().map(|it| it.method.as_str())),
        ["PUT"].into()
    );

    drop(first);
    let (writer, _me) = world.registered(json!({})).await;
    tokio::time::sleep(WATCHED_FOR / 2).await;
    assert_eq!((writer.stats().node_requests.total(), world.stored_node().await), (0, node));
}

fn api<K>(world: &World) -> Api<K>
where
    K: kube::Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    Api::namespaced(world.admin.clone(), &world.namespace)
}

/// The scheduler chooses among `nodes`.
fn template(nodes: &[&World], app: &str, spec: Value) -> Value {
    let names: Vec<_> = nodes.iter().map(|world| &world.node).collect();
    let among = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": names}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [among]}}});
    let spec = merged(json!({"affinity": affinity, "containers": [spec_of("app")]}), spec);
    json!({"metadata": {"labels": {"app": app}}, "spec": spec})
}

async fn pods_of(world: &World, app: &str) -> Vec<Pod> {
    world.pods.list(&ListParams::default().labels(&format!("app={app}"))).await.unwrap().items
}

/// `world`'s node has the minimal agent, and the `other` gets `fleet`.
async fn a_deployment_is_rolled_and_drained(world: &World, other: &World) {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(&other.namespace);
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::copy(other.node_kubeconfig(), folder.join(format!("{}.kubeconfig", other.node)))
        .unwrap();
    let _fleet = Process::start(example("fleet").arg("--kubeconfigs").arg(&folder));
    until(async || is_schedulable(other).await).await;
    std::fs::remove_dir_all(folder).unwrap();

    let metadata = json!({"name": "web"});
    let service = json!({"metadata": metadata, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    api::<Service>(world).create(&Default::default(), &typed(service)).await.unwrap();

    for image in ["first", "second"] {
        let resources = json!({"requests": {"cpu": "1", "memory": "1Gi"}});
        let probed = json!({"name": "app", "image": image, "resources": resources, "readinessProbe": {"tcpSocket": {"port": 80}}});
        let spread = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"app": "web"}}, "matchLabelKeys": ["pod-template-hash"]});
        let spec = json!({"containers": [probed], "topologySpreadConstraints": [spread]});
        let deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
            "spec": {
                "replicas": 2,
                "selector": {"matchLabels": {"app": "web"}},
                "template": template(&[world, other], "web", spec),
            },
        });
        let (params, patch) = (PatchParams::apply("test"), Patch::Apply(deployment));
        api::<Deployment>(world).patch("web", &params, &patch).await.unwrap();
        let pods = await_web(world, |spec| spec["containers"][0]["image"] == image).await;
        let nodes: BTreeSet<_> =
            pods.iter().map(|pod| pod.spec.as_ref().unwrap().node_name.clone()).collect();
        assert_eq!(nodes.len(), 2);
    }

    // As `kubectl drain` does.
    other.edit_node(json!({"spec": {"unschedulable": true}})).await;
    until(async || !is_schedulable(other).await).await;
    for pod in pods_of(world, "web")
        .await
        .iter()
        .filter(|pod| untyped(pod)["spec"]["nodeName"] == other.node)
    {
        world.pods.evict(name(pod), &Default::default()).await.unwrap();
    }
    await_web(world, |spec| spec["nodeName"] == world.node).await;
}

/// Waits until there are just two pods, each of which `fits`, is a ready endpoint and has one Started
/// Event. The old pods go only when their agents complete the deletion, so this tests that too.
async fn await_web(world: &World, fits: impl Fn(&Value) -> bool) -> Vec<Pod> {
    until(async || {
        let pods = pods_of(world, "web").await;
        let names: BTreeSet<_> = pods.iter().map(ResourceExt::name_any).collect();
        pods.len() == 2
            && pods.iter().all(|pod| fits(&untyped(&pod.spec)))
            && ready_endpoints(world).await == names
    })
    .await;
    let pods = pods_of(world, "web").await;
    for pod in &pods {
        let starts = async || {
            let events = world.events_about("Pod", name(pod), uid(pod)).await;
            Value::from_iter(
                events.iter().filter(|it| it["reason"] == "Started").map(|it| it["count"].clone()),
            )
        };
        until(async || starts().await == json!([1])).await;
    }
    pods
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
        let template = template(&[world], name, json!({"restartPolicy": "Never"}));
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
