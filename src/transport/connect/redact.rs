//! kube's errors quote the output of an auth provider's command, which may be a credential. This
//! replaces such errors, so that the output reaches no log.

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
    async fn what_a_failing_provider_printed_is_in_no_error() {
        let mut config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        config.root_cert = Some(Vec::new());
        // `printf` prints "hush", and then fails because of the lone `%`.
        let command = json!({"cmd-path": "printf", "cmd-args": "hush%"});
        config.auth_info.auth_provider =
            serde_json::from_value(json!({"name": "gcp", "config": command})).unwrap();
        let error = crate::Transport::from_kube_config(config).unwrap_err();
        let text = format!("{error} {error:?}");
        assert!(text.contains("exec plugin") && !text.contains("hush"), "{text}");
    }
}
