//! Credentials that change under a running writer.

use super::{burst, run_again, track_new};
use crate::support::*;
use k8s_openapi::api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use podstatus::{Error, PodHandle, Transport, Writer};
use serde_json::{Value, json};
use std::{fs, path::PathBuf, process::Command};

/// One test's credentials, in files that go with the cluster.
struct Vault {
    folder: PathBuf,
    node: String,
    /// Leads to the server, with no credentials.
    anonymous: kube::Config,
    token: String,
}

impl Vault {
    async fn new(world: &World) -> Self {
        let folder =
            PathBuf::from(cluster_setting("PODSTATUS_CERTIFICATES")).join(&world.namespace);
        fs::create_dir(&folder).unwrap();
        let mut anonymous = world.direct_config().await;
        let token =
            untyped(&std::mem::take(&mut anonymous.auth_info))["token"].as_str().unwrap().into();
        Self { folder, node: world.node.clone(), anonymous, token }
    }

    fn path(&self, name: &str) -> String {
        self.folder.join(name).to_str().unwrap().into()
    }

    /// Replaces the file in one step, as the kubelet does.
    fn put(&self, name: &str, text: impl ToString) {
        fs::write(self.path("next"), text.to_string()).unwrap();
        fs::rename(self.path("next"), self.path(name)).unwrap();
    }

    /// A certificate of the node that ends `seconds` from now, and its key.
    fn issue(&self, seconds: i64) -> Certificate {
        let end = Timestamp::now() + SignedDuration::from_secs(seconds);
        self.put("issued", "");
        self.put(
            "ca.cnf",
            "[ca]\ndefault_ca=a\n[a]\ndatabase=issued\nserial=serial\nnew_certs_dir=.\n\
            default_md=sha256\npolicy=p\nx509_extensions=e\n[p]\norganizationName=supplied\n\
            commonName=supplied\n[e]\nextendedKeyUsage=clientAuth\n",
        );
        let openssl = |arguments: String| {
            let mut command = Command::new("openssl");
            let output =
                command.current_dir(&self.folder).args(arguments.split(' ')).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            String::from_utf8(output.stdout).unwrap()
        };
        let key = openssl(format!(
            "req -new -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout - -out request \
             -subj /O=system:nodes/CN=system:node:{}",
            self.node
        ));
        let pem = openssl(format!(
            "ca -batch -notext -config ca.cnf -cert ../ca.crt -keyfile ../ca.key -create_serial \
             -in request -startdate 200101000000Z -enddate {}",
            end.strftime("%y%m%d%H%M%SZ")
        ));
        Certificate { pem, key, end }
    }

    fn put_certificate(&self, certificate: &Certificate) {
        self.put("client.crt", &certificate.pem);
        self.put("client.key", &certificate.key);
    }

    fn put_plugin_answer(&self, status: Value) {
        let api = "client.authentication.k8s.io/v1";
        self.put(
            "plugin.json",
            json!({"apiVersion": api, "kind": "ExecCredential", "status": status}),
        );
    }

    fn config(&self, user: Value) -> kube::Config {
        let mut config = self.anonymous.clone();
        config.auth_info = typed(user);
        config
    }

    fn with_certificate_files(&self) -> kube::Config {
        self.config(json!({"client-certificate": self.path("client.crt"), "client-key": self.path("client.key")}))
    }

    fn with_plugin(&self) -> kube::Config {
        self.config(json!({"exec": {"command": "cat", "args": [self.path("plugin.json")], "interactiveMode": "Never"}}))
    }
}

struct Certificate {
    pem: String,
    key: String,
    end: Timestamp,
}

impl Certificate {
    fn as_plugin_answer(&self, expires: Timestamp) -> Value {
        json!({"clientCertificateData": self.pem, "clientKeyData": self.key, "expirationTimestamp": expires.to_string()})
    }
}

