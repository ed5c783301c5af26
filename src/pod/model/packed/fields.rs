//! The fields of every type in a status, for each version of Kubernetes. One that is missing here
//! does not compile.

use super::values::Pack;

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

/// `PackedStatus::phase` relies on the first three.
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
