//! The fleet example as a program.

use crate::examples::{ended, example};
use crate::support::*;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use std::process::{Child, Command};

#[tokio::test]
async fn the_simulation_checks_every_pod_and_prints_its_figures() {
    let cases = [(&[][..], "applied", "patched"), (&["--write", "patch"], "patched", "applied")];
    for (write, chosen, other) in cases {
        let fleet = example("fleet").args(["--nodes", "7", "--pods", "40"]).args(write).spawn();
        let (code, output) = ended(fleet.unwrap()).await;
        assert_eq!(code, 0, "{output}");
        for words in [
            "every final status is right",
            "critical",
            "10 deleted",
            "40 written",
            "memory",
            chosen,
        ] {
            assert!(output.contains(words), "{output}");
        }
        assert!(!output.contains(other), "{output}");
    }
}

#[tokio::test]
async fn bad_options_are_named() {
    for (options, words) in [
        (["--nodes", "0"], "--nodes"),
        (["--qps", "0"], "budget"),
        (["--write", "put"], "apply, patch"),
        (["--kubeconfigs", "no-such-folder"], "no-such-folder"),
    ] {
        let (code, output) = ended(example("fleet").args(options).spawn().unwrap()).await;
        assert_ne!(code, 0);
        assert!(output.contains(words), "{output}");
    }
}

/// Ends the program if the test fails first.
struct Running(Option<Child>);

impl Drop for Running {
    fn drop(&mut self) {
        for child in self.0.iter_mut() {
            drop(child.kill());
        }
    }
}

#[tokio::test]
#[ignore = "needs scripts/cluster"]
async fn real_nodes_are_served_beside_those_with_bad_credentials() {
    let world = World::real().await;
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(&world.namespace);
    std::fs::create_dir_all(&folder).unwrap();
    let good = std::fs::read_to_string(world.node_kubeconfig()).unwrap();
    let revoked = good.replace(&format!("-{}", world.node), "-revoked");
    for (name, text) in
        [(world.node.as_str(), good.as_str()), ("a-revoked", &revoked), ("a-garbled", "[")]
    {
        std::fs::write(folder.join(format!("{name}.kubeconfig")), text).unwrap();
    }
    let sidecar = merged(spec_of("sidecar"), json!({"restartPolicy": "Always"}));
    world.create("early", json!({"spec": {"initContainers": [spec_of("init"), sidecar]}})).await;
    let write = ["--write", by_strategy("apply", "patch")];
    let mut fleet =
        Running(example("fleet").args(write).arg("--kubeconfigs").arg(&folder).spawn().ok());

    world.create("late", json!({})).await;
    for pod in ["early", "late"] {
        until(async || is_ready(&world.status(pod).await)).await;
        world.delete(pod, 30).await;
        until(async || world.status(pod).await.is_null()).await;
    }
    let leases = kube::Api::<Lease>::namespaced(world.admin.clone(), "kube-node-lease");
    let renewed = async || {
        leases.get_opt(&world.node).await.unwrap().and_then(|lease| lease.spec?.renew_time)
    };
    until(async || renewed().await.is_some()).await;
    let first = renewed().await;
    until(async || renewed().await != first).await;

    let child = fleet.0.take().unwrap();
    assert!(Command::new("kill").arg(child.id().to_string()).status().unwrap().success());
    let (code, output) = ended(child).await;
    std::fs::remove_dir_all(folder).unwrap();
    assert_eq!(code, 0, "{output}");
    assert!(output.contains("node a-revoked: the API server is unavailable: 401"), "{output}");
    assert!(output.contains("node a-garbled: cannot use"), "{output}");
}
