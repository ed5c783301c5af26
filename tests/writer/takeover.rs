//! Pods as an earlier release wrote them. Its recorded requests are sent again, which also gives
//! the pods the `managedFields` that it left.

use crate::support::*;
use k8s_openapi::api::core::v1::ContainerStatus;
use podstatus::status::{Report, Sandbox};
use podstatus::{Config, PodHandle, ResizePending, WriteStrategy};
use serde_json::{Value, json};

scenarios![pods_of_an_earlier_release_are_taken_over_with_no_write];

const RECORDED: &str = include_str!("../data/earlier-releases/42c7eea.jsonl");
const MINE: &str = "example.com/mine";

/// The pods whose recorded status is wrong, and so gets one write.
const CORRECTED: [&str; 1] = ["exit-with-no-reason"];

/// A pod's name, what it has beside one container, and the calls that tell its present state.
type Case = (&'static str, Value, fn(&PodHandle));

fn app(state: Value, changes: Value) -> ContainerStatus {
    typed(merged(container("app", state, false), changes))
}

fn started() -> Value {
    json!({"running": {"startedAt": "2024-05-01T10:00:00Z"}})
}

fn ended(code: i32, reason: &str) -> Value {
    let times = json!({"startedAt": "2024-05-01T10:00:00Z", "finishedAt": "2024-05-01T10:05:00Z"});
    json!({"terminated": merged(times, json!({"exitCode": code, "reason": reason}))})
}

fn report(pod: &PodHandle, containers: impl IntoIterator<Item = ContainerStatus>) {
    let seen = Report::new(containers).sandbox(Sandbox::Ready).host_ips(["192.168.0.1"]);
    pod.report(seen.pod_ips(["10.0.0.5", "fd00::5"])).unwrap();
}

fn cases() -> Vec<Case> {
    let probed = merged(spec_of("app"), json!({"readinessProbe": {"tcpSocket": {"port": 80}}}));
    let probed = json!({"spec": {"containers": [probed]}});
    let sidecar = merged(spec_of("sidecar"), json!({"restartPolicy": "Always"}));
    let with_inits = json!({"spec": {"initContainers": [spec_of("init"), sidecar]}});
    let gated = json!({"spec": {"readinessGates": [{"conditionType": GATE}]}});
    vec![
        ("acknowledged", json!({}), |_| ()),
        ("updated", json!({}), |pod| _ = pod.update(|it| it.message = Some("pulling".into()))),
        ("waiting", json!({}), |pod| _ = pod.report([app(waiting(), json!({}))])),
        ("running", json!({}), |pod| report(pod, [app(started(), json!({}))])),
        ("unprobed", probed.clone(), |pod| report(pod, [app(started(), json!({}))])),
        ("probed", probed, |pod| {
            report(pod, [app(started(), json!({}))]);
            pod.set_container_ready(APP_ID, true);
        }),
        ("gated", gated, |pod| report(pod, [app(started(), json!({}))])),
        ("initialised", with_inits, |pod| {
            let init = typed(container("init", ended(0, "Completed"), false));
            let sidecar = typed(container("sidecar", started(), false));
            report(pod, [init, sidecar, app(started(), json!({}))]);
        }),
        ("crashing", json!({}), |pod| {
            let past = json!({"restartCount": 3, "lastState": ended(3, "Error")});
            report(pod, [app(json!({"waiting": {"reason": "CrashLoopBackOff"}}), past)]);
        }),
        ("detailed", json!({}), |pod| {
            let details = json!({
                "user": {"linux": {"uid": 1000, "gid": 1000}},
                "allocatedResources": {"cpu": "0.5", "memory": "1024Mi"},
                "volumeMounts": [{"name": "b", "mountPath": "/b"}, {"name": "a", "mountPath": "/a"}],
            });
            report(pod, [app(started(), details)]);
        }),
        ("resizing", json!({}), |pod| {
            report(pod, [app(started(), json!({}))]);
            pod.set_resize_pending(1, ResizePending::Deferred, "no room").unwrap();
            pod.set_condition(typed(condition(MINE, true))).unwrap();
        }),
        ("succeeded", never(), |pod| {
            pod.report([app(ended(0, "Completed"), json!({}))]).unwrap();
            pod.finish();
        }),
        ("exit-with-no-reason", never(), |pod| _ = pod.report([app(exit(2), json!({}))])),
        ("evicted", json!({}), |pod| {
            pod.evict("Evicted", "low on memory").unwrap();
            pod.report([app(ended(143, "Error"), json!({}))]).unwrap();
            pod.finish();
        }),
        ("not-admitted", json!({}), |pod| {
            pod.fail("OutOfcpu", "no room").unwrap();
            pod.finish();
        }),
        ("published", json!({}), |pod| {
            _ = pod.publish(running(true).saying("fine").with(json!({"podIP": "10.0.0.5"})));
        }),
        ("published-end", never(), |pod| {
            _ = pod.finish_with(status("Failed", ended(1, "Error"), false));
        }),
    ]
}

fn config(world: &World) -> Config {
    world.config().own_condition(MINE)
}

async fn send_again(world: &World, name: &str, write: &Value) {
    let body = merged(write["body"].clone(), json!({"metadata": {"name": name}}));
    let uri = format!("/api/v1/namespaces/{}/pods/{name}/status", world.namespace);
    let request = http::Request::patch(format!("{uri}?{}", write["query"].as_str().unwrap()))
        .header("content-type", write["type"].as_str().unwrap());
    world.admin.request_text(request.body(body.to_string().into()).unwrap()).await.unwrap();
}

async fn pods_of_an_earlier_release_are_taken_over_with_no_write(world: World) {
    let recorded: Vec<Value> = RECORDED.lines().map(|line| line.parse().unwrap()).collect();
    let (mut pods, mut corrected) = (Vec::new(), Vec::new());
    for (case, changes, calls) in cases() {
        for strategy in ["Apply", "Patch"] {
            let name = format!("{case}-{}", strategy.to_lowercase());
            world.create(&name, changes.clone()).await;
            let is_its = |write: &&Value| write["pod"] == case && write["strategy"] == strategy;
            for write in recorded.iter().filter(is_its) {
                send_again(&world, &name, write).await;
            }
            pods.push((world.pods.get(&name).await.unwrap(), calls));
            corrected.extend(CORRECTED.contains(&case).then_some(name));
        }
    }

    // The first list waits, so that no pod's turn comes between two of its calls.
    world.proxy.once(Fault::After(seconds(1), Box::new(Fault::None)));
    let writer = world.start(config(&world));
    for (pod, calls) in pods.iter() {
        calls(&writer.track(pod).unwrap());
    }
    world.settle(&writer).await;
    assert_eq!(writer.flush(PATIENCE).await, []);
    let mut written: Vec<_> = world.requests().into_iter().map(|sent| sent.pod).collect();
    written.sort();
    corrected.sort();
    assert_eq!(written, corrected);

    // What the earlier release wrote can still be taken away.
    for name in ["resizing-apply", "resizing-patch"] {
        let pod = writer.get_by_name(&world.namespace, name).unwrap();
        pod.clear_resize_pending().unwrap().await.unwrap();
        assert!(condition_of(&world.status(name).await, "PodResizePending").is_null());
    }
}

/// Writes this revision's requests to the file that `PODSTATUS_RECORD` names, if it is set.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn record_this_release() {
    let Some(file) = std::env::var_os("PODSTATUS_RECORD") else { return };
    let mut lines = String::new();
    for strategy in [WriteStrategy::Apply, WriteStrategy::Patch] {
        let world = World::real().await;
        let writer = world.start(config(&world).write_strategy(strategy));
        for (name, changes, calls) in cases() {
            let pod = writer.track(&world.create(name, changes).await).unwrap();
            assert_eq!(writer.flush(PATIENCE).await, []);
            calls(&pod);
            assert_eq!(writer.flush(PATIENCE).await, []);
        }
        for sent in world.requests().into_iter().filter(Sent::is_write) {
            let of_this_run = json!({"uid": null, "resourceVersion": null, "namespace": null});
            let line = json!({
                "strategy": format!("{strategy:?}"),
                "pod": sent.pod,
                "type": sent.headers["content-type"].to_str().unwrap(),
                "query": sent.uri.split_once('?').unwrap().1,
                "body": merged(sent.json(), json!({"metadata": of_this_run})),
            });
            lines += &format!("{line}\n");
        }
    }
    std::fs::write(file, lines).unwrap();
}
