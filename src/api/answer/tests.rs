use super::*;
use serde_json::{Value, json};

fn about_a_pod(verb: Verb) -> RequestInfo<'static> {
    RequestInfo { verb, resource: &Resource::PODS, is_status: verb.writes(), node: None }
}

fn meaning(verb: Verb, code: u16, message: &str) -> ApiError {
    let status = json!({"kind": "Status", "message": message, "reason": "NotFound"});
    interpret(about_a_pod(verb), code, None, status.to_string().as_bytes())
}

fn is_retried(fault: ApiError) -> bool {
    matches!(fault, ApiError::Obstacle(Obstacle::Unavailable { .. }))
}

#[test]
fn a_proxy_cannot_declare_a_pod_gone_or_a_status_refused() {
    for code in [400, 403, 404, 409, 422, 502] {
        assert!(
            is_retried(interpret(about_a_pod(Verb::Apply), code, None, b"<html>no</html>")),
            "{code}"
        );
    }
    assert!(is_retried(meaning(
        Verb::Apply,
        404,
        "the server could not find the requested resource"
    )));
}

#[test]
fn expired_credentials_and_storage_errors_are_retried() {
    assert!(is_retried(meaning(Verb::Apply, 401, "Unauthorized")));
    assert!(is_retried(meaning(Verb::Apply, 500, "etcdserver: leader changed")));
}

#[test]
fn a_webhook_that_cannot_be_called_is_told_from_a_server_that_is_down() {
    for verb in [Verb::Apply, Verb::MergePatch, Verb::JsonPatch, Verb::Delete] {
        let fault = meaning(verb, 500, "Internal error occurred: failed calling webhook \"a\"");
        assert!(matches!(fault, ApiError::TurnedAway(_)), "{fault:?}");
        assert!(is_retried(fault.into_obstacle().into()));
    }
}

#[test]
fn a_webhook_denial_is_not_a_missing_permission() {
    for (verb, code) in [(Verb::Apply, 403), (Verb::Apply, 400), (Verb::JsonPatch, 422)] {
        let fault = meaning(verb, code, "admission webhook \"a\" denied the request");
        assert!(matches!(fault, ApiError::Denied(_)), "{fault:?}");
    }
}

#[test]
fn an_unreadable_retry_after_means_one_second() {
    for (header, seconds) in
        [(Some("7"), 7), (Some("soon"), 1), (Some("Sun, 06 Nov 1994 08:49:37 GMT"), 1), (None, 1)]
    {
        let retry_after = Duration::from_secs(seconds);
        assert_eq!(
            interpret(about_a_pod(Verb::List), 429, header, b"slow down"),
            Obstacle::Throttled { retry_after }.into()
        );
    }
}

const VERBS: [Verb; 7] = [
    Verb::Apply,
    Verb::MergePatch,
    Verb::JsonPatch,
    Verb::Get,
    Verb::List,
    Verb::Watch,
    Verb::Delete,
];
const DENIALS: [&str; 5] = [
    "admission webhook \"a\" denied the request",
    "pods \"web\" is forbidden: ValidatingAdmissionPolicy 'a' with binding 'b' denied request",
    "ValidatingAdmissionPolicy 'a' denied request: failed to configure policy",
    "policy 'a' with binding 'b' denied request",
    "policy \"a\" denied request",
];
const OTHER_UID: &str = "the UID in the precondition (1) does not match the UID in record (2)";

fn elsewhere(identity: &str) -> String {
    format!(
        "pods \"web\" is forbidden: node \"{identity}\" can only update pod status for pods with spec.nodeName set to itself"
    )
}

fn about_a_pod_of_node_1(verb: Verb, code: u16, message: &str, details: &Value) -> ApiError {
    let status =
        json!({"kind": "Status", "message": message, "reason": "NotFound", "details": details});
    interpret(
        RequestInfo { node: Some("node-1"), ..about_a_pod(verb) },
        code,
        None,
        status.to_string().as_bytes(),
    )
}

#[test]
fn a_pod_is_gone_only_on_proof() {
    let missing = json!({"kind": "pods"});
    let new_uid = json!({"causes": [{"field": "metadata.uid"}]});
    let all_details = [json!({}), json!({"kind": "namespaces"}), missing.clone(), new_uid.clone()];
    let own_words =
        ["", OTHER_UID, &elsewhere("node-1"), &elsewhere("node-0"), &elsewhere("node-10")];
    for (verb, code) in VERBS.into_iter().flat_map(|verb| (300..600).map(move |code| (verb, code)))
    {
        for (words, details) in own_words
            .iter()
            .flat_map(|words| all_details.iter().map(move |details| (words, details)))
        {
            let is_proof = match (verb, code) {
                (Verb::List | Verb::Watch, _) => false,
                (_, 404) => *details == missing,
                (Verb::Apply | Verb::MergePatch | Verb::JsonPatch, 403) => {
                    *words == elsewhere("node-1")
                }
                (Verb::Apply | Verb::MergePatch | Verb::JsonPatch, 422) => *details == new_uid,
                (Verb::Delete, 409) => *words == OTHER_UID,
                _ => false,
            };
            let is_gone =
                |words| about_a_pod_of_node_1(verb, code, words, details) == ApiError::Gone;
            assert_eq!(is_gone(words), is_proof, "{verb:?} {code} {words} {details}");
            let quoted = format!("{}: {words}", DENIALS[0]);
            assert!(!is_gone(&quoted), "{verb:?} {code} {quoted} {details}");
        }
    }
}

