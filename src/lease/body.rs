//! What a renewal sends.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

pub(super) const NAMESPACE: &str = "kube-node-lease";
const DURATION_SECONDS: i32 = 40;

/// Makes the Node of this name and UID an owner of `lease`, in place of any earlier Node, so that
/// the Lease is deleted when the Node is. Returns whether `lease` has changed.
pub(super) fn set_owner(lease: &mut Lease, node: &str, uid: String) -> bool {
    let owners = lease.metadata.owner_references.get_or_insert_default();
    if owners.iter().any(|owner| owner.uid == uid) {
        return false;
    }
    owners.retain(|owner| owner.kind != "Node");
    let (api_version, kind, name) = ("v1".into(), "Node".into(), node.into());
    owners.push(OwnerReference { api_version, kind, name, uid, ..OwnerReference::default() });
    true
}

/// Returns `lease` as renewed by `node` at `now`. Whatever other clients have added to the Lease
/// stays.
pub(super) fn renewed(mut lease: Lease, node: &str, now: Timestamp) -> Lease {
    let metadata = &mut lease.metadata;
    (metadata.name, metadata.namespace) = (Some(node.to_owned()), Some(NAMESPACE.to_owned()));
    let spec = lease.spec.get_or_insert_default();
    spec.holder_identity = Some(node.to_owned());
    spec.lease_duration_seconds = Some(DURATION_SECONDS);
    // The node controller counts only a later time as a renewal, and our clock can be set back. So
    // the new time is always at least a microsecond after the stored one.
    let last = spec.renew_time.as_ref().map(|time| time.0);
    let later = last.and_then(|last| last.checked_add(SignedDuration::from_micros(1)).ok());
    spec.renew_time = Some(MicroTime(later.map_or(now, |later| later.max(now))));
    lease
}
