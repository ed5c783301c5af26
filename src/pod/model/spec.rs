//! The parts of a pod's spec that are needed to derive and check its status.

use super::by_name::{ByName, Named};
use k8s_openapi::api::core::v1::{Container, Pod};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

/// The value of the annotation that marks a mirror pod, which is the UID of its static pod. A
/// static pod runs from a manifest on the node, and its mirror represents it on the server.
pub(crate) fn mirror_hash(pod: &Pod) -> Option<&str> {
    pod.metadata.annotations.as_ref()?.get("kubernetes.io/config.mirror").map(String::as_str)
}

pub(crate) fn is_mirror(pod: &Pod) -> bool {
    mirror_hash(pod).is_some()
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) node_name: Option<String>,
    pub(crate) priority: Option<i32>,
    pub(crate) host_network: bool,
    restart_policy: Option<Policy>,
    pub(crate) containers: Box<[ContainerSpec]>,
    pub(crate) init_containers: Box<[ContainerSpec]>,
    pub(crate) ephemeral_containers: Box<[ContainerSpec]>,
    pub(crate) readiness_gates: Box<[Gate]>,
    /// The pod's `metadata.generation`. Servers before 1.33 give pods none.
    #[serde(skip)]
    pub(crate) generation: Option<i64>,
    /// Whether the pod has a deletion timestamp.
    #[serde(skip)]
    pub(crate) is_deleting: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ContainerSpec {
    pub(crate) name: String,
    pub(crate) image: Option<String>,
    restart_policy: Option<Policy>,
    restart_policy_rules: Box<[RestartRule]>,
    #[serde(rename = "readinessProbe", deserialize_with = "is_present")]
    pub(crate) has_readiness_probe: bool,
    #[serde(rename = "startupProbe", deserialize_with = "is_present")]
    pub(crate) has_startup_probe: bool,
}

fn is_present<'de, D: Deserializer<'de>>(field: D) -> Result<bool, D::Error> {
    Ok(Option::<IgnoredAny>::deserialize(field)?.is_some())
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Gate {
    pub(crate) condition_type: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "String")]
enum Policy {
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RestartRule {
    action: String,
    exit_codes: Option<ExitCodes>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ExitCodes {
    operator: String,
    values: Vec<i32>,
}

/// Which of a pod's three container lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ContainerKind {
    Init,
    Regular,
    Ephemeral,
}

impl ContainerKind {
    pub(crate) const ALL: [ContainerKind; 3] =
        [ContainerKind::Init, ContainerKind::Regular, ContainerKind::Ephemeral];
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
            host_network: spec.host_network == Some(true),
            restart_policy: spec.restart_policy.clone().map(Policy::from),
            containers: spec.containers.iter().map(ContainerSpec::of).collect(),
            init_containers: spec.init_containers.iter().flatten().map(ContainerSpec::of).collect(),
            ephemeral_containers: ephemeral.collect(),
            readiness_gates: gates
                .map(|gate| Gate { condition_type: gate.condition_type.clone() })
                .collect(),
            generation: None,
            is_deleting: false,
        }
    }

    /// As `of`, for a pod that came from the server. It also reads the generation and the deletion
    /// timestamp from the metadata.
    pub(crate) fn of_stored(pod: &Pod) -> Self {
        let metadata = &pod.metadata;
        Self::of(pod).with_metadata(metadata.generation, metadata.deletion_timestamp.is_some())
    }

    pub(super) fn with_metadata(self, generation: Option<i64>, is_deleting: bool) -> Self {
        Self { generation: generation.filter(|generation| *generation > 0), is_deleting, ..self }
    }

    /// A copy of this static pod's spec, with the node name, generation and deletion of its
    /// `mirror`. Those come only from the server, and not from the manifest.
    pub(crate) fn with_metadata_of(&self, mirror: &Self) -> Self {
        let spec = Self { node_name: mirror.node_name.clone(), ..self.clone() };
        spec.with_metadata(mirror.generation, mirror.is_deleting)
    }

    pub(crate) fn list(&self, kind: ContainerKind) -> &[ContainerSpec] {
        match kind {
            ContainerKind::Init => &self.init_containers,
            ContainerKind::Regular => &self.containers,
            ContainerKind::Ephemeral => &self.ephemeral_containers,
        }
    }

    pub(crate) fn container_count(&self) -> usize {
        ContainerKind::ALL.iter().map(|&kind| self.list(kind).len()).sum()
    }

    pub(crate) fn sidecars(&self) -> impl Iterator<Item = &ContainerSpec> {
        self.init_containers.iter().filter(|container| container.is_sidecar())
    }

    pub(crate) fn plain_init_containers(&self) -> impl Iterator<Item = &ContainerSpec> {
        self.init_containers.iter().filter(|container| !container.is_sidecar())
    }

    /// The init and regular containers: those that every status should have.
    pub(crate) fn permanent(&self) -> impl Iterator<Item = (ContainerKind, &ContainerSpec)> {
        let init = self.init_containers.iter().map(|container| (ContainerKind::Init, container));
        init.chain(self.containers.iter().map(|container| (ContainerKind::Regular, container)))
    }

    /// Whether an init or regular container would be started again after exiting with `exit_code`.
    pub(crate) fn restarts(&self, container: Option<&ContainerSpec>, exit_code: i32) -> bool {
        let rules = container.map_or(&[][..], |container| &container.restart_policy_rules);
        let own_policy = container.and_then(|container| container.restart_policy);
        rules.iter().any(|rule| rule.matches(exit_code))
            || match own_policy.or(self.restart_policy).unwrap_or(Policy::Always) {
                Policy::Always => true,
                Policy::OnFailure => exit_code != 0,
                Policy::Never => false,
            }
    }

    /// Whether one container's exit can restart all the others too.
    pub(crate) fn may_restart_all(&self) -> bool {
        let mut rules = self.permanent().flat_map(|(_, found)| &found.restart_policy_rules);
        rules.any(RestartRule::restarts_all)
    }
}

