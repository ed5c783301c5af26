//! The examples as programs. `cargo test` builds them beside the tests.

use crate::support::*;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

pub(crate) fn example(name: &str) -> Command {
    let tests = std::env::current_exe().unwrap();
    let program = tests
        .parent()
        .unwrap()
        .with_file_name("examples")
        .join(name)
        .with_extension(std::env::consts::EXE_EXTENSION);
    assert!(program.exists(), "run `cargo build --examples` first");
    let mut command = Command::new(program);
    command
        .env_remove("KUBECONFIG")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Ends with the test, passed or not.
pub(crate) struct Process(Child);

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let started = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Self(started.unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn start(world: &World, options: &[&str]) -> Child {
    example("replay")
        .env("KUBECONFIG", world.node_kubeconfig())
        .args(["--node", &world.node])
        .args(options)
        .spawn()
        .unwrap()
}

fn send(child: &mut Child, input: impl AsRef<[u8]>) {
    child.stdin.as_mut().unwrap().write_all(input.as_ref()).unwrap();
}

pub(crate) async fn ended(child: Child) -> (i32, String) {
    let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

async fn replay(world: &World, input: impl AsRef<[u8]>) -> (i32, String) {
    let mut child = start(world, &[]);
    send(&mut child, input);
    ended(child).await
}

pub(crate) fn wanting(pod: &Pod, status: PodStatus) -> Value {
    untyped(&Pod { status: Some(status), ..pod.clone() })
}

#[tokio::test]
#[ignore = "needs scripts/cluster"]
async fn replay_acts_on_each_value_as_it_arrives() {
    let world = World::real().await;
    let (pods, mut child) =
        (world.create_many(4).await, start(&world, &["--qps", "100", "--burst", "5"]));
    send(&mut child, format!("{:#}", wanting(&pods[0], running(true))));
    until(async || is_ready(&world.status("pod-0").await)).await;

    let list = json!({"kind": "List", "items": [wanting(&pods[0], running(false)), wanting(&pods[1], running(true))]});
    world.delete("pod-2", 30).await;
    let ignored = merged(untyped(&pods[1]), json!({"status": "ignored"}));
    send(
        &mut child,
        format!("{list}{}\n{}", json!({"force": ignored}), json!({"finish": pods[2]})),
    );
    assert_eq!(ended(child).await, (0, String::new()));
    assert!(!is_ready(&world.status("pod-0").await) && is_ready(&world.status("pod-1").await));
    assert!(world.status("pod-2").await.is_null());
    assert_eq!(world.pods.get("pod-3").await.unwrap(), pods[3]);
}

#[tokio::test]
#[ignore = "needs scripts/cluster"]
async fn replay_names_each_pod_that_is_not_confirmed_and_reads_on() {
    let world = World::real().await;
    let pods = world.create_many(4).await;
    world.delete("pod-0", 0).await;
    let input = [
        wanting(&pods[0], running(true)),
        wanting(&pods[1], running(true).with(json!({"podIP": "nonsense"}))),
        wanting(&pods[2], exited(1)),
        wanting(&pods[2], running(true)),
        json!({"spec": {}}),
        wanting(&pods[3], running(true)),
    ];
    let (code, messages) =
        replay(&world, input.map(|value| format!("{value}\n")).concat() + "{\"broken\": ]").await;
    assert_eq!(code, 1);
    for expected in [
        "pod-0: the pod is gone",
        "pod-1: status refused",
        "pod-2: status refused",
        "input value 5: expected a Pod",
        "line 7 column 12",
    ] {
        assert!(messages.contains(expected), "{expected} is not in {messages}");
    }
    assert!(!messages.contains("pod-3") && is_ready(&world.status("pod-3").await));
}

#[tokio::test]
#[ignore = "needs scripts/cluster"]
async fn replay_reports_fails_and_names_a_phase_that_is_held() {
    let world = World::real().await;
    let pods = world.create_many(3).await;
    let seen = |state| typed(json!({"containerStatuses": [container("app", state, false)]}));
    let why = || typed::<PodStatus>(json!({"reason": "Evicted", "message": "no room"}));
    let input = [
        json!({"report": wanting(&pods[0], seen(up()))}),
        json!({"report": wanting(&pods[1], seen(up()))}),
        json!({"fail": wanting(&pods[1], why().plus(condition("DisruptionTarget", true)))}),
        json!({"report": wanting(&pods[1], seen(exit(143)))}),
    ];
    assert_eq!(replay(&world, input.map(|it| it.to_string()).concat()).await, (0, String::new()));
    assert!(is_ready(&world.status("pod-0").await));
    let evicted = world.status("pod-1").await;
    assert_eq!(
        [&evicted["phase"], &evicted["reason"], &evicted["message"]],
        ["Failed", "Evicted", "no room"]
    );
    assert_eq!(condition_of(&evicted, "DisruptionTarget")["status"], "True");

    let only_failed = wanting(&pods[0], why().with(json!({"phase": "Failed"})));
    for input in [only_failed, json!({"fail": wanting(&pods[0], why())})] {
        let (code, messages) = replay(&world, input.to_string()).await;
        assert_eq!(code, 1);
        assert!(messages.contains("pod-0: phase Failed is held back"), "{messages}");
        assert_eq!(condition_of(&world.status("pod-0").await, "Ready")["status"], "False");
    }
}

#[tokio::test]
#[ignore = "needs scripts/cluster"]
async fn replay_reads_what_windows_saves() {
    let world = World::real().await;
    let pod = world.create("pod", json!({})).await;
    let text = |message| {
        format!("\u{feff}{:#}\n", wanting(&pod, running(true).saying(message)))
            .replace('\n', "\r\n")
    };
    let utf16 = text("wide é😀").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (input, message) in [(text("marked é").into_bytes(), "marked é"), (utf16, "wide é😀")]
    {
        assert_eq!(replay(&world, input).await, (0, String::new()));
        assert_eq!(world.status("pod").await["message"], message);
    }
}

#[tokio::test]
#[ignore = "needs scripts/cluster"]
async fn node_agent_runs_on_a_real_server_that_it_is_given() {
    let _world = World::real().await;
    let admin = cluster_setting("PODSTATUS_ADMIN_KUBECONFIG");
    let (code, output) = ended(
        example("node_agent").args(["--pods", "30", "--kubeconfig", &admin]).spawn().unwrap(),
    )
    .await;
    assert!(code == 0 && output.contains("final status of all 30 pods"), "{output}");
}

#[tokio::test]
async fn node_agent_runs_on_the_stand_in_and_says_so() {
    let (code, output) = ended(example("node_agent").args(["--pods", "30"]).spawn().unwrap()).await;
    assert!(
        code == 0 && output.contains("stand-in") && output.contains("final status of all 30 pods"),
        "{output}"
    );
}

#[test]
fn metrics_serves_the_statistics() {
    let mut child = example("metrics").arg("127.0.0.1:0").spawn().unwrap();
    let fetch = |child: &mut Child| -> std::io::Result<String> {
        let (mut url, mut page) = (String::new(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut url)?;
        let mut socket = std::net::TcpStream::connect(url.split('/').nth(2).unwrap_or_default())?;
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut page).map(|_| page)
    };
    let page = fetch(&mut child);
    child.kill().and_then(|()| child.wait()).unwrap();
    let page = page.unwrap();
    for expected in [
        "\npodstatus_pods 1",
        "\npodstatus_requests_total{outcome=\"applied\"} ",
        "\npodstatus_node_requests_total{outcome=\"created\"} 1",
        "\npodstatus_lease_renewals_total{outcome=\"renewed\"} ",
        "\npodstatus_events_recorded_total 1",
        "_seconds_bucket{le=\"+Inf\",level=\"high\"} 2",
    ] {
        assert!(page.contains(expected), "{expected} is not in {page}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn minimal_agent_says_when_a_container_started_and_ended() {
    let world = World::stand_in();
    let server = loopback::listen(&world.proxy).await;
    let context = json!({"name": "it", "context": {"cluster": "it"}});
    let cluster = json!({"name": "it", "cluster": {"server": server.to_string()}});
    let kubeconfig = json!({"current-context": "it", "contexts": [context], "clusters": [cluster]});
    let path =
        format!("{}/times-{}.kubeconfig", env!("CARGO_TARGET_TMPDIR"), server.port().unwrap());
    std::fs::write(&path, kubeconfig.to_string()).unwrap();
    let _agent = Process::start(example("minimal_agent").env("KUBECONFIG", path).arg(&world.node));

    world.create("pod", json!({})).await;
    let state = async || world.status("pod").await["containerStatuses"][0]["state"].clone();
    until(async || state().await["running"].is_object()).await;
    let started_at = state().await["running"]["startedAt"].clone();
    assert!(started_at.as_str() > Some("2025"), "{started_at}");

    world.patch_metadata("pod", json!({"annotations": {"pretend/exit": "0"}})).await;
    until(async || state().await["terminated"].is_object()).await;
    let exit = state().await["terminated"].clone();
    assert_eq!(exit["startedAt"], started_at);
    assert!(exit["finishedAt"].as_str() >= started_at.as_str(), "{exit}");
}
