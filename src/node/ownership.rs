//! Who owns each part of a Node. The table in `docs/whole-node.md` describes this file.
//!
//! [`Ownership::our_fields`] returns the fields that are ours to write, with the values that they
//! should have. Every other field belongs to someone else and is left alone. The rules are those of
//! the kubelet (`kubelet_node_status.go` and `nodestatus/setters.go`), except where a comment gives
//! a reason to differ.
//!
//! The *manifest* is the Node that the agent passed to `register`. If a Node of that name exists
//! already, we *adopt* it and do not create one. An `update` is a call of `NodeHandle::update`. The
//! agent *names* a field if its desired status has that field.

use super::desired::{Desired, no_pressure};
use super::field::{Field, FieldValues, fields_of};
use super::manifest::{PROVIDED_NODE_IP, expects_a_cloud_controller, is_extended_resource};
use super::observed::ObservedNode;
use super::stored::StoredGenerations;
use crate::api::thousandths;
use serde_json::Value;
use std::collections::BTreeMap;

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// These labels are put back whenever another client changes them. Each is paired with the member
/// of `nodeInfo` that gives its value if the manifest does not.
const PLATFORM_LABELS: [(&str, &str); 2] =
    [("kubernetes.io/os", "operatingSystem"), ("kubernetes.io/arch", "architecture")];

/// These labels describe the machine, so they follow the manifest when a Node is adopted.
const MACHINE_LABELS: [&str; 4] = [
    HOSTNAME_LABEL,
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "node.kubernetes.io/windows-build",
];

/// As [`MACHINE_LABELS`], but a cloud controller sets these too.
const CLOUD_LABELS: [&str; 6] = [
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "node.kubernetes.io/instance-type",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// Without this annotation, the attach-detach controller attaches no volume to the Node.
const ATTACH_DETACH: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

pub(super) const NETWORK_UNAVAILABLE: &str = "NetworkUnavailable";

/// Everything that is needed to decide which fields are ours.
pub(super) struct Ownership<'a> {
    pub(super) manifest: &'a Value,
    pub(super) desired: &'a Desired,
    /// `None` if the Node has yet to be created.
    pub(super) observed: Option<&'a ObservedNode>,
    /// `observed` as JSON, or null.
    pub(super) node: &'a Value,
    pub(super) stored_generations: &'a StoredGenerations,
    /// The fields that the Node had at its creation although we did not send them. A webhook added
    /// them.
    pub(super) added_at_creation: &'a [Field],
    /// The pressure conditions that the Node had when this process first saw it. This is `Some`
    /// only during the grace period: the first minute after `register`, in which the agent might
    /// not yet have measured its memory, disk and so on.
    pub(super) inherited: Option<&'a FieldValues>,
}

