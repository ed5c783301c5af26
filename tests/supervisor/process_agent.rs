//! The example `process_agent` as a program, under the real scheduler and controllers.

use crate::world::{Value, exit_code, holds, json, merged, of};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::{Client, ResourceExt};
use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const NAMESPACE: &str = "processes";
/// No other suite uses these, so this one can share a server with them.
const NODES: [&str; 2] = ["node-510", "node-511"];
/// The agents are given this variable, and no container may see it.
const SECRET: &str = "AGENTS_OWN_VARIABLE";

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use scripts/cluster"))
}

fn typed<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

#[track_caller]
fn until(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let began = Instant::now();
        while !holds().await {
            assert!(began.elapsed() < Duration::from_secs(90), "waited in vain at {caller}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// Gets SIGKILL when it is dropped.
struct Process(Child);

impl Process {
    fn start(command: &mut Command) -> Self {
        Self(
            command
                .stdout(Stdio::null())
                .spawn()
                .unwrap_or_else(|why| panic!("{command:?}: {why}")),
        )
    }

    async fn end_by(mut self, signal: Signal) {
        kill_process(Pid::from_raw(self.0.id().cast_signed()).unwrap(), signal).unwrap();
        until(async || self.0.try_wait().unwrap().is_some()).await;
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn control_plane(program: &str, options: &[&str]) -> Process {
    Process::start(
        Command::new(format!("{}/{program}", setting("PODSTATUS_BINARIES")))
            .args(["--kubeconfig", &setting("PODSTATUS_ADMIN_KUBECONFIG")])
            .args(["--secure-port=0", "--leader-elect=false"])
            .args(options)
            .stderr(Stdio::null()),
    )
}

struct Cluster {
    admin: Client,
    pods: Api<Pod>,
    /// The agents' state, and the files through which the containers and the test talk.
    folder: PathBuf,
}

/// Every script ends by itself once the folder has gone, so that a failed test leaves nothing running.
impl Drop for Cluster {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.folder);
    }
}

impl Cluster {
    async fn new() -> Self {
        let kubeconfig = Kubeconfig::read_from(setting("PODSTATUS_ADMIN_KUBECONFIG")).unwrap();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
        let mut config = config.unwrap();
        config.proxy_url = None;
        let admin = Client::try_from(config).unwrap();
        let namespace: Namespace = typed(json!({"metadata": {"name": NAMESPACE}}));
        Api::all(admin.clone()).create(&Default::default(), &namespace).await.unwrap();
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
            .join(format!("processes-{}", std::process::id()));
        fs::create_dir_all(&folder).unwrap();
        Self { pods: Api::namespaced(admin.clone(), NAMESPACE), admin, folder }
    }

    fn agent(&self, node: &str) -> Process {
        let tests = std::env::current_exe().unwrap();
        let program = tests.parent().unwrap().with_file_name("examples").join("process_agent");
        assert!(program.exists(), "run `cargo build --examples` first");
        let kubeconfig = format!("{}/{node}.kubeconfig", setting("PODSTATUS_NODE_KUBECONFIGS"));
        let mut command = Command::new(program);
        command.env("KUBECONFIG", kubeconfig).env(SECRET, "x");
        Process::start(command.arg(node).arg(&self.folder).arg(NAMESPACE))
    }

    /// A spec that the scheduler may place. Its container notes its process ID in `NAME.runs`, and
    /// then runs `script`, in which `await FILE` waits for that file to exist.
    fn spec(&self, name: &str, script: &str) -> Value {
        let wait = r#"await() { until [ -e "$1" ]; do [ -d "$PWD" ] || exit 1; sleep 0.1; done; }"#;
        let script = format!("{wait}; echo $$ >> {name}.runs; {script}");
        json!({
            "tolerations": [{"key": "process-agent", "operator": "Exists"}],
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": NODES.map(|node| json!({"matchFields": [
                    {"key": "metadata.name", "operator": "In", "values": [node]},
                ]})),
            }}},
            "containers": [
                {"name": "app", "image": "none", "workingDir": self.folder, "command": ["sh", "-c", script]},
            ],
        })
    }

    /// Creates a pod on the first node.
    async fn create(&self, name: &str, policy: &str, script: &str) {
        let bound = json!({"nodeName": NODES[0], "restartPolicy": policy});
        let pod =
            json!({"metadata": {"name": name}, "spec": merged(self.spec(name, script), bound)});
        self.pods.create(&Default::default(), &typed(pod)).await.unwrap();
    }

    fn touch(&self, file: &str) {
        fs::write(self.folder.join(file), "").unwrap();
    }

    /// The process of each run of the containers of this name.
    fn runs(&self, name: &str) -> Vec<Pid> {
        let text = fs::read_to_string(self.folder.join(format!("{name}.runs"))).unwrap_or_default();
        text.lines().map(|line| Pid::from_raw(line.parse().unwrap()).unwrap()).collect()
    }

    fn living(&self, name: &str) -> usize {
        self.runs(name).into_iter().filter(|pid| test_kill_process(*pid).is_ok()).count()
    }

    async fn status(&self, name: &str) -> Value {
        json!(self.pods.get_opt(name).await.unwrap().and_then(|pod| pod.status))
    }

    async fn pods_of(&self, app: &str) -> Vec<Pod> {
        self.pods.list(&ListParams::default().labels(&format!("app={app}"))).await.unwrap().items
    }

    async fn taints(&self, node: &str) -> Value {
        let node = Api::<Node>::all(self.admin.clone()).get_opt(node).await.unwrap();
        json!(node)["spec"]["taints"].clone()
    }
}

