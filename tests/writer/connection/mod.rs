//! The writer as a client: its connections, its credentials, its watch, and what it makes of answers.

mod answers;
mod credentials;
mod pool;
mod proxies;
mod relay;
mod restart;
mod restore;
mod tokens;
mod watch;

use crate::support::*;
use podstatus::{PodHandle, Writer};
use std::process::Command;

/// Has `scripts/cluster` do something to its servers. The test must have them to itself.
async fn control(arguments: &[&str]) {
    let mut command = Command::new(cluster_setting("PODSTATUS_CONTROL"));
    command.args(arguments);
    let status = tokio::task::spawn_blocking(move || command.status()).await.unwrap();
    assert!(status.unwrap().success(), "{arguments:?}");
}

/// The administrator's way to the real server, speaking as `node`.
fn impersonating(node: &str) -> kube::Config {
    let admin = kube::config::Kubeconfig::read_from(cluster_setting("PODSTATUS_ADMIN_KUBECONFIG"));
    let mut config = kube::Config::try_from(admin.unwrap()).unwrap();
    config.proxy_url = None;
    config.auth_info.impersonate = Some(format!("system:node:{node}"));
    config.auth_info.impersonate_groups = Some(vec!["system:nodes".into()]);
    config
}

/// A process has one environment, so a test that needs another runs itself again in it.
async fn run_again(test: &str, variables: &[(&str, &str)]) {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--ignored", test]).envs(variables.iter().copied());
    let output = tokio::task::spawn_blocking(move || child.output()).await.unwrap().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("ok. 1 passed"), "{text}");
}

async fn track_new(world: &World, writer: &Writer, count: usize) -> Vec<PodHandle> {
    writer.track_all(&world.create_many(count).await).into_iter().map(Result::unwrap).collect()
}

/// Publishes to all at once, and waits until all is stored.
async fn burst(pods: &[PodHandle], message: impl ToString) {
    let status = running(true).saying(message);
    let tickets: Vec<_> = pods.iter().map(|pod| pod.publish(status.clone()).unwrap()).collect();
    for ticket in tickets {
        tokio::time::timeout(PATIENCE, ticket).await.expect("not stored").unwrap();
    }
}