impl Ownership<'_> {
    pub(super) fn our_fields(&self) -> FieldValues {
        let mut ours = self.desired.fields();
        let stored = fields_of(&self.node["status"]);
        self.add_pressure_conditions(&mut ours);
        self.add_removals(&mut ours, &stored);
        self.leave_networking_to_its_controllers(&mut ours);
        self.zero_the_devices_of_another_machine(&mut ours, &stored);
        self.add_allocatable(&mut ours, &stored);
        self.add_labels(&mut ours);
        self.add_annotations(&mut ours);
        ours
    }

    /// True until the creation or the adoption of the Node has dealt with `field`.
    fn is_registering(&self, field: &Field) -> bool {
        self.stored_generations.of(field) == 0
    }

    /// Whether an `update` has set or dropped `field`, and that change has yet to be stored.
    fn has_pending_update(&self, field: &Field) -> bool {
        self.desired.was_updated_after(field, self.stored_generations.of(field))
    }

    /// Whether this process or an earlier one wrote `field`, and no other client has changed it
    /// since.
    fn we_wrote(&self, field: &Field) -> bool {
        self.observed.is_some_and(|node| node.is_ours(field))
            && !self.added_at_creation.contains(field)
    }

    fn is_unset(&self, field: &Field) -> bool {
        field.canonical(field.value_in(self.node)).is_null()
    }

    /// A pressure condition that the agent has not given is False. But during the grace period
    /// after a restart, the condition keeps its stored value. Otherwise pods would be scheduled
    /// onto a full disk until the agent has measured the disk.
    fn add_pressure_conditions(&self, ours: &mut FieldValues) {
        for (field, absent) in no_pressure() {
            let inherited = self.inherited.and_then(|inherited| inherited.get(&field)).cloned();
            ours.entry(field).or_insert(inherited.unwrap_or(absent));
        }
    }

    /// Removes the stored fields that the agent named once and names no longer.
    fn add_removals(&self, ours: &mut FieldValues, stored: &FieldValues) {
        let names_capacity = ours.keys().any(|field| matches!(field, Field::Capacity(_)));
        for (field, value) in stored {
            if !ours.contains_key(field) && self.is_obsolete(field, value, names_capacity) {
                ours.insert(field.clone(), Value::Null);
            }
        }
    }

    /// Whether to remove a stored `field` that the agent does not name.
    fn is_obsolete(&self, field: &Field, value: &Value, names_capacity: bool) -> bool {
        if self.has_pending_update(field) {
            // The agent has just dropped the field, so we remove it. But if another client has
            // given it a new value meanwhile, that value stays.
            return self.we_wrote(field) || self.desired.had_value(field, value);
        }
        let is_in_grace_period = self.inherited.is_some();
        match field {
            // The attach-detach controller owns `volumesAttached`. That controller detaches a
            // volume that is missing from `volumesInUse`, so only the agent can say that an entry
            // there is out of date.
            Field::Whole(name) if name == "volumesAttached" || name == "volumesInUse" => false,
            // An amount of 0 offers nothing, so it can stay. The kubelet uses 0 to mark a device
            // that is gone, and so does `zero_the_devices_of_another_machine`.
            Field::Capacity(name) | Field::Allocatable(name)
                if is_extended_resource(name) && value == "0" =>
            {
                false
            }
            // An agent that gives any capacity has measured its resources, so we do not wait for
            // the grace period to end.
            Field::Capacity(name) if names_capacity => {
                self.we_wrote(field) || (self.is_registering(field) && is_huge_pages(name))
            }
            _ => self.we_wrote(field) && !is_in_grace_period,
        }
    }

    fn leave_networking_to_its_controllers(&self, ours: &mut FieldValues) {
        // The route controller or the network plugin owns this condition, and the manifest gives
        // only its first value. The kubelet never writes the condition again. We do write it when
        // an `update` sets it, since the agent might be its own network plugin.
        let network = Field::condition(NETWORK_UNAVAILABLE);
        let given = ours.get(&network).unwrap_or_default();
        // If our previous process left the condition True, nobody else will clear it, and no pod
        // can be scheduled. So we clear it if the agent now gives False.
        let clears_our_own =
            self.is_registering(&network) && self.we_wrote(&network) && given["status"] == "False";
        let is_to_be_set = given.is_object()
            && (self.observed.is_none() || self.has_pending_update(&network) || clears_our_own);
        if !is_to_be_set {
            ours.remove(&network);
        }

        let addresses = Field::whole("addresses");
        if expects_a_cloud_controller(self.manifest) && !self.is_unset(&addresses) {
            ours.remove(&addresses);
        }
    }

    /// If the Node is now on a new machine, sets the capacity of each device that the agent does
    /// not name to 0. Other clients advertised those devices for the old machine, and the new
    /// machine might lack them. The kubelet recognises a new machine by a missing checkpoint file.
    /// We recognise it by a different `nodeInfo.machineID`.
    fn zero_the_devices_of_another_machine(&self, ours: &mut FieldValues, stored: &FieldValues) {
        let machine = Field::node_info("machineID");
        let is_another_machine = matches!(
            (ours.get(&machine), stored.get(&machine)),
            (Some(Value::String(new)), Some(Value::String(old))) if new != old
        );
        for field in stored.keys() {
            let is_device = matches!(field, Field::Capacity(name) if is_extended_resource(name));
            if is_device && is_another_machine && self.is_registering(field) {
                ours.entry(field.clone()).or_insert("0".into());
            }
        }
    }

    /// Works out the allocatable amounts that the agent does not give. They follow the Node's whole
    /// `capacity`, including the resources that other clients added.
    fn add_allocatable(&self, ours: &mut FieldValues, stored: &FieldValues) {
        let mut capacity = BTreeMap::new();
        for (field, amount) in stored.iter().chain(&*ours) {
            if let Field::Capacity(name) = field {
                capacity.insert(name.clone(), amount.clone());
            }
        }
        for (name, amount) in &capacity {
            let (total, allocatable) =
                (Field::Capacity(name.clone()), Field::Allocatable(name.clone()));
            if ours.get(&allocatable).is_some_and(|given| !given.is_null()) {
                continue;
            }
            // If another client gave both the capacity and the allocatable amount, of cpu for
            // example, the gap between them is a reservation that we must keep. An extended
            // resource has no reservation.
            let follows_foreign_capacity = !self.we_wrote(&total)
                && (is_extended_resource(name) || self.we_wrote(&allocatable));
            if ours.contains_key(&total) || self.is_unset(&allocatable) || follows_foreign_capacity
            {
                let less_pages = (name == "memory").then(|| memory_less_huge_pages(&capacity));
                ours.insert(allocatable, less_pages.flatten().unwrap_or_else(|| amount.clone()));
            } else {
                ours.remove(&allocatable);
            }
        }
        for field in stored.keys() {
            if let Field::Allocatable(name) = field
                && is_extended_resource(name)
                && !capacity.contains_key(name)
            {
                ours.entry(field.clone()).or_insert(Value::Null);
            }
        }
    }

    fn add_labels(&self, ours: &mut FieldValues) {
        let given = |name: &str| self.manifest["metadata"]["labels"][name].as_str();
        let mut labels = Vec::new();
        for (name, member) in PLATFORM_LABELS {
            let described = ours.get(&Field::node_info(member)).and_then(Value::as_str);
            let default = described.map(str::to_lowercase).filter(|value| is_label_value(value));
            labels.push((name, given(name).map(String::from).or(default)));
        }
        let is_registering = |name: &str| self.is_registering(&Field::Label(name.into()));
        let is_free = |name: &str| {
            let field = Field::Label(name.into());
            self.is_unset(&field) || self.we_wrote(&field)
        };
        // If there is a cloud controller, we leave alone the cloud labels that another client has
        // set. The kubelet would overwrite them at each restart.
        let has_cloud = expects_a_cloud_controller(self.manifest);
        let cloud_labels = CLOUD_LABELS.into_iter().filter(|name| !has_cloud || is_free(name));
        for name in MACHINE_LABELS.into_iter().chain(cloud_labels) {
            if is_registering(name) {
                labels.push((name, given(name).map(String::from)));
            }
        }
        // If the manifest has no hostname label, we use the Node's name, which is only a guess at
        // the hostname. Local volumes are bound to this label, so the guess does not replace a
        // value that another client gave.
        if is_registering(HOSTNAME_LABEL)
            && given(HOSTNAME_LABEL).is_none()
            && is_free(HOSTNAME_LABEL)
        {
            let name = self.manifest["metadata"]["name"].as_str();
            labels.push((HOSTNAME_LABEL, name.filter(|it| is_label_value(it)).map(String::from)));
        }
        for (name, value) in labels {
            if let Some(value) = value {
                // As with the kubelet, an empty value removes the label.
                let value = if value.is_empty() { Value::Null } else { value.into() };
                ours.insert(Field::Label(name.into()), value);
            }
        }
    }

    fn add_annotations(&self, ours: &mut FieldValues) {
        for name in [ATTACH_DETACH, PROVIDED_NODE_IP] {
            let field = Field::Annotation(name.into());
            if name == ATTACH_DETACH && !self.is_registering(&field) {
                continue;
            }
            let given = field.value_in(self.manifest);
            // If the manifest lacks the annotation, we remove it only if we wrote it. The kubelet
            // removes these annotations whoever set them, because its configuration always has a
            // value for them. But the author of a manifest might simply not know of them.
            if !given.is_null() || self.we_wrote(&field) {
                ours.insert(field, given.clone());
            }
        }
    }
}

fn is_huge_pages(resource: &str) -> bool {
    resource.starts_with("hugepages-")
}

/// The capacity of memory, less all huge pages. Huge pages are carved out of the machine's memory,
/// and pods cannot use them as ordinary memory. Returns `None` if there are no huge pages to
/// subtract.
fn memory_less_huge_pages(capacity: &BTreeMap<String, Value>) -> Option<Value> {
    let bytes = |amount: &Value| {
        let thousandths = amount.as_str().and_then(thousandths)?;
        u64::try_from(thousandths / 1000).ok()
    };
    let pages = capacity.iter().filter(|(name, _)| is_huge_pages(name));
    let pages = pages.filter_map(|(_, amount)| bytes(amount)).fold(0, u64::saturating_add);
    let left = bytes(capacity.get("memory")?)?.saturating_sub(pages);
    let text = if left % 1024 == 0 { format!("{}Ki", left / 1024) } else { left.to_string() };
    (pages > 0).then(|| text.into())
}

/// Whether the server accepts `text` as a label's value. We check our defaults with this, and leave
/// out those that would be refused. For example, a Node's name can be too long for the hostname
/// label.
fn is_label_value(text: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|character| is_alphanumeric(character) || "-_.".contains(character))
}
