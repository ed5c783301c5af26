//! A stand-in, a machine, and an agent that can be crashed; and the pods that the tests use.

use crate::machine::Machine;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{Api, DeleteParams};
use podstatus::supervisor::{Control, Supervisor};
use podstatus::testing::{Proxy, StandIn};
use podstatus::{Config, Writer};
pub(crate) use serde_json::{Value, json};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub(crate) const NODE: &str = "node-a";

pub(crate) struct World {
    pub(crate) server: StandIn,
    pub(crate) proxy: Proxy,
    pub(crate) pods: Api<Pod>,
    pub(crate) machine: Machine,
}

pub(crate) struct Agent {
    pub(crate) control: Control,
    task: JoinHandle<()>,
}

impl Agent {
    /// Ends the supervisor and the writer at once. What was not stored is lost.
    pub(crate) async fn crash(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
        // The pods' tasks end when they are next scheduled.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

impl World {
    pub(crate) fn new() -> Self {
        let server = StandIn::new();
        Self {
            proxy: Proxy::new(server.node_client(NODE)),
            pods: Api::default_namespaced(server.client()),
            machine: Machine::new(server.clock()()),
            server,
        }
    }

    /// A world whose agent is running, with one pod named `pod`.
    pub(crate) async fn with_pod(spec: Value) -> (Self, Agent) {
        let world = Self::new();
        world.create("pod", spec).await;
        let agent = world.agent().await;
        (world, agent)
    }

    pub(crate) async fn agent(&self) -> Agent {
        self.agent_with_static_pods(Vec::new()).await
    }

    pub(crate) async fn agent_with_static_pods(&self, manifests: Vec<Pod>) -> Agent {
        let config = Config::for_node(NODE).clock(self.server.clock());
        let writer = Writer::with_client(self.proxy.client(), config).unwrap();
        let (machine, clock) = (self.machine.clone(), self.server.clock());
        let (sender, control) = oneshot::channel();
        let task = tokio::spawn(async move {
            let supervisor = Supervisor::new(&writer, machine).clock(clock);
            supervisor.control().set_static_pods(manifests);
            sender.send(supervisor.control()).unwrap();
            supervisor.run().await.unwrap();
        });
        Agent { control: control.await.unwrap(), task }
    }

    /// Returns the pod's UID.
    pub(crate) async fn create(&self, name: &str, spec: Value) -> String {
        let pod = self.pods.create(&Default::default(), &manifest(name, spec)).await.unwrap();
        pod.metadata.uid.unwrap()
    }

    pub(crate) async fn delete(&self, name: &str, grace_seconds: u32) {
        self.pods.delete(name, &DeleteParams::default().grace_period(grace_seconds)).await.unwrap();
    }

    /// Waits until this many seconds after the world began.
    pub(crate) async fn at(&self, seconds: f64) {
        tokio::time::sleep_until(self.machine.began + Duration::from_secs_f64(seconds)).await;
    }

    /// The stored status, or null if there is no such pod.
    pub(crate) fn status(&self, name: &str) -> Value {
        json!(self.server.pod("default", name).and_then(|pod| pod.status))
    }

    /// The runtime's calls about the pod's containers, with the whole second in which each came.
    pub(crate) fn calls(&self, name: &str) -> Vec<String> {
        let state = self.machine.state();
        let calls = state.calls.iter().filter(|(_, pod, _)| pod == name);
        calls.map(|(at, _, what)| format!("{} {what}", at.as_secs())).collect()
    }

    pub(crate) async fn events(&self, name: &str) -> Vec<Event> {
        let events = Api::<Event>::default_namespaced(self.server.client());
        let mut all = events.list(&Default::default()).await.unwrap().items;
        all.retain(|event| event.involved_object.name.as_deref() == Some(name));
        all
    }

    /// The pod's Events, each as `REASON: MESSAGE`.
    pub(crate) async fn event_lines(&self, name: &str) -> Vec<String> {
        let line = |it: Event| format!("{}: {}", it.reason.unwrap(), it.message.unwrap());
        self.events(name).await.into_iter().map(line).collect()
    }

    pub(crate) async fn assert_event(&self, name: &str, beginning: &str) {
        let lines = self.event_lines(name).await;
        assert!(lines.iter().any(|it| it.starts_with(beginning)), "no {beginning:?} in {lines:#?}");
    }
}

pub(crate) fn merged(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

pub(crate) fn manifest(name: &str, spec: Value) -> Pod {
    let metadata = json!({"name": name, "namespace": "default"});
    let pod = json!({"metadata": metadata, "spec": merged(spec, json!({"nodeName": NODE}))});
    serde_json::from_value(pod).unwrap()
}

/// A container that exits as soon as it is asked. `machine` explains the scripts.
pub(crate) fn container(name: &str, runs: &str) -> Value {
    slow_container(name, runs, "0:143")
}

pub(crate) fn slow_container(name: &str, runs: &str, stop: &str) -> Value {
    let env = json!([{"name": "FAKE_RUNS", "value": runs}, {"name": "FAKE_STOP", "value": stop}]);
    json!({"name": name, "image": "image", "env": env})
}

pub(crate) fn sidecar(name: &str, runs: &str) -> Value {
    merged(container(name, runs), json!({"restartPolicy": "Always"}))
}

/// A spec with this restart policy and one container, `app`.
pub(crate) fn app(policy: &str, runs: &str) -> Value {
    json!({"restartPolicy": policy, "containers": [container("app", runs)]})
}

/// A spec whose one container, `app`, runs for ever and has these fields too.
pub(crate) fn app_with(fields: Value) -> Value {
    json!({"containers": [merged(container("app", "-"), fields)]})
}

pub(crate) fn probe(name: &str, from: u32, until: u32, timing: Value) -> Value {
    let command = ["probe", name, &from.to_string(), &until.to_string()];
    merged(json!({"exec": {"command": command}}), timing)
}

pub(crate) fn hook(name: &str, seconds: u32, code: u32) -> Value {
    json!({name: {"exec": {"command": ["hook", name, seconds.to_string(), code.to_string()]}}})
}

pub(crate) fn rule(action: &str, code: i32) -> Value {
    let rules = json!([{"action": action, "exitCodes": {"operator": "In", "values": [code]}}]);
    json!({"restartPolicyRules": rules})
}

pub(crate) fn containers(status: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
    lists.into_iter().filter_map(|list| status[list].as_array()).flatten()
}

/// The status of the container of this name, or null.
pub(crate) fn of<'a>(status: &'a Value, name: &str) -> &'a Value {
    containers(status).find(|container| container["name"] == name).unwrap_or(&Value::Null)
}

pub(crate) fn exit_code(status: &Value, name: &str) -> Option<i64> {
    of(status, name)["state"]["terminated"]["exitCode"].as_i64()
}

pub(crate) fn holds(status: &Value, condition: &str) -> bool {
    let mut all = status["conditions"].as_array().into_iter().flatten();
    all.any(|found| found["type"] == condition && found["status"] == "True")
}

pub(crate) fn is_terminal(status: &Value) -> bool {
    status["phase"] == "Succeeded" || status["phase"] == "Failed"
}
