//! A `PodStatus` packed into one string of bytes, to save memory while the status is not in use.
//!
//! A `PodStatus` struct is mostly empty fields and the spare room of small maps, so the packed form
//! is a fraction of its size. The bytes hold values and no field names, so unlike JSON they need no
//! parsing. They never leave the process.

use super::phase::Phase;
use k8s_openapi::api::core::v1::PodStatus;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use std::collections::BTreeMap;
use std::sync::Arc;

/// This is enough for most statuses, so that the buffer need not grow.
const USUAL_BYTES: usize = 2048;

/// Two packed statuses are equal if and only if the statuses are equal. Clones share the bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PackedStatus(Arc<[u8]>);

impl PackedStatus {
    pub(crate) fn of(status: &PodStatus) -> Self {
        let mut bytes = Vec::with_capacity(USUAL_BYTES);
        status.pack(&mut bytes);
        Self(bytes.into())
    }

    pub(crate) fn unpack(&self) -> PodStatus {
        PodStatus::unpack(&mut &*self.0)
    }

    /// Reads the phase, reason and message. They are packed first, so the rest is not unpacked.
    pub(crate) fn phase(&self) -> Phase {
        let bytes = &mut &*self.0;
        let [phase, reason, message] = std::array::from_fn(|_| Pack::unpack(bytes));
        Phase { phase, reason, message }
    }
}

trait Pack {
    fn pack(&self, bytes: &mut Vec<u8>);

    /// Takes a value off the front of `bytes`. The bytes came from `pack`, so this cannot fail.
    fn unpack(bytes: &mut &[u8]) -> Self;
}

/// A varint: each byte holds seven bits, the lowest first. The eighth bit says that another byte
/// follows.
impl Pack for u64 {
    fn pack(&self, bytes: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        bytes.push(rest as u8);
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        let (mut number, mut shift) = (0, 0);
        while let Some(&byte) = bytes.split_off_first() {
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
            shift += 7;
        }
        number
    }
}

/// A negative number takes ten bytes, and is rare.
macro_rules! pack_as_u64 {
    ($($number:ty),*) => {$(
        impl Pack for $number {
            fn pack(&self, bytes: &mut Vec<u8>) {
                (*self as u64).pack(bytes);
            }

            fn unpack(bytes: &mut &[u8]) -> Self {
                u64::unpack(bytes) as Self
            }
        }
    )*};
}

pack_as_u64!(usize, i32, i64);

impl Pack for bool {
    fn pack(&self, bytes: &mut Vec<u8>) {
        bytes.push(u8::from(*self));
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        bytes.split_off_first() == Some(&1)
    }
}

impl Pack for String {
    fn pack(&self, bytes: &mut Vec<u8>) {
        self.len().pack(bytes);
        bytes.extend_from_slice(self.as_bytes());
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        let length = usize::unpack(bytes);
        let text = bytes.split_off(..length).unwrap_or_default();
        str::from_utf8(text).unwrap_or_default().to_owned()
    }
}

impl Pack for Quantity {
    fn pack(&self, bytes: &mut Vec<u8>) {
        self.0.pack(bytes);
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        Self(String::unpack(bytes))
    }
}

impl Pack for Time {
    fn pack(&self, bytes: &mut Vec<u8>) {
        self.0.as_second().pack(bytes);
        self.0.subsec_nanosecond().pack(bytes);
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        let second = i64::unpack(bytes);
        Self(Timestamp::new(second, i32::unpack(bytes)).unwrap_or_default())
    }
}

impl<T: Pack> Pack for Option<T> {
    fn pack(&self, bytes: &mut Vec<u8>) {
        self.is_some().pack(bytes);
        if let Some(value) = self {
            value.pack(bytes);
        }
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        bool::unpack(bytes).then(|| T::unpack(bytes))
    }
}

impl<T: Pack> Pack for Vec<T> {
    fn pack(&self, bytes: &mut Vec<u8>) {
        self.len().pack(bytes);
        for item in self {
            item.pack(bytes);
        }
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        (0..usize::unpack(bytes)).map(|_| T::unpack(bytes)).collect()
    }
}

impl<T: Pack> Pack for BTreeMap<String, T> {
    fn pack(&self, bytes: &mut Vec<u8>) {
        self.len().pack(bytes);
        for (name, value) in self {
            name.pack(bytes);
            value.pack(bytes);
        }
    }

    fn unpack(bytes: &mut &[u8]) -> Self {
        let mut map = Self::new();
        for _ in 0..usize::unpack(bytes) {
            map.insert(String::unpack(bytes), T::unpack(bytes));
        }
        map
    }
}

