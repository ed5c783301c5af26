//! The README's agent, on a runtime that only pretends.

use crate::support::*;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::BTreeMap;

include!("agent.rs");

scenarios![
    init_containers_run_once_and_a_sidecar_ends_with_the_job,
    a_crashed_container_runs_again_until_its_pod_is_deleted,
    a_restart_starts_neither_a_finished_pod_nor_a_mirror,
    a_restart_stops_only_what_was_deleted_meanwhile,
    a_sidecar_is_stopped_with_no_word_from_the_server,
];

#[test]
fn the_agent_here_is_the_readmes() {
    let readme = include_str!("../../../README.md");
    assert!(readme.contains(include_str!("agent.rs")), "copy it to tests/writer/readme/agent.rs");
    // The other tests begin at `follow`, with a writer of their own.
    drop(agent(Pretend::default()));
}

/// Its containers run until they are stopped, or a test makes them exit.
#[derive(Default)]
struct Pretend {
    /// By the pod's UID, and then by name.
    pods: RefCell<BTreeMap<String, BTreeMap<String, ContainerStatus>>>,
    starts: RefCell<Vec<String>>,
}

fn runs(container: &ContainerStatus) -> bool {
    untyped(&container.state) == up()
}

impl Runtime for Pretend {
    fn start(&self, pod: &Pod, again: impl Fn(&str) -> bool) {
        let (spec, mut pods) = (pod.spec.as_ref().unwrap(), self.pods.borrow_mut());
        let known = pods.entry(uid(pod).into()).or_default();
        let init =
            spec.init_containers.iter().flatten().map(|it| (it, it.restart_policy.is_none()));
        for (container, must_complete) in init.chain(spec.containers.iter().map(|it| (it, false))) {
            let name = &container.name;
            if !known.contains_key(name) || again(name) {
                let restart_count = known.get(name).map_or(0, |old| old.restart_count + 1);
                known.insert(name.clone(), ContainerStatus { restart_count, ..seen(name, up()) });
                self.starts.borrow_mut().push(name.clone());
            }
            if must_complete && untyped(&known[name].state) != exit(0) {
                return;
            }
        }
    }

    fn stop(&self, uid: &str) {
        let mut pods = self.pods.borrow_mut();
        for container in pods.get_mut(uid).into_iter().flat_map(BTreeMap::values_mut) {
            if runs(container) {
                container.state = typed(exit(143));
            }
        }
    }

    fn containers(&self, uid: &str) -> Vec<ContainerStatus> {
        self.pods.borrow().get(uid).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    fn pod_uids(&self) -> Vec<String> {
        self.pods.borrow().keys().cloned().collect()
    }
}

/// The agent, running beside a test.
struct Agent<'a> {
    world: &'a World,
    writer: Writer,
    runtime: &'a Pretend,
}

impl<'a> Agent<'a> {
    async fn during(world: &'a World, runtime: &'a Pretend, test: impl AsyncFnOnce(&Self)) {
        let agent = Self { world, writer: world.writer(), runtime };
        tokio::select! {
            ended = follow(&agent.writer, runtime) => panic!("the agent ended: {ended:?}"),
            () = test(&agent) => {}
        }
    }

    async fn has_started(&self, names: &[&str]) {
        until(async || self.runtime.starts.borrow().len() >= names.len()).await;
        assert_eq!(*self.runtime.starts.borrow(), names);
    }

    async fn exit(&self, pod: &Pod, container: &str, code: i32) {
        let pod = self.world.pods.get(name(pod)).await.unwrap();
        let mut pods = self.runtime.pods.borrow_mut();
        pods.get_mut(uid(&pod)).unwrap().get_mut(container).unwrap().state = typed(exit(code));
        drop(pods);
        sync(&self.writer, self.runtime, &pod);
    }

    async fn shows(&self, pod: &Pod, holds: impl Fn(&Value) -> bool) -> Value {
        until(async || holds(&self.world.status(name(pod)).await)).await;
        self.world.status(name(pod)).await
    }
}

