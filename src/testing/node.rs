//! What the server does to a Node in particular: its defaults and its rules.

use serde_json::{Value, json};

use super::{
    canonical::canonicalize_quantities,
    json::{is_empty, items, set, set_default, text},
    quantity::Quantity,
    status_error::Cause,
};

const RESOURCE_LISTS: [&str; 2] = ["capacity", "allocatable"];

/// Fills in the fields that the server always shows. The caller has checked that `node` has the
/// shape of a Node.
pub(super) fn with_defaults(mut node: Value) -> Result<Value, String> {
    set_default(&mut node, "spec", json!({}));
    set_default(&mut node, "status", json!({}));
    let status = &mut node["status"];
    let capacity = status["capacity"].clone();
    set_default(status, "allocatable", capacity);
    for list in RESOURCE_LISTS {
        canonicalize_quantities(&mut status[list]).map_err(|mismatch| mismatch.to_string())?;
    }
    if let Value::Object(fields) = status {
        fields.retain(|_, value| !is_empty(value));
    }
    set_default(status, "daemonEndpoints", json!({"kubeletEndpoint": {"Port": 0}}));
    let no_information = k8s_openapi::api::core::v1::NodeSystemInfo::default();
    set_default(status, "nodeInfo", json!(no_information));
    Ok(node)
}

/// Adds the `not-ready` taint to a new Node, as the admission plugin TaintNodesByCondition does. In
/// a real cluster, a controller removes the taint later.
pub(super) fn taint_as_not_ready(node: &mut Value) {
    let taint = json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"});
    let mut taints = items(&node["spec"]["taints"]).to_vec();
    if !taints.contains(&taint) {
        taints.push(taint);
    }
    set(&mut node["spec"], "taints", taints);
}

pub(super) fn check(node: &Value, causes: &mut Vec<Cause>) {
    let status = &node["status"];
    for list in RESOURCE_LISTS {
        for (name, amount) in status[list].as_object().into_iter().flatten() {
            if text(amount).starts_with('-') {
                let why = "must be greater than or equal to 0";
                causes.push(Cause::invalid(format!("status.{list}.{name}"), amount, why));
            }
            let is_counted =
                name == "pods" || name.contains('/') && !name.contains("kubernetes.io/");
            let is_fraction = Quantity::parse(text(amount))
                .is_some_and(|quantity| !quantity.thousandths.is_multiple_of(1000));
            if is_counted && is_fraction {
                let why = "must be an integer";
                causes.push(Cause::invalid(format!("status.{list}.{name}"), amount, why));
            }
        }
    }
    let addresses = items(&status["addresses"]);
    for (index, address) in addresses.iter().enumerate() {
        if addresses[..index].contains(address) {
            causes.push(Cause::duplicate(format!("status.addresses[{index}]"), address));
        }
    }
    for (index, pair) in items(&status["declaredFeatures"]).windows(2).enumerate() {
        let field = format!("status.declaredFeatures[{}]", index + 1);
        if pair[0] == pair[1] {
            causes.push(Cause::duplicate(field, &pair[1]));
        } else if text(&pair[0]) > text(&pair[1]) {
            causes.push(Cause::invalid(field, &pair[1], "list must be sorted alphabetically"));
        }
    }
    for value in node["metadata"]["labels"].as_object().into_iter().flat_map(|all| all.values()) {
        if let Some(why) = label_value_error(text(value)) {
            causes.push(Cause::invalid("metadata.labels", value, why));
        }
    }
}

/// The server's message if `value` is not a valid value for a label.
fn label_value_error(value: &str) -> Option<&'static str> {
    let is_punctuation = |character| matches!(character, '-' | '_' | '.');
    let is_well_formed = value.trim_matches(is_punctuation) == value
        && value.chars().all(|it| it.is_ascii_alphanumeric() || is_punctuation(it));
    if value.len() > 63 {
        Some("must be no more than 63 bytes")
    } else if !is_well_formed {
        Some("a valid label must be an empty string or consist of alphanumeric characters")
    } else {
        None
    }
}

/// The names of the labels that differ between `old` and `new` and that a node must not set,
/// sorted.
pub(super) fn restricted_label_changes(old: &Value, new: &Value) -> Vec<String> {
    let [old, new] = [old, new].map(|node| &node["metadata"]["labels"]);
    let names =
        [old, new].into_iter().filter_map(Value::as_object).flat_map(|labels| labels.keys());
    let mut changed: Vec<_> =
        names.filter(|name| old[name] != new[name] && is_restricted(name)).cloned().collect();
    changed.sort();
    changed.dedup();
    changed
}

fn is_restricted(label: &str) -> bool {
    let Some((prefix, name)) = label.split_once('/') else { return false };
    let is_under = |domain: &str| prefix == domain || prefix.ends_with(&format!(".{domain}"));
    let kubelet_may_set = match prefix {
        "kubernetes.io" => matches!(name, "hostname" | "os" | "arch"),
        "beta.kubernetes.io" => matches!(name, "instance-type" | "os" | "arch"),
        "topology.kubernetes.io" | "failure-domain.beta.kubernetes.io" => {
            matches!(name, "zone" | "region")
        }
        _ => is_under("kubelet.kubernetes.io") || is_under("node.kubernetes.io"),
    };
    (is_under("kubernetes.io") || is_under("k8s.io")) && !kubelet_may_set
}
