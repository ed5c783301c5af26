//! What `replay` makes of its input. It runs as a program, against the stand-in on loopback.

use crate::examples::{ended, example, wanting};
use crate::support::*;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use std::io::Write;
use std::process::Child;

struct Replay {
    world: World,
    kubeconfig: std::path::PathBuf,
}

impl Replay {
    async fn new() -> Self {
        let world = World::stand_in();
        let url = loopback::listen(&world.proxy).await;
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": url.to_string()}}],
        });
        let name = format!("replay-{}.kubeconfig", url.port_u16().unwrap());
        let kubeconfig = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { world, kubeconfig }
    }

    fn start(&self) -> Child {
        self.start_with(&[])
    }

    fn start_with(&self, options: &[&str]) -> Child {
        let mut replay = example("replay");
        for proxy in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
            replay.env_remove(proxy);
        }
        replay
            .env("KUBECONFIG", &self.kubeconfig)
            .args(["--node", "node-a"])
            .args(options)
            .spawn()
            .unwrap()
    }

    /// Sends `opening`, and then `filler` for as long as it is read, up to 1 GiB.
    async fn run_with(&self, opening: &str, filler: &str) -> (i32, String) {
        let mut child = self.start();
        let mut input = child.stdin.take().unwrap();
        let opening = opening.to_owned();
        let chunk = filler.repeat((1 << 20) / filler.len().max(1));
        let writer = std::thread::spawn(move || {
            input.write_all(opening.as_bytes())?;
            (0..1024).try_for_each(|_| input.write_all(chunk.as_bytes()))
        });
        let outcome = ended(child).await;
        assert!(writer.join().unwrap().is_err() || filler.is_empty(), "it read all the filler");
        outcome
    }

    async fn run(&self, input: &str) -> (i32, String) {
        self.run_with(input, "").await
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.kubeconfig);
    }
}

/// As `kubectl get pod -o yaml` prints it, with `message` as YAML.
fn yaml(pod: &Pod, message: &str) -> String {
    let (name, uid) = (name(pod), uid(pod));
    format!(
        r#"apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2025-01-01T00:00:00Z"
  labels:
    commit: 12e4567
  name: {name}
  namespace: default
  resourceVersion: "2"
  uid: {uid}
spec:
  containers:
  - image: image
    name: app
    resources: {{}}
  nodeName: node-a
status:
  conditions:
  - lastProbeTime: null
    status: "True"
    type: Ready
  containerStatuses:
  - containerID: test://app
    image: image
    imageID: id
    lastState: {{}}
    name: app
    ready: true
    restartCount: 0
    state:
      running:
        startedAt: "2025-01-01T00:00:01Z"
  message: {message}
  phase: Running
"#
    )
}

#[tokio::test]
async fn yaml_gives_what_json_does() {
    let replay = Replay::new().await;
    let pods = replay.world.create_many(4).await;
    let item = yaml(&pods[2], "in a list").replace('\n', "\n  ");
    let input = format!(
        "# Saved by hand.\n%YAML 1.1\n---\n{}--- # two\n{}...\n---\n---\nkind: List\nitems:\n- {item}\n---\n{}\n",
        yaml(&pods[0], "|\n    one\n    ---\n    é😀"),
        yaml(&pods[1], "'no: #2'").replace('\n', "\r\n"),
        wanting(&pods[3], running(true).saying("JSON is YAML")),
    );
    assert_eq!(replay.run(&input).await, (0, String::new()));
    let messages = ["one\n---\né😀\n", "no: #2", "in a list", "JSON is YAML"];
    for (pod, message) in pods.iter().zip(messages) {
        let stored = replay.world.status(name(pod)).await;
        assert_eq!(stored["message"], message);
        assert!(is_ready(&stored));
    }
}

#[tokio::test]
async fn a_yaml_document_is_acted_on_when_its_end_is_marked() {
    let replay = Replay::new().await;
    let pod = replay.world.create("pod", json!({})).await;
    let mut child = replay.start();
    for (message, marker) in [("first", "---\n"), ("second", "...\n")] {
        let input = yaml(&pod, message) + marker;
        child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
        until(async || replay.world.status("pod").await["message"] == message).await;
    }
    assert_eq!(ended(child).await, (0, String::new()));
}

#[tokio::test]
async fn yaml_that_could_be_misread_is_refused_with_its_line() {
    let replay = Replay::new().await;
    let pod = replay.world.create("pod", json!({})).await;
    let good = yaml(&pod, "good");
    for (bad, words) in [
        (yaml(&pod, "a: b"), "line 68,"),
        (yaml(&pod, "12e4567"), "quote it"),
        (yaml(&pod, "1.10"), "expected a string"),
        (yaml(&pod, "one") + &yaml(&pod, "with no marker"), "line 70,"),
    ] {
        let (code, messages) = replay.run(&format!("{good}---\n{bad}")).await;
        assert_eq!(code, 1);
        assert!(messages.contains("input value 2"), "{messages}");
        assert!(messages.contains(words), "{messages}");
        assert_eq!(replay.world.status("pod").await["message"], "good");
    }
}