#[test]
fn a_denial_is_a_denial_whatever_its_code() {
    for (code, denial) in (400..600).flat_map(|code| DENIALS.map(|denial| (code, denial))) {
        let message = format!("{denial}: failed calling webhook, or cannot patch resource");
        for verb in [Verb::Apply, Verb::MergePatch, Verb::JsonPatch] {
            assert!(
                matches!(meaning(verb, code, &message), ApiError::Denied(_)),
                "{code} {message}"
            );
        }
        let on_delete = meaning(Verb::Delete, code, &message);
        assert_eq!(on_delete, ApiError::TurnedAway(Obstacle::Denied { message }));
    }
}

#[test]
fn another_nodes_identity_lacks_a_permission() {
    for verb in [Verb::Apply, Verb::JsonPatch, Verb::Delete] {
        let fault = about_a_pod_of_node_1(verb, 403, &elsewhere("node-0"), &json!({}));
        assert!(matches!(fault, ApiError::Obstacle(Obstacle::NotPermitted { .. })), "{fault:?}");
    }
}

#[test]
fn a_403_that_is_not_about_the_status_is_retried() {
    for verb in VERBS {
        assert!(is_retried(meaning(verb, 403, "is forbidden: not yet ready to handle request")));
    }
    let unknown = meaning(Verb::Apply, 403, "is forbidden: caches not synchronized");
    assert!(matches!(unknown, ApiError::TurnedAway(Obstacle::Denied { .. })), "{unknown:?}");
    let restricted = "is forbidden: node \"a\" cannot update resource claim statues";
    assert!(matches!(meaning(Verb::Apply, 403, restricted), ApiError::Refused(_)));
}

#[test]
fn a_failed_validation_names_its_fields() {
    let fields = ["status.containerStatuses[0].user.linux.uid", "status.podIPs"];
    let details = json!({"causes": [{"field": fields[0]}, {"message": "a"}, {"field": fields[1]}]});
    for verb in [Verb::Apply, Verb::MergePatch, Verb::JsonPatch, Verb::Put, Verb::Create] {
        let fault = about_a_pod_of_node_1(verb, 422, "is invalid", &details);
        assert!(matches!(&fault, ApiError::Invalid(named, _) if *named == fields), "{fault:?}");
    }
    assert!(matches!(meaning(Verb::Apply, 422, "is invalid"), ApiError::Refused(_)));
}

#[test]
fn a_delete_that_a_cache_turns_away_proves_nothing() {
    let fault = about_a_pod_of_node_1(Verb::Delete, 403, &elsewhere("node-1"), &json!({}));
    assert_eq!(fault, ApiError::Hidden);
}

#[test]
fn a_5xx_keeps_its_retry_after_whoever_sent_it() {
    let timeout = br#"{"kind": "Status", "details": {"retryAfterSeconds": 7}}"#;
    for (verb, code) in VERBS.into_iter().flat_map(|verb| [500, 503, 504].map(|code| (verb, code)))
    {
        for (header, body) in [(Some("7"), &b"shutting down"[..]), (None, timeout)] {
            let obstacle = interpret(about_a_pod(verb), code, header, body).into_obstacle();
            assert_eq!(obstacle.retry_after(), Some(Duration::from_secs(7)), "{verb:?} {code}");
        }
    }
}

#[test]
fn other_kinds_have_their_own_absence_and_permissions() {
    let about_a_lease = |verb, code, status: Value| {
        let request =
            RequestInfo { resource: &Resource::LEASES, is_status: false, ..about_a_pod(verb) };
        interpret(request, code, None, status.to_string().as_bytes())
    };
    let missing = |kind| json!({"kind": "Status", "reason": "NotFound", "details": {"kind": kind}});
    assert_eq!(about_a_lease(Verb::Get, 404, missing("leases")), ApiError::Gone);
    assert!(is_retried(about_a_lease(Verb::Get, 404, missing("pods"))));
    assert_eq!(about_a_lease(Verb::Create, 409, json!({"kind": "Status"})), ApiError::Conflict);
    for (verb, name) in [(Verb::Get, "get"), (Verb::Create, "create"), (Verb::Put, "update")] {
        let message = format!("User \"a\" cannot {name} resource \"leases\" in API group");
        let fault = about_a_lease(verb, 403, json!({"kind": "Status", "message": message}));
        let Obstacle::NotPermitted { permission, .. } = fault.into_obstacle() else { panic!() };
        assert_eq!(permission, format!("{name} leases"));
    }
}
