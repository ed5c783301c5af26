//! The rules whose breach gets 422.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{
    json::{is_empty, items, text},
    object::{Draft, Key, Stored},
    refusal::{Cause, Refusal},
};

const IMMUTABLE: &str = "field is immutable";
const BAD_NAME: &str = "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, \
    '-' or '.', and must start and end with an alphanumeric character (e.g. 'example.com', regex used for validation \
    is '[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*')";
const BAD_CONDITION_TYPE: &str = "name part must consist of alphanumeric characters, '-', '_' or '.', and must \
    start and end with an alphanumeric character (e.g. 'MyName',  or 'my.name',  or '123-abc', regex used for \
    validation is '([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]')";

pub(super) fn name(name: &str) -> Option<Cause> {
    match name {
        "" => Some(Cause::required("metadata.name", Some("name or generateName is required"))),
        _ if is_subdomain(name) => None,
        _ => Some(Cause::invalid("metadata.name", &name.into(), BAD_NAME)),
    }
}

pub(super) fn uid(old: &Stored, claimed: &Value) -> Option<Cause> {
    (!is_empty(claimed) && *claimed != old.metadata["uid"])
        .then(|| Cause::invalid("metadata.uid", claimed, IMMUTABLE))
}

pub(super) fn new_pod(key: &Key, spec: &Value) -> Result<(), Refusal> {
    let mut causes = Vec::from_iter(name(&key.name));
    if items(&spec["containers"]).is_empty() {
        causes.push(Cause::required("spec.containers", None));
    }
    verdict(key, &causes)
}

pub(super) fn update(old: &Stored, new: &Draft, claimed_uid: &Value) -> Result<(), Refusal> {
    let mut causes = Vec::from_iter(uid(old, claimed_uid));
    check_finalizers(&old.metadata, &new.metadata, &mut causes);
    check_conditions(&new.status, &mut causes);
    check_observed_generation(&new.status, || "status".to_owned(), &mut causes);
    if new.status["qosClass"] != old.status["qosClass"] {
        causes.push(Cause::invalid("status.qosClass", &new.status["qosClass"], IMMUTABLE));
    }
    check_restarts(old, &new.status, &mut causes);
    check_addresses(&new.status, "podIPs", &mut causes);
    let first_host = &new.status["hostIPs"][0]["ip"];
    if !first_host.is_null() && *first_host != new.status["hostIP"] {
        causes.push(Cause::invalid(
            "status.hostIPs[0].ip",
            first_host,
            "must be equal to `hostIP`",
        ));
    }
    check_addresses(&new.status, "hostIPs", &mut causes);
    check_users(&new.status, &mut causes);
    verdict(old.key(), &causes)
}

pub(super) fn verdict(key: &Key, causes: &[Cause]) -> Result<(), Refusal> {
    if causes.is_empty() { Ok(()) } else { Err(Refusal::invalid(key, causes)) }
}

fn is_word(word: &str, inner_punctuation: &[u8]) -> bool {
    let bytes = word.as_bytes();
    bytes.first().is_some_and(u8::is_ascii_alphanumeric)
        && bytes.last().is_some_and(u8::is_ascii_alphanumeric)
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || inner_punctuation.contains(byte))
}

fn is_subdomain(name: &str) -> bool {
    name.len() <= 253
        && !name.bytes().any(|byte| byte.is_ascii_uppercase())
        && name.split('.').all(|label| is_word(label, b"-"))
}

fn is_qualified_name(qualified: &str) -> bool {
    let is_name = |name: &str| name.len() <= 63 && is_word(name, b"-_.");
    match qualified.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_name(name),
        None => is_name(qualified),
    }
}

