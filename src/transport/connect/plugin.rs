//! Runs a kubeconfig's exec plugin, as client-go does.
//!
//! kube can run a plugin too. But it runs the plugin several times to build one client, and again
//! before every request in a token's last minute.
//!
//! A plugin's output may hold a secret, so no error quotes that output.

use crate::transport::BoxError;
use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use std::io::{self, IsTerminal, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const EXIT_POLL_PERIOD: Duration = Duration::from_millis(5);

/// The `status` of an `ExecCredential`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ExecCredentialStatus {
    pub(super) token: Option<String>,
    pub(super) client_certificate_data: Option<String>,
    pub(super) client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl ExecCredentialStatus {
    /// When the credentials expire. This is `None` if the plugin gave no time, or a time too far
    /// ahead to parse, which is how some plugins say "never". Such credentials are renewed only
    /// after a 401.
    pub(super) fn expires(&self) -> Option<Timestamp> {
        self.expiration_timestamp.as_ref()?.parse().ok()
    }
}

/// Runs the plugin and waits for it. A plugin that takes longer than `limit` is killed.
pub(super) fn run(plugin: &ExecConfig, limit: Duration) -> Result<ExecCredentialStatus, BoxError> {
    #[derive(Deserialize)]
    struct ExecCredential {
        status: ExecCredentialStatus,
    }

    let mut child = command(plugin)?.spawn().map_err(|error| {
        let program = plugin.command.as_deref().unwrap_or_default();
        let hint = plugin.install_hint.as_deref().unwrap_or_default();
        format!("cannot run the exec plugin {program:?}: {error}\n{hint}").trim_end().to_owned()
    })?;
    let ended = wait_for_end(&mut child, limit);
    if !matches!(ended, Ok(Some(_))) {
        _ = child.kill().and_then(|()| child.wait());
    }
    let (printed, status) =
        ended?.ok_or_else(|| format!("the exec plugin did not end within {limit:?}"))?;
    if !status.success() {
        return Err(format!("the exec plugin failed with {status}").into());
    }
    // Some plugins print YAML instead of JSON, and client-go accepts both.
    let credential = serde_saphyr::from_str::<ExecCredential>(&printed);
    Ok(credential.map_err(|_| "the exec plugin did not print a credential")?.status)
}

/// What the plugin printed, and how it exited. `None` if the plugin has not both closed its output
/// and exited within `limit`.
fn wait_for_end(child: &mut Child, limit: Duration) -> io::Result<Option<(String, ExitStatus)>> {
    let began = Instant::now();
    let mut output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.take(MAX_OUTPUT_BYTES);
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || sender.send(io::read_to_string(&mut output)))?;
    let Ok(printed) = receiver.recv_timeout(limit) else { return Ok(None) };

    // A plugin can close its output and go on running. The standard library has no `wait` with a
    // timeout, so poll. Nearly always, the plugin has exited by the second try.
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Some((printed.unwrap_or_default(), status)));
        }
        if began.elapsed() >= limit {
            return Ok(None);
        }
        thread::sleep(EXIT_POLL_PERIOD);
    }
}

fn command(plugin: &ExecConfig) -> Result<Command, BoxError> {
    let is_interactive =
        plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    if plugin.interactive_mode == Some(ExecInteractiveMode::Always) && !is_interactive {
        return Err("the exec plugin needs a terminal, and standard input is none".into());
    }
    let mut spec = json!({"interactive": is_interactive});
    if plugin.provide_cluster_info {
        spec["cluster"] = json!(plugin.cluster);
    }
    let info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten();

    let mut command =
        Command::new(plugin.command.as_ref().ok_or("the exec plugin has no command")?);
    command
        .args(plugin.args.iter().flatten())
        .envs(variables.filter_map(|variable| variable.get("name").zip(variable.get("value"))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped());
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    Ok(command)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn run_script(script: &str, limit: Duration) -> Result<ExecCredentialStatus, BoxError> {
        let env = json!([{"name": "SECRET", "value": "hush"}]);
        let plugin = json!({"command": "sh", "args": ["-c", script], "env": env});
        run(&serde_json::from_value(plugin).unwrap(), limit)
    }

    #[test]
    fn a_plugin_may_print_yaml() {
        let script = "echo \"status: {token: $SECRET, expirationTimestamp: 2030-01-01T00:00:00Z}\"";
        let issued = run_script(script, Duration::MAX).unwrap();
        assert_eq!(issued.token.as_deref(), Some("hush"));
        assert_eq!(issued.expires(), "2030-01-01T00:00:00Z".parse().ok());
    }

    #[test]
    fn what_a_failing_plugin_printed_is_in_no_error() {
        for script in ["echo $SECRET; exit 1", "echo \"status: [$SECRET\""] {
            let error = run_script(script, Duration::MAX).err().unwrap();
            let text = format!("{error} {error:?}");
            assert!(text.contains("exec plugin") && !text.contains("hush"), "{text}");
        }
    }

    #[test]
    fn a_plugin_that_hangs_is_ended_whether_or_not_it_has_closed_its_output() {
        for script in ["exec sleep 20", "exec sleep 20 >&-"] {
            let error = run_script(script, Duration::from_millis(200)).err().unwrap();
            assert!(error.to_string().contains("did not end"), "{script}: {error}");
        }
    }
}