/// One test, since the controllers act on the whole server.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn the_process_agent_works_under_the_real_controllers() {
    let cluster = Cluster::new().await;
    let _scheduler = control_plane("kube-scheduler", &[]);
    let controllers = "--controllers=deployment,replicaset,job,nodelifecycle";
    let _controllers =
        control_plane("kube-controller-manager", &[controllers, "--node-monitor-period=1s"]);
    let [first, second] = NODES.map(|node| cluster.agent(node));
    let own_taint = json!([{"key": "process-agent", "effect": "NoSchedule"}]);
    for node in NODES {
        until(async || cluster.taints(node).await == own_taint).await;
    }

    tokio::join!(
        it_is_safe_by_default(&cluster),
        a_deleted_pod_stays_while_its_process_runs(&cluster),
        jobs_follow_their_failure_policy(&cluster),
        what_a_container_leaves_behind_ends_with_it(&cluster),
    );
    a_deployment_is_rolled_and_drained(&cluster).await;
    let first = nothing_runs_twice_after_kill_9(&cluster, first).await;

    second.end_by(Signal::TERM).await;
    first.end_by(Signal::INT).await;
    assert_eq!(cluster.status("restarted").await["reason"], "Terminated");
    assert_eq!(cluster.living("restarted") + cluster.living("web"), 0);
}

async fn it_is_safe_by_default(cluster: &Cluster) {
    let elsewhere = Api::<Pod>::default_namespaced(cluster.admin.clone());
    let spec = merged(cluster.spec("foreign", ""), json!({"nodeName": NODES[0]}));
    let pod = typed(json!({"metadata": {"name": "foreign"}, "spec": spec}));
    elsewhere.create(&Default::default(), &pod).await.unwrap();
    let status = async || json!(elsewhere.get("foreign").await.unwrap().status);
    until(async || status().await["phase"] == "Failed").await;
    assert_eq!(status().await["reason"], "NamespaceNotAllowed");
    assert_eq!(cluster.runs("foreign"), []);

    cluster.create("env", "Never", "env > env").await;
    until(async || cluster.status("env").await["phase"] == "Succeeded").await;
    let env = fs::read_to_string(cluster.folder.join("env")).unwrap();
    assert!(env.contains("PATH=") && !env.contains(SECRET) && !env.contains("KUBECONFIG"));

    let missing =
        json!({"containers": [{"name": "app", "image": "none", "command": ["/no/such"]}]});
    let spec = merged(missing, json!({"nodeName": NODES[0], "restartPolicy": "Never"}));
    let pod = typed(json!({"metadata": {"name": "missing"}, "spec": spec}));
    cluster.pods.create(&Default::default(), &pod).await.unwrap();
    until(async || exit_code(&cluster.status("missing").await, "app") == Some(128)).await;
    let message =
        of(&cluster.status("missing").await, "app")["state"]["terminated"]["message"].clone();
    assert!(message.as_str().unwrap().contains("/no/such"), "{message}");
}

