//! The phase that a pod's containers imply.

use super::conditions::has_started_regular_container;
use super::containers::{find, has_run, is_running, last_exit, terminated};
use super::ending::{FAILED, SUCCEEDED};
use super::spec::{Kind, Spec};
use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

const PENDING: &str = "Pending";
const RUNNING: &str = "Running";

pub(super) fn derive(spec: &Spec, status: &PodStatus, terminating: bool) -> &'static str {
    let init = |name| find(status, Kind::Init, name);
    let plain_init = || spec.init_containers.iter().filter(|container| !container.is_sidecar());
    let init_failed_for_good = plain_init().any(|container| {
        init(&container.name).and_then(last_exit).is_some_and(|exit| {
            exit.exit_code != 0 && !spec.restarts(Kind::Init, &container.name, exit.exit_code)
        })
    });
    if init_failed_for_good {
        return FAILED;
    }

    let init_to_run =
        plain_init().any(|container| init(&container.name).and_then(last_exit).is_none());
    let is_up = |found: &ContainerStatus| found.started == Some(true) || last_exit(found).is_some();
    let sidecar_to_start = spec.sidecars().any(|sidecar| !init(&sidecar.name).is_some_and(is_up));
    if init_to_run || (sidecar_to_start && !has_started_regular_container(status)) {
        return PENDING;
    }

    let regular =
        spec.containers.iter().map(|container| find(status, Kind::Regular, &container.name));
    let regular: Option<Vec<_>> =
        regular.map(|found| found.filter(|found| has_run(found))).collect();
    let Some(regular) = regular.filter(|regular| !regular.is_empty()) else {
        return PENDING;
    };
    let sidecar_runs = spec.sidecars().any(|sidecar| init(&sidecar.name).is_some_and(is_running));
    if sidecar_runs || regular.iter().any(|container| is_running(container)) {
        return RUNNING;
    }

    let restarts = |container: &&ContainerStatus| {
        last_exit(container)
            .is_some_and(|exit| spec.restarts(Kind::Regular, &container.name, exit.exit_code))
    };
    if !terminating && regular.iter().any(restarts) {
        RUNNING
    } else if regular
        .iter()
        .all(|container| terminated(container).is_some_and(|exit| exit.exit_code == 0))
    {
        SUCCEEDED
    } else {
        FAILED
    }
}
