//! Admission policies on the real server.

use super::{World, merged};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};

/// Creates a policy for the status writes of the test's namespace, and its binding.
pub(crate) async fn install_policy(
    world: &World,
    (version, kind): (&str, &str),
    spec: Value,
    binding: Value,
) {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/status"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": world.namespace}});
    let constraints = json!({"resourceRules": [rule], "namespaceSelector": here});
    let policy = merged(json!({"matchConstraints": constraints}), spec);
    let binding = merged(json!({"policyName": world.namespace}), binding);
    let bindings = format!("{kind}Binding");
    for (kind, spec) in [(kind, policy), (&bindings, binding)] {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", version, kind);
        let resource = ApiResource::from_gvk(&kind);
        let object = DynamicObject::new(&world.namespace, &resource).data(json!({"spec": spec}));
        let api = Api::<DynamicObject>::all_with(world.admin.clone(), &resource);
        api.create(&Default::default(), &object).await.unwrap();
    }
}
