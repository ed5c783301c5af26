//! Keeps an exec plugin's output, which may be a credential, out of errors and so out of logs.

use crate::transport::BoxError;
use kube::client::AuthError;
use std::error::Error;

pub(super) fn without_plugin_output(error: BoxError) -> BoxError {
    let outermost: &(dyn Error + 'static) = &*error;
    let mut chain = std::iter::successors(Some(outermost), |&error| error.source());
    match chain.find_map(|error| error.downcast_ref()) {
        Some(AuthError::AuthExecRun { out, .. }) => {
            format!("the exec plugin failed with {}; run it by hand to see why", out.status).into()
        }
        Some(AuthError::AuthExecParse(_)) => "the exec plugin did not print a credential".into(),
        _ => error,
    }
}

#[cfg(all(test, unix))]
mod tests {
    use serde_json::json;

    #[tokio::test]
    async fn what_a_failing_plugin_printed_is_in_no_error() {
        for script in ["echo $0$0; exit 1", "echo \"status: [$0$0\""] {
            let mut config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
            config.root_cert = Some(Vec::new());
            let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script, "hush"], "interactiveMode": "Never"});
            config.auth_info.exec = serde_json::from_value(exec).unwrap();
            let error = crate::Transport::from_kube_config(config).unwrap_err();
            let text = format!("{error} {error:?}");
            assert!(text.contains("exec plugin"), "{text}");
            assert!(!text.contains("hushhush"), "{text}");
        }
    }
}