/// Writes until the credentials of `cluster` have run out, and once more. None may fail.
async fn write_through_expiry(world: &World, cluster: kube::Config, rotate: impl FnOnce()) {
    let never_renewed = kube::Client::try_from(cluster.clone()).unwrap();
    let writer = Writer::start(cluster, world.config()).unwrap();
    rotate();
    let pods = track_new(world, &writer, 1).await;
    let mut round = 0;
    until(async || {
        let answer = never_renewed.apiserver_version().await;
        round += 1;
        burst(&pods, round).await;
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        matches!(answer, Err(kube::Error::Api(status)) if status.code == 401)
    })
    .await;
    assert_eq!(writer.stats().requests.failed, 0);
    assert_eq!(writer.stats().watch.unwrap().failures, 0);
}

/// Starts with credentials that the server turns down, and mends them.
async fn recover_from_401(world: &World, cluster: kube::Config, mend: impl FnOnce(&Writer)) {
    let writer = Writer::start(cluster, world.config()).unwrap();
    let pods = track_new(world, &writer, 1).await;
    pods[0].publish(running(true)).unwrap();
    until(async || is_unauthorized(&pods[0])).await;
    mend(&writer);
    burst(&pods, "mended").await;
    until(async || writer.stats().watch.unwrap().connected).await;
}