async fn init_containers_run_once_and_a_sidecar_ends_with_the_job(world: World) {
    let init = [spec_of("init"), merged(spec_of("side"), json!({"restartPolicy": "Always"}))];
    let spec = json!({"spec": {"restartPolicy": "OnFailure", "initContainers": init}});
    let pod = world.create("pod", spec).await;
    Agent::during(&world, &Pretend::default(), async |agent| {
        agent.has_started(&["init"]).await;
        agent.exit(&pod, "init", 1).await;
        agent.exit(&pod, "init", 0).await;
        assert_eq!(agent.shows(&pod, is_ready).await["phase"], "Running");
        agent.exit(&pod, "side", 0).await;
        agent.exit(&pod, "app", 0).await;
        let end = agent.shows(&pod, |status| status["phase"] == "Succeeded").await;
        assert_eq!(exit_code(&end, "initContainerStatuses", 1), Some(143));
        agent.has_started(&["init", "init", "side", "app", "side"]).await;
    })
    .await;
}

async fn a_crashed_container_runs_again_until_its_pod_is_deleted(world: World) {
    let runtime = Pretend::default();
    Agent::during(&world, &runtime, async |agent| {
        for (name, grace_seconds) in [("graceful", 30), ("forced", 0)] {
            let pod =
                world.create(name, json!({"spec": {"initContainers": [spec_of("init")]}})).await;
            agent.has_started(&["init"]).await;
            agent.exit(&pod, "init", 0).await;
            agent.exit(&pod, "app", 3).await;
            let app = |status: &Value| status["containerStatuses"][0].clone();
            let restarted = agent.shows(&pod, |status| app(status)["restartCount"] == 1).await;
            assert_eq!(app(&restarted)["lastState"]["terminated"]["exitCode"], 3);

            world.delete(name, grace_seconds).await;
            agent.shows(&pod, Value::is_null).await;
            until(async || !runtime.containers(uid(&pod)).iter().any(runs)).await;
            assert_eq!(runtime.starts.take(), ["init", "app", "app"]);
        }
    })
    .await;
}

async fn a_restart_starts_neither_a_finished_pod_nor_a_mirror(world: World) {
    let runtime = Pretend::default();
    let (job, web) = (world.create("job", never()).await, world.create("web", json!({})).await);
    Agent::during(&world, &runtime, async |agent| {
        agent.shows(&job, is_ready).await;
        agent.exit(&job, "app", 0).await;
        agent.shows(&job, |status| status["phase"] == "Succeeded").await;
        agent.shows(&web, is_ready).await;
    })
    .await;
    let annotations = json!({"kubernetes.io/config.mirror": "hash"});
    world.create("mirror", json!({"metadata": {"annotations": annotations}})).await;
    // The runtime has collected the job's container as garbage.
    runtime.pods.borrow_mut().remove(uid(&job));
    runtime.starts.take();
    world.proxy.clear_log();

    Agent::during(&world, &runtime, async |agent| {
        until(async || agent.writer.get(uid(&web)).is_some()).await;
        let last = world.create("last", json!({"spec": {"containers": [spec_of("last")]}})).await;
        agent.shows(&last, is_ready).await;
        assert_eq!(agent.writer.flush(PATIENCE).await, []);
        agent.has_started(&["last"]).await;
        assert!(world.requests().iter().all(|sent| sent.pod == "last"), "{:?}", world.requests());
    })
    .await;
}

async fn a_restart_stops_only_what_was_deleted_meanwhile(world: World) {
    let runtime = Pretend::default();
    let pods = world.create_many(2).await;
    Agent::during(&world, &runtime, async |agent| agent.has_started(&["app"; 2]).await).await;
    world.delete(name(&pods[0]), 0).await;
    let is_running = |pod| runtime.containers(uid(pod)).iter().any(runs);
    Agent::during(&world, &runtime, async |_| until(async || !is_running(&pods[0])).await).await;
    assert!(is_running(&pods[1]));
}

async fn a_sidecar_is_stopped_with_no_word_from_the_server(world: World) {
    let sidecar = merged(spec_of("side"), json!({"restartPolicy": "Always"}));
    let pod =
        world.create("pod", merged(never(), json!({"spec": {"initContainers": [sidecar]}}))).await;
    Agent::during(&world, &Pretend::default(), async |agent| {
        agent.shows(&pod, is_ready).await;
        world.proxy.set(|_| Fault::Stall);
        agent.exit(&pod, "app", 0).await;
        assert!(!agent.runtime.containers(uid(&pod)).iter().any(runs));
    })
    .await;
}