/// Implements `Pack` for each type, from a list of all its fields. If the list lacks a field that
/// the chosen version of Kubernetes has, the code does not compile.
macro_rules! pack_fields {
    ($($type_:ident { $($field:ident),* })*) => {$(
        impl Pack for k8s_openapi::api::core::v1::$type_ {
            fn pack(&self, bytes: &mut Vec<u8>) {
                $(self.$field.pack(bytes);)*
            }

            fn unpack(bytes: &mut &[u8]) -> Self {
                Self { $($field: Pack::unpack(bytes)),* }
            }
        }
    )*};
}

/// `PackedStatus::phase` relies on `phase`, `reason` and `message` being the first three fields.
macro_rules! pack_pod_status {
    ($($newer:ident),*) => {
        pack_fields! {
            PodStatus {
                phase, reason, message, conditions, container_statuses, init_container_statuses,
                ephemeral_container_statuses, host_ip, host_ips, pod_ip, pod_ips, nominated_node_name,
                observed_generation, qos_class, resize, resource_claim_statuses, start_time $(, $newer)*
            }
        }
    };
}

pack_fields! {
    ContainerState { running, terminated, waiting }
    ContainerStateRunning { started_at }
    ContainerStateTerminated { container_id, exit_code, finished_at, message, reason, signal, started_at }
    ContainerStateWaiting { message, reason }
    ContainerStatus {
        allocated_resources, allocated_resources_status, container_id, image, image_id, last_state, name,
        ready, resources, restart_count, started, state, stop_signal, user, volume_mounts
    }
    ContainerUser { linux }
    HostIP { ip }
    LinuxContainerUser { gid, supplemental_groups, uid }
    PodCondition { last_probe_time, last_transition_time, message, observed_generation, reason, status, type_ }
    PodIP { ip }
    PodResourceClaimStatus { name, resource_claim_name }
    ResourceClaim { name, request }
    ResourceRequirements { claims, limits, requests }
    ResourceStatus { name, resources }
}

k8s_openapi::k8s_if_le_1_33! { pack_pod_status!(); }
k8s_openapi::k8s_if_1_34! { pack_pod_status!(extended_resource_claim_status); }
k8s_openapi::k8s_if_1_35! {
    pack_pod_status!(extended_resource_claim_status, allocated_resources, resources);
}
k8s_openapi::k8s_if_1_36! {
    pack_pod_status!(
        extended_resource_claim_status, allocated_resources, resources,
        node_allocatable_resource_claim_statuses
    );
    pack_fields! { NodeAllocatableResourceClaimStatus { containers, resource_claim_name, resources } }
}
k8s_openapi::k8s_if_ge_1_37! {
    pack_pod_status!(
        extended_resource_claim_status, allocated_resources, resources,
        node_allocatable_resource_claim_statuses, volume_health
    );
    pack_fields! {
        NodeAllocatableMappedResources { name, quantity }
        NodeAllocatableOverheadResources { name, per_container, per_pod }
        NodeAllocatableResourceClaimStatus { containers, mapping, overhead, resource_claim_name }
        PodVolumeHealth { health_conditions, last_transition_time, name }
        VolumeHealthCondition { message, reason, status }
    }
}

k8s_openapi::k8s_if_ge_1_34! {
    pack_fields! {
        ContainerExtendedResourceRequest { container_name, request_name, resource_name }
        PodExtendedResourceClaimStatus { request_mappings, resource_claim_name }
    }
}
k8s_openapi::k8s_if_le_1_35! {
    pack_fields! {
        ResourceHealth { health, resource_id }
        VolumeMountStatus { mount_path, name, read_only, recursive_read_only }
    }
}
k8s_openapi::k8s_if_ge_1_36! {
    pack_fields! {
        ImageVolumeStatus { image_ref }
        ResourceHealth { health, message, resource_id }
        VolumeMountStatus { mount_path, name, read_only, recursive_read_only, volume_status }
        VolumeStatus { image }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn values_at_the_edges_come_back_and_stay_distinct() {
        let texts = [0, 1, 127, 128, 20_000].map(|length| json!({"message": "é\0".repeat(length)}));
        let numbers =
            [i64::MIN, -1, 0, 63, 64, i64::MAX].map(|number| json!({"observedGeneration": number}));
        let empties = [json!({}), json!({"conditions": []}), json!({"conditions": [{}]})];
        let before_the_epoch = Timestamp::new(-1, -1).unwrap();
        let times = [Timestamp::MIN, before_the_epoch, Timestamp::UNIX_EPOCH, Timestamp::MAX]
            .map(|time| PodStatus { start_time: Some(Time(time)), ..PodStatus::default() });
        let typed = texts.into_iter().chain(numbers).chain(empties).map(from_value);
        let statuses: Vec<PodStatus> = typed.map(Result::unwrap).chain(times).collect();
        for status in &statuses {
            let packed = PackedStatus::of(status);
            assert_eq!(packed.unpack(), *status);
            let equals = statuses.iter().filter(|other| PackedStatus::of(other) == packed);
            assert_eq!(equals.count(), 1, "{status:?}");
        }
    }
}
