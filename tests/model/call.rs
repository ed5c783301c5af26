//! The calls on a pod's handle as data, so that the model and the writer can be given the same one.

use crate::spec::{Role, Spec};
use crate::status::{Container, Phase, container_id, exited, image_id, new_condition};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use podstatus::status::Report;
use podstatus::{Error, PodHandle, Ticket};

/// The containers that a call names, each with its index in the spec.
pub(crate) type Named = Vec<(usize, Container)>;

#[derive(Clone, Debug)]
pub(crate) enum Call {
    Report {
        containers: Named,
        pod_ip: Option<String>,
        /// Otherwise the writer has to remember each container's last exit.
        gives_last_states: bool,
    },
    Publish {
        phase: Phase,
        containers: Named,
        ready: bool,
        pod_ip: Option<String>,
        resize: Option<String>,
        /// It also has a regular container that the spec lacks.
        has_extra_container: bool,
    },
    Update(Edit),
    SetReady {
        at: usize,
        run: i32,
        passed: bool,
    },
    SetStarted {
        at: usize,
        run: i32,
        passed: bool,
    },
    Fail,
    Evict,
    Finish,
}

/// What the closure of an `update` changes. The first number is a container's index.
#[derive(Clone, Debug)]
pub(crate) enum Edit {
    Resize(String),
    Mark(usize, u32),
    Ready(usize, bool),
    Exit(usize, i32),
}

pub(crate) const FAIL_REASON: &str = "DeadlineExceeded";
pub(crate) const EVICT_REASON: &str = "Evicted";

impl Call {
    /// Makes the call. Each status that the closure of an `update` is shown goes into `shown`.
    pub(crate) fn make(
        &self,
        handle: &PodHandle,
        spec: &Spec,
        shown: &mut Vec<PodStatus>,
    ) -> Result<Ticket, Error> {
        let uid = &handle.id().uid;
        match self {
            Self::Report { containers, pod_ip, gives_last_states } => {
                let mut statuses = Vec::new();
                for (at, container) in containers {
                    let mut status = container.as_reported(&spec.containers[*at], uid);
                    if *gives_last_states {
                        status.last_state =
                            Some(container.last_state.map(exited).unwrap_or_default());
                    }
                    statuses.push(status);
                }
                match pod_ip {
                    Some(address) => handle.report(Report::new(statuses).pod_ips([address])),
                    None => handle.report(statuses),
                }
            }
            Self::Publish { phase, containers, ready, pod_ip, resize, has_extra_container } => {
                let conditions =
                    ["Ready", "ContainersReady"].map(|type_| new_condition(type_, *ready));
                let mut status = PodStatus {
                    phase: Some(format!("{phase:?}")),
                    conditions: Some(conditions.into()),
                    pod_ip: pod_ip.clone(),
                    resize: resize.clone(),
                    ..Default::default()
                };
                for (at, container) in containers {
                    let own = &spec.containers[*at];
                    list_for(own.role, &mut status).push(ContainerStatus {
                        last_state: container.last_state.map(exited),
                        started: Some(container.started),
                        ready: container.ready,
                        ..container.as_reported(own, uid)
                    });
                }
                if *has_extra_container {
                    let extra =
                        ContainerStatus { name: "extra".into(), ready: true, ..Default::default() };
                    list_for(Role::Regular, &mut status).push(extra);
                }
                handle.publish(status)
            }
            Self::Update(edit) => handle.update(|status| {
                shown.push(status.clone());
                edit.apply(status, spec, uid);
            }),
            Self::SetReady { at, run, passed } => {
                Ok(handle.set_container_ready(&container_id(&spec.containers[*at], *run), *passed))
            }
            Self::SetStarted { at, run, passed } => {
                Ok(handle
                    .set_container_started(&container_id(&spec.containers[*at], *run), *passed))
            }
            Self::Fail => handle.fail(FAIL_REASON, "it ran for too long"),
            Self::Evict => handle.evict(EVICT_REASON, "the node is short of memory"),
            Self::Finish => Ok(handle.finish()),
        }
    }
}

impl Edit {
    /// The index of the container that it changes.
    pub(crate) fn container(&self) -> Option<usize> {
        match *self {
            Self::Resize(_) => None,
            Self::Mark(at, _) | Self::Ready(at, _) | Self::Exit(at, _) => Some(at),
        }
    }

    /// Changes nothing if `status` lacks the container.
    fn apply(&self, status: &mut PodStatus, spec: &Spec, uid: &str) {
        let lists = [
            &mut status.init_container_statuses,
            &mut status.container_statuses,
            &mut status.ephemeral_container_statuses,
        ];
        let name = self.container().map(|at| &spec.containers[at].name);
        let found = lists.into_iter().flatten().flatten().find(|one| Some(&one.name) == name);
        match (self, found) {
            (Self::Resize(text), _) => status.resize = Some(text.clone()),
            (Self::Mark(_, mark), Some(container)) => container.image_id = image_id(uid, *mark),
            (Self::Ready(_, ready), Some(container)) => container.ready = *ready,
            (Self::Exit(_, code), Some(container)) => container.state = Some(exited(*code)),
            (_, None) => {}
        }
    }
}

fn list_for(role: Role, status: &mut PodStatus) -> &mut Vec<ContainerStatus> {
    let list = match role {
        Role::Init | Role::Sidecar => &mut status.init_container_statuses,
        Role::Regular => &mut status.container_statuses,
        Role::Ephemeral => &mut status.ephemeral_container_statuses,
    };
    list.get_or_insert_default()
}