async fn a_deleted_pod_stays_while_its_process_runs(cluster: &Cluster) {
    let script = "trap 'touch asked; await may-exit; exit 0' TERM; touch trapped; await never";
    cluster.create("slow", "Always", script).await;
    until(async || cluster.folder.join("trapped").exists()).await;
    cluster.pods.delete("slow", &DeleteParams::default().grace_period(600)).await.unwrap();
    until(async || cluster.folder.join("asked").exists()).await;
    // A whole other life passes meanwhile.
    cluster.create("meanwhile", "Never", "").await;
    until(async || cluster.status("meanwhile").await["phase"] == "Succeeded").await;
    assert_eq!(cluster.status("slow").await["phase"], "Running");
    cluster.touch("may-exit");
    until(async || cluster.status("slow").await.is_null()).await;
    assert_eq!(cluster.living("slow"), 0);
}

async fn what_a_container_leaves_behind_ends_with_it(cluster: &Cluster) {
    // The background process holds a lock for as long as it lives.
    let script = "(exec 9> held; flock 9; touch locked; await never) & await locked; echo goodbye";
    cluster.create("parent", "Never", script).await;
    until(async || cluster.status("parent").await["phase"] == "Succeeded").await;
    let held = fs::File::open(cluster.folder.join("held")).unwrap();
    until(async || held.try_lock().is_ok()).await;

    let uid = cluster.pods.get("parent").await.unwrap().uid().unwrap();
    let records = cluster.folder.join(format!("{}.pods", NODES[0])).join(uid);
    assert_eq!(fs::read_to_string(records.join("app.0/log")).unwrap(), "goodbye\n");
    cluster.pods.delete("parent", &DeleteParams::default()).await.unwrap();
    until(async || !records.exists()).await;
}

/// With a `backoffLimit` of 0, any failure that no rule covers would end a Job for another reason.
async fn jobs_follow_their_failure_policy(cluster: &Cluster) {
    let jobs = Api::<Job>::namespaced(cluster.admin.clone(), NAMESPACE);
    let rules = json!([
        {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [7]}},
        {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}},
    ]);
    let cases = [
        ("fatal", "exit 42", "PodFailurePolicy", 1),
        ("retried", "[ -e tried ] && exit 0; touch tried; exit 7", "CompletionsReached", 2),
    ];
    for (name, script, ..) in cases {
        let template =
            json!({"spec": merged(cluster.spec(name, script), json!({"restartPolicy": "Never"}))});
        let spec =
            json!({"backoffLimit": 0, "podFailurePolicy": {"rules": rules}, "template": template});
        let job = typed(json!({"metadata": {"name": name}, "spec": spec}));
        jobs.create(&Default::default(), &job).await.unwrap();
    }
    for (name, _, reason, runs) in cases {
        let status = async || json!(jobs.get(name).await.unwrap().status);
        until(async || holds(&status().await, "Failed") || holds(&status().await, "Complete"))
            .await;
        assert_eq!(status().await["conditions"][0]["reason"], reason);
        assert_eq!(cluster.runs(name).len(), runs);
    }
}