fn is_unauthorized(pod: &PodHandle) -> bool {
    matches!(pod.confirmed(), Err(Error::Pending(Some(why))) if why.to_string().contains("401"))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_certificate_file_is_taken_up_before_the_old_one_expires() {
    let world = World::real().await;
    let vault = Vault::new(&world).await;
    let next = vault.issue(3600);
    vault.put_certificate(&vault.issue(5));
    write_through_expiry(&world, vault.with_certificate_files(), || vault.put_certificate(&next))
        .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_plugin_is_asked_again_before_its_certificate_expires() {
    let world = World::real().await;
    let vault = Vault::new(&world).await;
    let (next, first) = (vault.issue(3600), vault.issue(6));
    vault.put_plugin_answer(first.as_plugin_answer(first.end - SignedDuration::from_secs(2)));
    let rotate = || vault.put_plugin_answer(next.as_plugin_answer(next.end));
    write_through_expiry(&world, vault.with_plugin(), rotate).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_certificate_and_its_key_may_be_replaced_apart() {
    let world = World::real().await;
    let vault = Vault::new(&world).await;
    vault.put_certificate(&vault.issue(-60));
    let writer = Writer::start(vault.with_certificate_files(), world.config()).unwrap();
    let next = vault.issue(3600);
    vault.put("client.crt", &next.pem);
    let failures = || writer.stats().watch.unwrap().failures;
    let before = failures();
    until(async || failures() >= before + 2).await;
    vault.put("client.key", &next.key);
    burst(&track_new(&world, &writer, 1).await, "renewed").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_kubeconfigs_authority_file_is_taken_up_when_it_is_replaced() {
    if let Ok(path) = std::env::var("PODSTATUS_CHILD_AUTHORITY") {
        let cluster = kube::Config::infer().await.unwrap();
        let client = Transport::from_kube_config(cluster).unwrap().kube_client();
        assert!(client.apiserver_version().await.is_err(), "it trusts another authority");
        fs::copy(cluster_setting("PODSTATUS_CERTIFICATES") + "/ca.crt", path).unwrap();
        return until(async || client.apiserver_version().await.is_ok()).await;
    }
    let world = World::real().await;
    let vault = Vault::new(&world).await;
    vault.put("ca.crt", vault.issue(3600).pem);
    let server = vault.anonymous.cluster_url.to_string();
    let kubeconfig = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": server, "certificate-authority": "ca.crt"}}],
        "users": [{"name": "a", "user": {"token": vault.token}}],
    });
    vault.put("kubeconfig", kubeconfig);
    let (kubeconfig, authority) = (vault.path("kubeconfig"), vault.path("ca.crt"));
    let variables = [("KUBECONFIG", &*kubeconfig), ("PODSTATUS_CHILD_AUTHORITY", &authority)];
    run_again("a_kubeconfigs_authority_file", &variables).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn pem_files_are_read_as_windows_saves_them() {
    let world = World::real().await;
    let vault = Vault::new(&world).await;
    let Certificate { pem, key, .. } = vault.issue(3600);
    let authority = fs::read_to_string(vault.path("../ca.crt")).unwrap();
    for (name, text) in [("client.crt", pem), ("client.key", key), ("ca.crt", authority)] {
        vault.put(name, format!("\u{feff}{}", text.trim().replace('\n', "\r\n")));
    }
    let mut cluster = vault.with_certificate_files();
    (cluster.root_cert, cluster.root_cert_file) = (None, Some(vault.path("ca.crt").into()));
    let writer = Writer::start(cluster, world.config()).unwrap();
    burst(&track_new(&world, &writer, 1).await, "as the node").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_token_file_is_read_again_at_the_first_401() {
    let world = World::real().await;
    let vault = Vault::new(&world).await;
    vault.put("token", "revoked");
    let cluster = vault.config(json!({"tokenFile": vault.path("token")}));
    let client = Transport::from_kube_config(cluster).unwrap().kube_client();
    assert!(client.apiserver_version().await.is_err());
    vault.put("token", &vault.token);
    client.apiserver_version().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_plugin_is_asked_again_after_a_401_though_its_token_has_not_expired() {
    let world = World::real().await;
    let vault = Vault::new(&world).await;
    let lasting =
        |token: &str| json!({"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"});
    vault.put_plugin_answer(lasting("revoked"));
    let mend = |_: &Writer| vault.put_plugin_answer(lasting(&vault.token));
    recover_from_401(&world, vault.with_plugin(), mend).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn a_plugin_is_asked_again_after_a_401_though_it_said_that_its_certificate_lasts() {
    let world = World::real().await;
    let vault = Vault::new(&world).await;
    let (expired, next) = (vault.issue(-60), vault.issue(3600));
    vault.put_plugin_answer(expired.as_plugin_answer(next.end));
    let mend = |_: &Writer| vault.put_plugin_answer(next.as_plugin_answer(next.end));
    recover_from_401(&world, vault.with_plugin(), mend).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn credentials_that_are_in_no_file_are_replaced_with_the_transport() {
    let world = World::real().await;
    let vault = Vault::new(&world).await;
    let good = Transport::from_kube_config(vault.config(json!({"token": vault.token}))).unwrap();
    let revoked = vault.config(json!({"token": "revoked"}));
    recover_from_401(&world, revoked, |writer| writer.set_transport(good)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs scripts/cluster"]
async fn each_identity_writes_at_the_priority_level_and_in_the_flow_that_the_manual_names() {
    let world = World::real().await;
    let levels = kube::Api::<PriorityLevelConfiguration>::all(world.admin.clone());
    let schemas = kube::Api::<FlowSchema>::all(world.admin.clone());
    let schemas = schemas.list(&Default::default()).await.unwrap().items;
    for (user, group, level) in [
        ("system:node:a", "system:nodes", "system"),
        ("system:serviceaccount:kube-system:agent", "system:serviceaccounts", "workload-high"),
        ("system:serviceaccount:agents:agent", "system:serviceaccounts", "workload-low"),
    ] {
        let mut cluster = super::impersonating("a");
        cluster.auth_info.impersonate = Some(user.into());
        cluster.auth_info.impersonate_groups = Some(vec![group.into()]);
        let write = http::Request::patch("/api/v1/namespaces/default/pods/none/status");
        let client = Transport::from_kube_config(cluster).unwrap().kube_client();
        let answer = client.send(write.body(Vec::new().into()).unwrap()).await.unwrap();
        let wanted = levels.get(level).await.unwrap().metadata.uid.unwrap();
        assert_eq!(answer.headers()["x-kubernetes-pf-prioritylevel-uid"], wanted, "{user}");
        let uid = answer.headers()["x-kubernetes-pf-flowschema-uid"].to_str().ok();
        let schema = schemas.iter().find(|schema| schema.metadata.uid.as_deref() == uid);
        let flow = if user.contains("kube-system") { "ByNamespace" } else { "ByUser" };
        assert_eq!(untyped(&schema)["spec"]["distinguisherMethod"]["type"], flow, "{user}");
    }
}
