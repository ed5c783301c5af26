//! The fields of a status, as the server's Go types declare them.

use self::{Presence::*, Shape::*};

/// The type of a field.
pub(super) enum Shape {
    Text,
    Int32,
    Int64,
    Flag,
    Time,
    /// A map from resource names to quantities, such as `limits`.
    Quantities,
    List(&'static Shape),
    Struct(&'static [Member]),
    /// A struct that Kubernetes versions after 1.34 may add fields to. Unknown fields are kept.
    OpenStruct(&'static [Member]),
    /// Any JSON, which is stored as it was sent.
    Unchecked,
}

/// When the server shows a field in the JSON that it returns.
#[derive(Clone, Copy)]
pub(super) enum Presence {
    /// Shown with its zero value when unset.
    Always,
    /// Omitted when it has its zero value.
    UnlessEmpty,
    /// A pointer in Go. Omitted when unset, but shown when set to its zero value.
    IfSet,
}

pub(super) type Member = (&'static str, Presence, Shape);

pub(super) const STATUS: Shape = Struct(&[
    ("conditions", UnlessEmpty, List(&CONDITION)),
    ("containerStatuses", UnlessEmpty, List(&CONTAINER)),
    ("ephemeralContainerStatuses", UnlessEmpty, List(&CONTAINER)),
    ("extendedResourceClaimStatus", IfSet, Unchecked),
    ("hostIP", UnlessEmpty, Text),
    ("hostIPs", UnlessEmpty, List(&ADDRESS)),
    ("initContainerStatuses", UnlessEmpty, List(&CONTAINER)),
    ("message", UnlessEmpty, Text),
    ("nominatedNodeName", UnlessEmpty, Text),
    ("observedGeneration", UnlessEmpty, Int64),
    ("phase", UnlessEmpty, Text),
    ("podIP", UnlessEmpty, Text),
    ("podIPs", UnlessEmpty, List(&ADDRESS)),
    ("qosClass", UnlessEmpty, Text),
    ("reason", UnlessEmpty, Text),
    ("resize", UnlessEmpty, Text),
    ("resourceClaimStatuses", UnlessEmpty, List(&OpenStruct(&[("name", Always, Text)]))),
    ("startTime", IfSet, Time),
    // Newer than 1.34.
    ("allocatedResources", UnlessEmpty, Quantities),
    ("nodeAllocatableResourceClaimStatuses", UnlessEmpty, Unchecked),
    ("resources", IfSet, RESOURCES),
    ("volumeHealth", UnlessEmpty, Unchecked),
]);

const ADDRESS: Shape = Struct(&[("ip", Always, Text)]);

const CONDITION: Shape = Struct(&[
    ("lastProbeTime", Always, Time),
    ("lastTransitionTime", Always, Time),
    ("message", UnlessEmpty, Text),
    ("observedGeneration", UnlessEmpty, Int64),
    ("reason", UnlessEmpty, Text),
    ("status", Always, Text),
    ("type", Always, Text),
]);

const CONTAINER: Shape = Struct(&[
    ("allocatedResources", UnlessEmpty, Quantities),
    ("allocatedResourcesStatus", UnlessEmpty, List(&Unchecked)),
    ("containerID", UnlessEmpty, Text),
    ("image", Always, Text),
    ("imageID", Always, Text),
    ("lastState", Always, STATE),
    ("name", Always, Text),
    ("ready", Always, Flag),
    ("resources", IfSet, RESOURCES),
    ("restartCount", Always, Int32),
    ("started", IfSet, Flag),
    ("state", Always, STATE),
    ("stopSignal", IfSet, Text),
    ("user", IfSet, OpenStruct(&[("linux", IfSet, LINUX_USER)])),
    ("volumeMounts", UnlessEmpty, List(&VOLUME_MOUNT)),
]);

const STATE: Shape = Struct(&[
    ("running", IfSet, Struct(&[("startedAt", Always, Time)])),
    ("terminated", IfSet, TERMINATED),
    ("waiting", IfSet, Struct(&[("message", UnlessEmpty, Text), ("reason", UnlessEmpty, Text)])),
]);

const TERMINATED: Shape = Struct(&[
    ("containerID", UnlessEmpty, Text),
    ("exitCode", Always, Int32),
    ("finishedAt", Always, Time),
    ("message", UnlessEmpty, Text),
    ("reason", UnlessEmpty, Text),
    ("signal", UnlessEmpty, Int32),
    ("startedAt", Always, Time),
]);

pub(super) const RESOURCES: Shape = Struct(&[
    ("claims", UnlessEmpty, List(&Unchecked)),
    ("limits", UnlessEmpty, Quantities),
    ("requests", UnlessEmpty, Quantities),
]);

const LINUX_USER: Shape = OpenStruct(&[
    ("gid", Always, Int64),
    ("supplementalGroups", UnlessEmpty, List(&Int64)),
    ("uid", Always, Int64),
]);

const VOLUME_MOUNT: Shape = OpenStruct(&[
    ("mountPath", Always, Text),
    ("name", Always, Text),
    ("readOnly", UnlessEmpty, Flag),
]);