async fn a_deployment_is_rolled_and_drained(cluster: &Cluster) {
    let serves = async |fits: &dyn Fn(&Value) -> bool| {
        let pods = cluster.pods_of("web").await;
        let is_good = |pod: &Pod| holds(&json!(pod.status), "Ready") && fits(&json!(pod.spec));
        pods.len() == 2 && pods.iter().all(is_good) && cluster.living("web") == 2
    };
    for version in ["first", "second"] {
        let mut spec = cluster.spec("web", &format!("touch {version}; await never"));
        let probe = json!({"exec": {"command": ["test", "-e", version]}, "periodSeconds": 1});
        spec["containers"][0]["readinessProbe"] = probe;
        spec["containers"][0]["image"] = version.into();
        spec["topologySpreadConstraints"] = json!([{
            "maxSkew": 1, "topologyKey": "node", "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"app": "web"}},
            "matchLabelKeys": ["pod-template-hash"],
        }]);
        for node in NODES {
            edit_node(cluster, node, json!({"metadata": {"labels": {"node": node}}})).await;
        }
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": spec});
        let deployment = Patch::Apply(json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
            "spec": {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template},
        }));
        let deployments = Api::<Deployment>::namespaced(cluster.admin.clone(), NAMESPACE);
        deployments.patch("web", &PatchParams::apply("test"), &deployment).await.unwrap();
        until(async || serves(&|spec| spec["containers"][0]["image"] == version).await).await;
    }

    // As `kubectl drain` does.
    edit_node(cluster, NODES[1], json!({"spec": {"unschedulable": true}})).await;
    until(async || cluster.taints(NODES[1]).await.as_array().unwrap().len() == 2).await;
    let mut drained = cluster.pods_of("web").await;
    drained.retain(|pod| json!(pod.spec)["nodeName"] == NODES[1]);
    assert_eq!(drained.len(), 1);
    cluster.pods.evict(&drained[0].name_any(), &Default::default()).await.unwrap();
    until(async || serves(&|spec| spec["nodeName"] == NODES[0]).await).await;
    assert_eq!(cluster.runs("web").len(), 5);
}

async fn edit_node(cluster: &Cluster, node: &str, changes: Value) {
    let nodes = Api::<Node>::all(cluster.admin.clone());
    nodes.patch(node, &Default::default(), &Patch::Merge(changes)).await.unwrap();
}

async fn nothing_runs_twice_after_kill_9(cluster: &Cluster, agent: Process) -> Process {
    let pods = [
        ("survivor", "Never", "await later"),
        ("finisher", "Never", "await meanwhile"),
        ("victim", "Never", "await never"),
        ("restarted", "Always", "await never"),
        ("orphan", "Always", "trap '' TERM; await never"),
    ];
    for (name, policy, script) in pods {
        cluster.create(name, policy, script).await;
    }
    for (name, ..) in pods {
        until(async || holds(&cluster.status(name).await, "Ready") && cluster.living(name) == 1)
            .await;
    }
    drop(agent);
    cluster.touch("meanwhile");
    for name in ["victim", "restarted"] {
        kill_process_group(cluster.runs(name)[0], Signal::KILL).unwrap();
    }
    cluster.pods.delete("orphan", &DeleteParams::default().grace_period(0)).await.unwrap();
    until(async || cluster.living("finisher") == 0).await;

    let agent = cluster.agent(NODES[0]);
    until(async || cluster.status("finisher").await["phase"] == "Succeeded").await;
    until(async || exit_code(&cluster.status("victim").await, "app") == Some(137)).await;
    until(async || of(&cluster.status("restarted").await, "app")["restartCount"] == 1).await;
    until(async || cluster.living("orphan") == 0 && cluster.living("restarted") == 1).await;
    assert!(holds(&cluster.status("survivor").await, "Ready"));
    cluster.touch("later");
    until(async || cluster.status("survivor").await["phase"] == "Succeeded").await;
    assert_eq!(pods.map(|(name, ..)| cluster.runs(name).len()), [1, 1, 1, 2, 1]);
    agent
}