fn check_finalizers(old: &Value, new: &Value, causes: &mut Vec<Cause>) {
    if old["deletionTimestamp"].is_null() {
        return;
    }
    let added = items(&new["finalizers"])
        .iter()
        .filter(|finalizer| !items(&old["finalizers"]).contains(finalizer));
    let added = added.map(Value::to_string).collect::<Vec<_>>().join(", ");
    if !added.is_empty() {
        let why = format!(
            "no new finalizers can be added if the object is being deleted, found new finalizers []string{{{added}}}"
        );
        causes.push(Cause::forbidden("metadata.finalizers", &why));
    }
}

fn check_conditions(status: &Value, causes: &mut Vec<Cause>) {
    for (index, condition) in items(&status["conditions"]).iter().enumerate() {
        let path = || format!("status.conditions[{index}]");
        if !is_qualified_name(text(&condition["type"])) {
            causes.push(Cause::invalid(path() + ".Type", &condition["type"], BAD_CONDITION_TYPE));
        }
        check_observed_generation(condition, path, causes);
    }
}

fn check_observed_generation(parent: &Value, path: impl Fn() -> String, causes: &mut Vec<Cause>) {
    let generation = &parent["observedGeneration"];
    if generation.as_i64().is_some_and(i64::is_negative) {
        causes.push(Cause::invalid(
            path() + ".observedGeneration",
            generation,
            "must be a non-negative integer",
        ));
    }
}

fn check_restarts(old: &Stored, new: &Value, causes: &mut Vec<Cause>) {
    let is_sidecar = |name: &Value| {
        let init_containers = items(&old.spec()["initContainers"]);
        init_containers
            .iter()
            .any(|container| container["name"] == *name && container["restartPolicy"] == "Always")
    };
    let pod_policy = text(&old.spec()["restartPolicy"]);
    for (list, policy) in [
        ("containerStatuses", pod_policy),
        ("initContainerStatuses", pod_policy),
        ("ephemeralContainerStatuses", "Never"),
    ] {
        if policy == "Always" {
            continue;
        }
        for (index, before) in items(&old.status[list]).iter().enumerate() {
            let (name, ending) = (&before["name"], &before["state"]["terminated"]);
            let may_run = ending.is_null()
                || (policy == "OnFailure" && ending["exitCode"] != 0)
                || (list == "initContainerStatuses" && is_sidecar(name));
            let runs =
                |after: &Value| after["name"] == *name && after["state"]["terminated"].is_null();
            if !may_run && items(&new[list]).iter().any(runs) {
                let field = format!("status.{list}[{index}].state");
                causes.push(Cause::forbidden(
                    field,
                    "may not be transitioned to non-terminated state",
                ));
            }
        }
    }
}

fn check_users(status: &Value, causes: &mut Vec<Cause>) {
    for list in ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"] {
        for (index, container) in items(&status[list]).iter().enumerate() {
            for name in ["uid", "gid"] {
                let id = &container["user"]["linux"][name];
                if id.as_i64().is_some_and(|id| !(0..=i32::MAX.into()).contains(&id)) {
                    let field = format!("status.{list}[{index}].user.linux.{name}");
                    let why = "must be between 0 and 2147483647, inclusive";
                    causes.push(Cause::invalid(field, id, why));
                }
            }
        }
    }
}

fn check_addresses(status: &Value, list: &str, causes: &mut Vec<Cause>) {
    let addresses = items(&status[list]);
    let (mut version_4, mut version_6) = (0, 0);
    for (index, address) in addresses.iter().enumerate() {
        match text(&address["ip"]).parse() {
            Ok(IpAddr::V4(_)) => version_4 += 1,
            Ok(IpAddr::V6(_)) => version_6 += 1,
            Err(_) => {
                let why = "must be a valid IP address, (e.g. 10.9.8.7 or 2001:db8::ffff)";
                causes.push(Cause::invalid(format!("status.{list}[{index}]"), &address["ip"], why));
            }
        }
    }
    if version_4 > 1 || version_6 > 1 {
        let shown = addresses.iter().map(|address| json!({"IP": address["ip"]})).collect();
        let why = "may specify no more than one IP for each IP family";
        causes.push(Cause::invalid(format!("status.{list}"), &shown, why));
    }
}