impl ContainerSpec {
    fn of(container: &Container) -> Self {
        Self {
            name: container.name.clone(),
            image: container.image.clone(),
            restart_policy: container.restart_policy.clone().map(Policy::from),
            restart_policy_rules: restart_rules(container),
            has_readiness_probe: container.readiness_probe.is_some(),
            has_startup_probe: container.startup_probe.is_some(),
        }
    }

    /// Whether this container's exit with `exit_code` restarts the whole pod. The first rule that
    /// matches counts.
    pub(crate) fn restarts_all(&self, exit_code: i32) -> bool {
        let rule = self.restart_policy_rules.iter().find(|rule| rule.matches(exit_code));
        rule.is_some_and(RestartRule::restarts_all)
    }

    /// Whether this init container is a sidecar. Call this only for init containers, since a
    /// regular container can also have `restartPolicy: Always`.
    pub(crate) fn is_sidecar(&self) -> bool {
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
    fn restarts_all(&self) -> bool {
        self.action == "RestartAllContainers"
    }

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

impl Named for ContainerSpec {
    fn name(&self) -> &str {
        &self.name
    }
}

/// The containers of a spec, by name.
pub(crate) struct Specs<'a> {
    spec: &'a Spec,
    lists: [ByName<'a, ContainerSpec>; 3],
    /// Whether one container's exit can restart all the others too.
    pub(crate) may_restart_all: bool,
}

impl<'a> Specs<'a> {
    pub(crate) fn of(spec: &'a Spec) -> Self {
        Self {
            spec,
            lists: ContainerKind::ALL.map(|kind| ByName::new(spec.list(kind))),
            may_restart_all: spec.may_restart_all(),
        }
    }

    pub(crate) fn get(&self, kind: ContainerKind, name: &str) -> Option<&'a ContainerSpec> {
        self.lists[kind as usize].get(name)
    }

    pub(crate) fn position(&self, kind: ContainerKind, name: &str) -> Option<usize> {
        self.lists[kind as usize].position(name)
    }

    pub(crate) fn kind_of(&self, name: &str) -> Option<ContainerKind> {
        ContainerKind::ALL.into_iter().find(|&kind| self.position(kind, name).is_some())
    }

    /// Whether we have no spec yet. A pod may be tracked by its metadata alone, and its containers
    /// are then unknown until the server's copy is read.
    pub(crate) fn are_unknown(&self) -> bool {
        self.spec.container_count() == 0
    }

    pub(crate) fn is_sidecar(&self, kind: ContainerKind, name: &str) -> bool {
        kind == ContainerKind::Init && self.get(kind, name).is_some_and(ContainerSpec::is_sidecar)
    }

    /// Whether this container must be ready for the pod to be ready.
    pub(crate) fn decides_readiness(&self, kind: ContainerKind, name: &str) -> bool {
        match kind {
            ContainerKind::Regular => self.are_unknown() || self.get(kind, name).is_some(),
            _ => self.is_sidecar(kind, name),
        }
    }

    /// Whether the container may run again after exiting with `exit_code`, for whatever reason.
    pub(crate) fn may_restart(&self, kind: ContainerKind, name: &str, exit_code: i32) -> bool {
        kind != ContainerKind::Ephemeral
            && (self.may_restart_all || self.spec.restarts(self.get(kind, name), exit_code))
    }
}
