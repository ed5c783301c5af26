//! Pods and statuses from the fuzzer's bytes. Names come from short lists, so that they collide.

use arbitrary::{Result, Unstructured};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub(super) const OWN_GATE: &str = "example.com/ours";
pub(super) const FOREIGN_GATE: &str = "example.com/theirs";
/// A container's ID is its name here.
pub(super) const CONTAINERS: &[&str] = &["app", "proxy", "setup", "sidecar", "debug", ""];

const PHASES: &[&str] = &["Pending", "Running", "Succeeded", "Failed", "Unknown", ""];
const POLICIES: &[&str] = &["Always", "OnFailure", "Never"];
pub(crate) const ADDRESSES: &[&str] =
    &["10.0.0.1", "10.0.0.2", "fd00::1", "FD00::02", "", "010.0.0.1", "none"];
const CONDITIONS: &[&str] = &[
    "Ready",
    "ContainersReady",
    "Initialized",
    "PodScheduled",
    "DisruptionTarget",
    "PodResizePending",
    OWN_GATE,
    FOREIGN_GATE,
];
/// What YAML treats differently from JSON, and the characters beside those.
const AWKWARD: &str = " \t\r\n\0\"\\/#:-&*'u~\u{7f}\u{80}\u{85}\u{9f}\u{a0}\u{2028}\u{2029}\
    \u{d7ff}\u{e000}\u{feff}\u{fffd}\u{fffe}\u{ffff}\u{10000}\u{10ffff}";

pub(crate) type Input<'a, 'b> = &'a mut Unstructured<'b>;

pub(crate) fn maybe(input: Input, make: impl FnOnce(Input) -> Result<Value>) -> Result<Value> {
    if input.arbitrary()? { make(input) } else { Ok(Value::Null) }
}

pub(crate) fn maybe_one_of(input: Input, words: &[&str]) -> Result<Value> {
    maybe(input, |input| Ok((*input.choose(words)?).into()))
}

pub(crate) fn maybe_list(
    input: Input,
    most: u8,
    item: fn(Input) -> Result<Value>,
) -> Result<Value> {
    maybe(input, |input| (0..input.int_in_range(0..=most)?).map(|_| item(input)).collect())
}

pub(crate) fn text(input: Input) -> Result<String> {
    let awkward: Vec<_> = AWKWARD.chars().collect();
    let (length, repeats) = (input.int_in_range(0..=6_u8)?, *input.choose(&[1, 1, 1, 700])?);
    let character =
        |_| if input.arbitrary()? { input.arbitrary() } else { input.choose(&awkward).copied() };
    Ok((0..length).map(character).collect::<Result<String>>()?.repeat(repeats))
}

pub(crate) fn maybe_text(input: Input) -> Result<Value> {
    maybe(input, |input| text(input).map(Value::from))
}

pub(super) fn time(input: Input) -> Result<Timestamp> {
    // Around the present, the epoch, Go's zero time and the last year that can be written.
    let base =
        *input.choose(&[1_800_000_000, 1_800_000_000, 0, -62_135_596_800, 253_400_000_000])?;
    let (seconds, nanos) = (input.arbitrary::<u8>()?, *input.choose(&[0, 999_999_999])?);
    Ok(Timestamp::new(base + i64::from(seconds), nanos).expect("it is in range"))
}

pub(crate) fn maybe_time(input: Input) -> Result<Value> {
    maybe(input, |input| Ok(time(input)?.to_string().into()))
}

pub(super) fn pod(input: Input) -> Result<Pod> {
    let rules = json!([{"action": "Restart", "exitCodes": {"operator": "In", "values": [1]}}]);
    let containers =
        [json!({"name": "app"}), json!({"name": "proxy", "restartPolicyRules": rules})];
    let init = [json!({"name": "setup"}), json!({"name": "sidecar", "restartPolicy": "Always"})];
    let gates = [FOREIGN_GATE, OWN_GATE].map(|gate| json!({"conditionType": gate}));
    let pod = json!({
        "metadata": {"name": "web", "namespace": "default", "uid": "1", "resourceVersion": "1"},
        "spec": {
            "restartPolicy": maybe_one_of(input, POLICIES)?,
            "containers": containers[..input.int_in_range(1..=2)?],
            "initContainers": init[..input.int_in_range(0..=2)?],
            "ephemeralContainers": maybe(input, |_| Ok(json!([{"name": "debug"}])))?,
            "readinessGates": gates[..input.int_in_range(0..=2)?],
            "hostNetwork": input.arbitrary::<bool>()?,
        },
    });
    Ok(serde_json::from_value(pod).expect("it is a pod"))
}

pub(super) fn status(input: Input) -> Result<PodStatus> {
    let address = |input: Input| Ok(json!({"ip": input.choose(ADDRESSES)?}));
    let status = json!({
        "phase": maybe_one_of(input, PHASES)?,
        "conditions": maybe_list(input, 5, condition)?,
        "containerStatuses": maybe_list(input, 3, container)?,
        "initContainerStatuses": maybe_list(input, 3, container)?,
        "ephemeralContainerStatuses": maybe_list(input, 2, container)?,
        "reason": maybe_text(input)?,
        "message": maybe_text(input)?,
        "startTime": maybe_time(input)?,
        "podIP": maybe_one_of(input, ADDRESSES)?,
        "podIPs": maybe_list(input, 3, address)?,
        "hostIP": maybe_one_of(input, ADDRESSES)?,
        "hostIPs": maybe_list(input, 3, address)?,
        "observedGeneration": input.arbitrary::<Option<i8>>()?,
        "qosClass": maybe_one_of(input, &["Burstable"])?,
    });
    Ok(serde_json::from_value(status).expect("it is a status"))
}

fn condition(input: Input) -> Result<Value> {
    Ok(json!({
        "type": input.choose(CONDITIONS)?,
        "status": input.choose(&["True", "False", "Unknown"])?,
        "reason": maybe_one_of(input, &["ReadinessGatesNotReady", "ContainersNotReady", ""])?,
        "message": maybe_text(input)?,
        "lastProbeTime": maybe_time(input)?,
        "lastTransitionTime": maybe_time(input)?,
    }))
}

fn container(input: Input) -> Result<Value> {
    let name = input.choose(CONTAINERS)?;
    Ok(json!({
        "name": name,
        "containerID": name,
        "ready": input.arbitrary::<bool>()?,
        "started": input.arbitrary::<Option<bool>>()?,
        "restartCount": input.choose(&[0, 1, 2, -1, i32::MAX])?,
        "state": maybe(input, state)?,
        "lastState": maybe(input, state)?,
        "allocatedResources": maybe(input, |input| Ok(json!({"cpu": quantity(input)?})))?,
    }))
}

fn state(input: Input) -> Result<Value> {
    let terminated = |input: Input| {
        Ok(json!({
            "exitCode": input.choose(&[0, 1, 137])?,
            "message": maybe_text(input)?,
            "startedAt": maybe_time(input)?,
            "finishedAt": maybe_time(input)?,
        }))
    };
    Ok(json!({
        "running": maybe(input, |input| Ok(json!({"startedAt": maybe_time(input)?})))?,
        "waiting": maybe(input, |input| Ok(json!({"message": maybe_text(input)?})))?,
        "terminated": maybe(input, terminated)?,
    }))
}

fn quantity(input: Input) -> Result<String> {
    let parts = ["0", "1", "999999999999", ".", "-", "+", "e", "E", "m", "n", "Ki", "Ei", "é"];
    (0..input.int_in_range(0..=7_u8)?).map(|_| input.choose(&parts).copied()).collect()
}
