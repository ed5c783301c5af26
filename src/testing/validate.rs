//! Validation of objects. A write that breaks one of these rules gets 422.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{
    json::{is_empty, items, text},
    object::{ObjectKey, PendingWrite, Stored},
    status_error::{Cause, StatusError},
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

pub(super) fn new_pod(key: &ObjectKey, spec: &Value) -> Result<(), StatusError> {
    let mut causes = Vec::from_iter(name(&key.name));
    if items(&spec["containers"]).is_empty() {
        causes.push(Cause::required("spec.containers", None));
    }
    verdict(key, &causes)
}

pub(super) fn update(
    old: &Stored,
    new: &PendingWrite,
    claimed_uid: &Value,
) -> Result<(), StatusError> {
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

pub(super) fn verdict(key: &ObjectKey, causes: &[Cause]) -> Result<(), StatusError> {
    if causes.is_empty() { Ok(()) } else { Err(StatusError::invalid(key, causes)) }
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

/// Whether the server lets the container `name` run again after it exited with `exit_code`.
///
/// A stored spec has a container's own `restartPolicy` or `restartPolicyRules` only if their
/// feature gates are on. So when those fields are present, the server follows them.
fn may_restart(spec: &Value, name: &Value, exit_code: &Value) -> bool {
    let all = || items(&spec["initContainers"]).iter().chain(items(&spec["containers"]));
    let Some(container) = all().find(|container| container["name"] == *name) else {
        return text(&spec["restartPolicy"]) == "Always";
    };
    let mut all_rules = all().flat_map(|container| items(&container["restartPolicyRules"]));
    let matches = |rule: &Value| {
        let is_listed = items(&rule["exitCodes"]["values"]).contains(exit_code);
        is_listed == (rule["exitCodes"]["operator"] == "In")
    };
    let policy = container["restartPolicy"].as_str().unwrap_or(text(&spec["restartPolicy"]));
    all_rules.any(|rule| rule["action"] == "RestartAllContainers")
        || items(&container["restartPolicyRules"]).iter().any(matches)
        || policy == "Always"
        || (policy == "OnFailure" && *exit_code != 0)
}

fn check_restarts(old: &Stored, new: &Value, causes: &mut Vec<Cause>) {
    for list in ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"] {
        for (index, before) in items(&old.status[list]).iter().enumerate() {
            let (name, ending) = (&before["name"], &before["state"]["terminated"]);
            let may_run = ending.is_null()
                || (list != "ephemeralContainerStatuses"
                    && may_restart(old.spec(), name, &ending["exitCode"]));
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
