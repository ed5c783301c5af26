//! Converts pods and statuses from other types: an agent's own structs, those of another version of
//! k8s-openapi, or a `serde_json::Value`. Any type that serialises to the API's JSON will do.
//!
//! ```
//! use podstatus::{PodHandle, interop};
//!
//! #[derive(serde::Serialize)]
//! struct MyStatus {
//!     phase: &'static str,
//!     #[serde(rename = "podIP")]
//!     pod_ip: String,
//! }
//!
//! fn report(pod: &PodHandle, status: &MyStatus) -> Result<(), Box<dyn std::error::Error>> {
//!     pod.publish(interop::status(status)?)?;
//!     Ok(())
//! }
//! ```

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// Why a value is not a pod, or not a status.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Misfit {
    /// The value has no JSON form.
    #[error("the value has no JSON form: {message}")]
    #[non_exhaustive]
    NotJson {
        /// The serialiser's error message.
        message: String,
    },
    /// A field has the wrong type or format.
    #[error("`{path}` does not fit: {message}")]
    #[non_exhaustive]
    Invalid {
        /// The field's path, such as `containerStatuses[0].restartCount`. The whole value is `.`.
        path: String,
        /// What was found, and what was expected.
        message: String,
    },
    /// The value has a field that this crate's types lack, so the conversion would lose it.
    #[error(
        "`{path}` is no field of the API; spell it as the API does, or choose a newer Kubernetes version for podstatus"
    )]
    #[non_exhaustive]
    UnknownField {
        /// The field's path.
        path: String,
    },
}

/// The pod that `pod` serialises to.
///
/// To track a pod, its `metadata` and `spec` must be complete. A [`Feed`](crate::Feed), which
/// passes the agent's own watch to the writer, needs the pod's `status` too. Fields of a newer
/// Kubernetes version are left out, as the writer has no use for them.
///
/// # Errors
///
/// If a field has the wrong type, or has a name in snake case. No field of the API has such a name,
/// so it points to a missing `serde` rename.
pub fn pod(pod: &impl Serialize) -> Result<Pod, Misfit> {
    convert(pod, |lost| lost.contains('_'))
}

/// The status that `status` serialises to.
///
/// # Errors
///
/// If a field has the wrong type, or is unknown and so could not be written.
pub fn status(status: &impl Serialize) -> Result<PodStatus, Misfit> {
    convert(status, |_| true)
}

/// Converts `value` through JSON. `matters` gets the name of each field that would be lost, and
/// says whether that loss is an error.
fn convert<T>(value: &impl Serialize, matters: fn(&str) -> bool) -> Result<T, Misfit>
where
    T: Serialize + DeserializeOwned,
{
    let given = json(value)?;
    let typed = serde_path_to_error::deserialize(&given).map_err(|error| Misfit::Invalid {
        path: error.path().to_string(),
        message: error.inner().to_string(),
    })?;
    // k8s-openapi silently drops the fields that it does not know, so look for any that were lost.
    match first_lost(&given, &json(&typed)?, matters) {
        Some(path) => Err(Misfit::UnknownField { path: path.trim_start_matches('.').to_owned() }),
        None => Ok(typed),
    }
}

fn json(value: &impl Serialize) -> Result<Value, Misfit> {
    serde_json::to_value(value).map_err(|error| Misfit::NotJson { message: error.to_string() })
}

/// The path of a field that has a value in `given`, and is not in `kept`.
fn first_lost(given: &Value, kept: &Value, matters: fn(&str) -> bool) -> Option<String> {
    match given {
        Value::Array(items) => items.iter().enumerate().find_map(|(at, item)| {
            first_lost(item, &kept[at], matters).map(|rest| format!("[{at}]{rest}"))
        }),
        Value::Object(fields) => fields.iter().find_map(|(name, value)| {
            let rest = match kept.get(name) {
                Some(kept) => first_lost(value, kept, matters),
                None => (!value.is_null() && matters(name)).then(String::new),
            };
            rest.map(|rest| format!(".{name}{rest}"))
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_status_arrives_whole_or_not_at_all() {
        let container =
            json!({"name": "app", "state": {"running": {}}, "allocatedResources": {"a_b": "1"}});
        let whole = status(&json!({"containerStatuses": [container], "unset": null})).unwrap();
        assert!(whole.container_statuses.unwrap()[0].state.as_ref().unwrap().running.is_some());

        let misspelt = json!({"containerStatuses": [container, {"containerId": "a"}]});
        let path = "containerStatuses[1].containerId".to_owned();
        assert_eq!(status(&misspelt), Err(Misfit::UnknownField { path }));
    }

    #[test]
    fn a_wrong_type_is_named_by_its_path() {
        for (value, wanted) in [
            (
                json!({"containerStatuses": [{"restartCount": "1"}]}),
                "containerStatuses[0].restartCount",
            ),
            (json!({"startTime": "yesterday"}), "startTime"),
            (json!("Running"), "."),
        ] {
            let misfit = status(&value).unwrap_err();
            assert!(matches!(&misfit, Misfit::Invalid { path, .. } if path == wanted), "{misfit}");
        }
        let keyed_by_pairs = std::collections::BTreeMap::from([((1, 2), 3)]);
        assert!(matches!(status(&keyed_by_pairs), Err(Misfit::NotJson { .. })));
    }

    #[test]
    fn a_pod_may_have_newer_fields_but_none_in_snake_case() {
        let newer = json!({"metadata": {"name": "web", "labels": {"a_b": "c"}}, "spec": {"fromTheFuture": 1}});
        assert_eq!(pod(&newer).unwrap().metadata.name.unwrap(), "web");
        let path = "spec.restart_policy".to_owned();
        let forgot_rename = json!({"spec": {"restart_policy": "Never"}});
        assert_eq!(pod(&forgot_rename), Err(Misfit::UnknownField { path }));
        assert!(matches!(pod(&json!({"kind": "Node"})), Err(Misfit::Invalid { .. })));
    }
}
