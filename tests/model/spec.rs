//! Random pod specs, with only the parts that the status rules depend on.

use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

/// The condition type of the readiness gate, which another client owns.
pub(crate) const GATE: &str = "example.com/gate";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Policy {
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// An init container that is no sidecar.
    Init,
    Sidecar,
    Regular,
    Ephemeral,
}

impl Role {
    /// Whether the pod's readiness depends on such a container.
    pub(crate) fn serves(self) -> bool {
        matches!(self, Self::Sidecar | Self::Regular)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ContainerSpec {
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) has_readiness_probe: bool,
    pub(crate) has_startup_probe: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub(crate) policy: Policy,
    pub(crate) has_gate: bool,
    /// In the order in which they start. Everywhere else, a container is known by its index here.
    pub(crate) containers: Vec<ContainerSpec>,
}

impl Spec {
    pub(crate) fn random(rng: &mut Rng) -> Self {
        let policy = rng.choice([Policy::Always, Policy::OnFailure, Policy::Never]).unwrap();
        let mut spec = Self { policy, has_gate: rng.u8(..4) == 0, containers: Vec::new() };
        for _ in 0..rng.choice([0, 0, 1, 1, 2]).unwrap() {
            spec.add(if rng.bool() { Role::Init } else { Role::Sidecar }, rng);
        }
        for _ in 0..rng.choice([1, 1, 2, 2, 3]).unwrap() {
            spec.add(Role::Regular, rng);
        }
        spec
    }

    pub(crate) fn add(&mut self, role: Role, rng: &mut Rng) {
        self.containers.push(ContainerSpec {
            name: format!("{role:?}{}", self.containers.len()).to_lowercase(),
            role,
            has_readiness_probe: role.serves() && rng.bool(),
            has_startup_probe: role.serves() && rng.u8(..4) == 0,
        });
    }

    /// Whether a container in this role may run again after it has exited with `code`.
    pub(crate) fn restarts(&self, role: Role, code: i32) -> bool {
        match (role, self.policy) {
            (Role::Ephemeral, _) => false,
            (Role::Sidecar, _) | (_, Policy::Always) => true,
            (_, Policy::OnFailure) => code != 0,
            (_, Policy::Never) => false,
        }
    }

    pub(crate) fn manifest(&self, name: &str, node: &str) -> Pod {
        let spec = json!({
            "nodeName": node,
            "restartPolicy": format!("{:?}", self.policy),
            "readinessGates": self.has_gate.then(|| json!([{"conditionType": GATE}])),
            "initContainers": self.list(&[Role::Init, Role::Sidecar]),
            "containers": self.list(&[Role::Regular]),
        });
        serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
    }

    /// The containers in these roles, as the API has them.
    pub(crate) fn list(&self, roles: &[Role]) -> Vec<Value> {
        let probe = |has_it: bool| has_it.then(|| json!({"tcpSocket": {"port": 80}}));
        let mut list = Vec::new();
        for container in self.containers.iter().filter(|one| roles.contains(&one.role)) {
            list.push(json!({
                "name": container.name,
                "image": "image",
                "restartPolicy": (container.role == Role::Sidecar).then_some("Always"),
                "readinessProbe": probe(container.has_readiness_probe),
                "startupProbe": probe(container.has_startup_probe),
            }));
        }
        list
    }
}
