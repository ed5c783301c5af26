//! `minimal_agent` as a program, on the stand-in behind a socket.

use super::*;
use crate::examples::{Process, example};

async fn start(world: &World, server: &http::Uri) -> Process {
    let context = json!({"name": "it", "context": {"cluster": "it"}});
    let cluster = json!({"name": "it", "cluster": {"server": server.to_string()}});
    let kubeconfig = json!({"current-context": "it", "contexts": [context], "clusters": [cluster]});
    let path =
        format!("{}/agent-{}.kubeconfig", env!("CARGO_TARGET_TMPDIR"), server.port().unwrap());
    std::fs::write(&path, kubeconfig.to_string()).unwrap();
    Process::start(example("minimal_agent").env("KUBECONFIG", path).arg(&world.node))
}

async fn starts_of(world: &World, pod: &str) -> u64 {
    let uid = world.pods.get(pod).await.unwrap().metadata.uid.unwrap();
    world
        .events_about("Pod", pod, &uid)
        .await
        .iter()
        .map(|event| event["count"].as_u64().unwrap())
        .sum()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_minimal_agent_runs_what_it_should_and_nothing_twice() {
    let world = World::stand_in();
    let server = loopback::listen(&world.proxy).await;
    let sidecar = merged(
        spec_of("sidecar"),
        json!({"restartPolicy": "Always", "startupProbe": {"exec": {}}}),
    );
    let staged =
        json!({"spec": {"restartPolicy": "Never", "initContainers": [spec_of("init"), sidecar]}});
    let held = json!({"metadata": {"finalizers": ["example.com/held"]}});
    world
        .create(
            "mirror",
            json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}),
        )
        .await;
    for (name, changes) in
        [("done", never()), ("unwanted", held), ("staged", staged.clone()), ("job", staged)]
    {
        world.create(name, changes).await;
    }
    world.patch_status("done", untyped(&exited(0))).await;
    world.delete("unwanted", 30).await;

    let agent = start(&world, &server).await;
    for pod in ["staged", "job"] {
        until(async || is_ready(&world.status(pod).await) && starts_of(&world, pod).await == 3)
            .await;
    }
    let running = world.status("staged").await;
    assert!(
        running["phase"] == "Running" && exit_code(&running, "initContainerStatuses", 0) == Some(0)
    );
    assert!(running["initContainerStatuses"][1]["state"]["running"].is_object());
    world.patch_metadata("job", json!({"annotations": {"pretend/exit": "3"}})).await;
    until(async || world.status("job").await["phase"] == "Failed").await;
    until(async || world.status("unwanted").await["phase"] == "Failed").await;
    until(async || world.stored_lease().await.is_object()).await;
    assert_eq!(world.readiness().await, "True");

    drop(agent);
    let (node, failed) = (world.stored_node().await, world.status("job").await);
    world.create("doomed", json!({})).await;
    world.patch_status("doomed", untyped(&crate::support::running(true))).await;
    world.delete("doomed", 30).await;
    let _agent = start(&world, &server).await;
    until(async || world.status("doomed").await.is_null()).await;
    // The agent takes pods in order, and their Events go in order.
    world.create("late", json!({})).await;
    until(async || is_ready(&world.status("late").await) && starts_of(&world, "late").await == 1)
        .await;

    assert_eq!(
        [world.stored_node().await, world.status("staged").await, world.status("job").await],
        [node, running, failed]
    );
    assert_eq!(world.status("mirror").await, json!({"phase": "Pending", "qosClass": "BestEffort"}));
    assert_eq!(world.status("done").await["phase"], "Succeeded");
    for (pod, starts) in [("staged", 3), ("job", 3), ("done", 0), ("mirror", 0), ("unwanted", 0)] {
        assert_eq!(starts_of(&world, pod).await, starts, "{pod}");
    }
    for pod in ["staged", "job", "done"] {
        world.delete(pod, 30).await;
        until(async || world.status(pod).await.is_null()).await;
    }
}
