//! The little of a pod's spec that the rules need.

use k8s_openapi::api::core::v1::{Container, Pod};
use serde::Deserialize;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) node_name: Option<String>,
    pub(crate) priority: Option<i32>,
    restart_policy: Option<Policy>,
    pub(super) containers: Box<[ContainerSpec]>,
    pub(super) init_containers: Box<[ContainerSpec]>,
    pub(super) ephemeral_containers: Box<[ContainerSpec]>,
    pub(super) readiness_gates: Box<[Gate]>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerSpec {
    pub(super) name: String,
    pub(super) image: Option<String>,
    restart_policy: Option<Policy>,
    restart_policy_rules: Box<[RestartRule]>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Gate {
    pub(super) condition_type: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "String")]
enum Policy {
    Always,
    OnFailure,
    Never,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RestartRule {
    action: String,
    exit_codes: Option<ExitCodes>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ExitCodes {
    operator: String,
    values: Vec<i32>,
}

/// Which of a pod's three container lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Init,
    Regular,
    Ephemeral,
}

impl Kind {
    pub(super) const ALL: [Kind; 3] = [Kind::Init, Kind::Regular, Kind::Ephemeral];
}

impl Spec {
    pub(crate) fn of(pod: &Pod) -> Self {
        let Some(spec) = &pod.spec else {
            return Self::default();
        };
        let ephemeral = spec.ephemeral_containers.iter().flatten().map(|container| ContainerSpec {
            name: container.name.clone(),
            image: container.image.clone(),
            ..ContainerSpec::default()
        });
        let gates = spec.readiness_gates.iter().flatten();
        Self {
            node_name: spec.node_name.clone(),
            priority: spec.priority,
            restart_policy: spec.restart_policy.clone().map(Policy::from),
            containers: spec.containers.iter().map(ContainerSpec::of).collect(),
            init_containers: spec.init_containers.iter().flatten().map(ContainerSpec::of).collect(),
            ephemeral_containers: ephemeral.collect(),
            readiness_gates: gates
                .map(|gate| Gate { condition_type: gate.condition_type.clone() })
                .collect(),
        }
    }

    pub(super) fn list(&self, kind: Kind) -> &[ContainerSpec] {
        match kind {
            Kind::Init => &self.init_containers,
            Kind::Regular => &self.containers,
            Kind::Ephemeral => &self.ephemeral_containers,
        }
    }

    pub(super) fn position(&self, kind: Kind, name: &str) -> Option<usize> {
        self.list(kind).iter().position(|container| container.name == name)
    }

    pub(super) fn container_count(&self) -> usize {
        Kind::ALL.iter().map(|&kind| self.list(kind).len()).sum()
    }

    pub(super) fn sidecars(&self) -> impl Iterator<Item = &ContainerSpec> {
        self.init_containers.iter().filter(|container| container.is_sidecar())
    }

    /// Whether the container would be started again after exiting with `exit_code`.
    pub(super) fn restarts(&self, kind: Kind, name: &str, exit_code: i32) -> bool {
        let own = self.position(kind, name).map(|at| &self.list(kind)[at]);
        let rules = own.map_or(&[][..], |container| &container.restart_policy_rules);
        let policy = own.and_then(|container| container.restart_policy).or(self.restart_policy);
        kind != Kind::Ephemeral
            && (rules.iter().any(|rule| rule.matches(exit_code))
                || match policy.unwrap_or(Policy::Always) {
                    Policy::Always => true,
                    Policy::OnFailure => exit_code != 0,
                    Policy::Never => false,
                })
    }

    /// Whether one container's exit can restart all the others too.
    pub(super) fn may_restart_all(&self) -> bool {
        let containers = self.containers.iter().chain(&self.init_containers);
        let mut rules = containers.flat_map(|container| &container.restart_policy_rules);
        rules.any(|rule| rule.action == "RestartAllContainers")
    }
}

impl ContainerSpec {
    fn of(container: &Container) -> Self {
        Self {
            name: container.name.clone(),
            image: container.image.clone(),
            restart_policy: container.restart_policy.clone().map(Policy::from),
            restart_policy_rules: restart_rules(container),
        }
    }

    /// For an init container.
    pub(super) fn is_sidecar(&self) -> bool {
        self.restart_policy == Some(Policy::Always)
    }
}

k8s_openapi::k8s_if_ge_1_34! {
    fn restart_rules(container: &Container) -> Box<[RestartRule]> {
        let rules = container.restart_policy_rules.iter().flatten().cloned();
        let convert = |rule: k8s_openapi::api::core::v1::ContainerRestartRule| RestartRule {
            action: rule.action,
            exit_codes: rule.exit_codes.map(|codes| ExitCodes {
                operator: codes.operator,
                values: codes.values.unwrap_or_default(),
            }),
        };
        rules.map(convert).collect()
    }
}

k8s_openapi::k8s_if_le_1_33! {
    fn restart_rules(_: &Container) -> Box<[RestartRule]> {
        Box::default()
    }
}

impl RestartRule {
    fn matches(&self, exit_code: i32) -> bool {
        self.exit_codes.as_ref().is_some_and(|codes| match codes.operator.as_str() {
            "In" => codes.values.contains(&exit_code),
            "NotIn" => !codes.values.contains(&exit_code),
            _ => false,
        })
    }
}

impl From<String> for Policy {
    fn from(text: String) -> Self {
        match text.as_str() {
            "Never" => Policy::Never,
            "OnFailure" => Policy::OnFailure,
            _ => Policy::Always,
        }
    }
}