#[tokio::test]
async fn an_endless_value_is_refused_at_a_limit_and_what_came_before_is_written() {
    let replay = Replay::new().await;
    let pod = replay.world.create("pod", json!({})).await;
    let json = |mark| wanting(&pod, running(true).saying(mark)).to_string();
    for (opening, filler, mark) in [
        (json("string") + "{\"a\": \"", "x", "string"),
        (json("objects") + "[", "{\"a\":0},", "objects"),
        (yaml(&pod, "yaml") + "---\na: ", "x", "yaml"),
    ] {
        let (code, messages) = replay.run_with(&opening, filler).await;
        assert_eq!(code, 1);
        assert!(messages.contains("over the limit of 64 MiB"), "{messages}");
        assert_eq!(replay.world.status("pod").await["message"], mark);
    }
}

fn pod_of_empty_objects(part: &str, list: &str, count: usize) -> String {
    let objects = vec!["{}"; count].join(",");
    format!(r#"{{"metadata": {{}}, "{part}": {{"{list}": [{objects}]}}}}"#)
}

#[tokio::test]
async fn short_text_that_is_huge_as_a_pod_is_refused_and_reading_goes_on() {
    let replay = Replay::new().await;
    let pod = replay.world.create("pod", json!({})).await;
    for (part, list) in [("spec", "containers"), ("status", "containerStatuses")] {
        let bad = pod_of_empty_objects(part, list, 499_000);
        let good = wanting(&pod, running(true).saying(list));
        let (code, messages) = replay.run(&format!("{bad}{good}")).await;
        assert_eq!(code, 1);
        assert!(messages.contains("over the limit of 64 MiB of memory for a pod"), "{messages}");
        assert_eq!(replay.world.status("pod").await["message"], list);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_list_is_never_held_whole_as_pods() {
    let replay = Replay::new().await;
    let pods = replay.world.create_many(2).await;
    let [first, last] = [0, 1].map(|at| wanting(&pods[at], running(true)));
    // Together, they would take 1 GB.
    let large = vec![pod_of_empty_objects("spec", "containers", 4900); 100].join(",");
    let mut child = replay.start();
    let input = format!("[{first},{large},{last}]");
    child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    for pod in &pods {
        until(async || is_ready(&replay.world.status(name(pod)).await)).await;
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: usize = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak_kib < 256 << 10, "{peak}");
    assert_eq!(ended(child).await.0, 1, "the large pods have no name");
}

#[tokio::test]
async fn a_very_large_pod_is_within_the_limits() {
    let replay = Replay::new().await;
    let numbered = |count, item: fn(usize) -> Value| Vec::from_iter((0..count).map(item));
    let env = numbered(15_000, |n| json!({"name": format!("SETTING_{n}"), "value": "a value"}));
    let volumes = numbered(1000, |n| json!({"name": format!("volume-{n}"), "emptyDir": {}}));
    let containers = [merged(spec_of("app"), json!({"env": env}))];
    let spec = json!({"spec": {"containers": containers, "volumes": volumes}});
    let pod = replay.world.create("pod", spec).await;
    assert_eq!(replay.run(&wanting(&pod, running(true)).to_string()).await, (0, String::new()));
    assert!(is_ready(&replay.world.status("pod").await));
}

#[tokio::test]
async fn a_flood_of_bad_input_gets_a_few_lines_and_reading_goes_on() {
    let replay = Replay::new().await;
    let pod = replay.world.create("pod", json!({})).await;
    for (bad, words) in [
        (json!(vec![0; 200_000]).to_string(), "limit of 50000 items"),
        (json!(vec![0; 20_000]).to_string(), "and 19995 more"),
        ("null\n".repeat(20_000), "and 19995 more"),
        (json!({"metadata": {"generation": "é".repeat(100_000)}}).to_string(), "expected i64"),
    ] {
        let mark = bad.len().to_string();
        let good = wanting(&pod, running(true).saying(&mark));
        let (code, messages) = replay.run(&format!("{bad}{good}")).await;
        assert_eq!(code, 1);
        assert!(messages.len() < 1500, "{} bytes", messages.len());
        assert!(messages.contains(words), "{messages}");
        assert_eq!(replay.world.status("pod").await["message"], mark);
    }
}

#[tokio::test]
async fn the_write_option_chooses_the_strategy() {
    let replay = Replay::new().await;
    let pod = replay.world.create("pod", json!({})).await;
    let cases = [
        (&[][..], Kind::Apply),
        (&["--write", "patch"], Kind::Patch),
        (&["--write", "apply"], Kind::Apply),
    ];
    for (number, (options, kind)) in cases.into_iter().enumerate() {
        replay.world.proxy.clear_log();
        let mut child = replay.start_with(options);
        let input = merged(untyped(&pod), json!({"status": running(true).saying(number)}));
        write!(child.stdin.take().unwrap(), "{input}").unwrap();
        assert_eq!(ended(child).await, (0, String::new()));
        assert_eq!(replay.world.kinds(), [kind]);
    }
}
