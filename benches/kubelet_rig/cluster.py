"""etcd, the API server and the delay proxy. Only under run.sh."""

import http.client
import json
import os
import secrets
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from processes import Processes
from typical_pod import typical_pod
from watch import Watch

API_PORT, PROXY_PORT, UNUSED_PORT = 6443, 6444, 6445
NODE, NODE_ADDRESS = "node-a", "192.0.2.10"
NODE_USER = f"system:node:{NODE}"
NAMESPACE = "/api/v1/namespaces/default"
PODS = NAMESPACE + "/pods"
HERE = Path(__file__).parent

NODE_REQUESTS = {"level": "Metadata", "userGroups": ["system:nodes"]}
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


def user_of(node: str) -> str:
    return f"system:node:{node}"


def write_json(name: str, content: object) -> Path:
    path = Path(name).absolute()
    path.write_text(json.dumps(content))
    return path


class Cluster:
    def __init__(self, audit_rule: object = NODE_REQUESTS, nodes: Sequence[str] = ()) -> None:
        """Each of `nodes` gets an identity, as `NODE` always does."""
        if os.getpid() != 1:
            sys.exit("start this through run.sh")
        self.binaries = Path(os.environ["K8S_BIN"])
        self.processes = Processes(Path(os.environ["OUT"]))
        self.token = secrets.token_hex(16)
        node_tokens = {node: secrets.token_hex(16) for node in (NODE, *nodes)}
        certificate = (
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=api"
            " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        )
        subprocess.run(certificate.split(), check=True, capture_output=True)
        self.tls = ssl.create_default_context(cafile="tls.crt")
        self.start_api_server(node_tokens, audit_rule)
        self.audit_log = Path("audit.log").open("rb")  # noqa: SIM115 - read until the run ends
        self.processes.start("proxy", sys.executable, HERE / "proxy.py", PROXY_PORT, API_PORT)
        self.kubeconfigs = {
            node: self.write_kubeconfig(node, token) for node, token in node_tokens.items()
        }
        self.kubeconfig = self.kubeconfigs[NODE]
        # What the controller manager would provide.
        self.api("POST", NAMESPACE + "/serviceaccounts", {"metadata": {"name": "default"}})
        self.of_this_thread = threading.local()
        self.watch = Watch(self.open_watch)

    def open_watch(self, version: str) -> http.client.HTTPResponse:
        path = f"{PODS}?watch=1&resourceVersion={version}&timeoutSeconds=86400"
        # When the server ends a watch, its connection stays open. Resuming on that one saves a TLS
        # handshake, which takes a busy server long enough to show in the timings.
        if not hasattr(self.of_this_thread, "connection"):
            self.of_this_thread.connection = self.connect(timeout=None)
        connection = self.of_this_thread.connection
        try:
            return self.send(connection, "GET", path)
        except (OSError, http.client.HTTPException):
            connection.close()
            return self.send(connection, "GET", path)

    def start_api_server(self, node_tokens: dict[str, str], audit_rule: object) -> None:
        users = [f"{self.token},admin,admin,system:masters"]
        users += [f"{key},{user_of(node)},{node},system:nodes" for node, key in node_tokens.items()]
        Path("tokens.csv").write_text("\n".join(users) + "\n")
        policy = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [audit_rule],
        }
        etcd = "http://127.0.0.1:2379"
        etcd_flags = f"""
            --data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd}
            --listen-peer-urls=http://127.0.0.1:2380"""
        flags = f"""
            --etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={API_PORT}
            --advertise-address={NODE_ADDRESS} --service-cluster-ip-range=10.96.0.0/24
            --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv
            --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction
            --service-account-issuer=https://kubernetes.default.svc
            --service-account-key-file=tls.key --service-account-signing-key-file=tls.key
            --audit-policy-file={write_json("audit.json", policy)}
            --audit-log-path=audit.log --audit-log-maxsize=2000"""
        self.processes.start("etcd", self.binaries / "etcd", *etcd_flags.split())
        self.processes.start("apiserver", self.binaries / "kube-apiserver", *flags.split())
        self.processes.require(
            "the API server", lambda: self.find("/readyz") and self.find(NAMESPACE), 120
        )

    def write_kubeconfig(self, node: str, token: str) -> Path:
        """The node's identity, by way of the proxy."""
        server = {"server": f"https://127.0.0.1:{PROXY_PORT}", "certificate-authority": "tls.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "rig",
            "clusters": [{"name": "rig", "cluster": server}],
            "users": [{"name": "node", "user": {"token": token}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "node"}}],
        }
        return write_json(f"{node}.kubeconfig", config)

    def connect(self, timeout: float | None = 120) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection("127.0.0.1", API_PORT, context=self.tls, timeout=timeout)

    def send(
        self, connection: http.client.HTTPSConnection, verb: str, path: str, body: object = None
    ) -> http.client.HTTPResponse:
        """A request as the administrator, straight to the API server."""
        kind = "application/merge-patch+json" if verb == "PATCH" else "application/json"
        headers = {"Authorization": "Bearer " + self.token, "Content-Type": kind}
        connection.request(verb, path, json.dumps(body).encode() if body else None, headers)
        response = connection.getresponse()
        if response.status >= 300:
            raise RuntimeError(f"{verb} {path}: {response.status} {response.read(400)!r}")
        return response

    def api(self, verb: str, path: str, body: object = None) -> Any:
        data = self.send(self.connect(), verb, path, body).read()
        return json.loads(data) if data[:1] == b"{" else data

    def find(self, path: str) -> Any:
        try:
            return self.api("GET", path)
        except (OSError, RuntimeError):
            return None

    def for_each(self, pods: Sequence[str], request: Callable[[str], tuple[str, str, Any]]) -> None:
        lanes = 4

        def run(lane: int) -> None:
            connection = self.connect()
            for pod in pods[lane::lanes]:
                self.send(connection, *request(pod)).read()

        with ThreadPoolExecutor(lanes) as pool:
            list(pool.map(run, range(lanes)))

    def create(self, pods: Sequence[str], node: str = NODE) -> None:
        self.for_each(pods, lambda pod: ("POST", PODS, typical_pod(pod, node)))
        self.processes.require("new pods", lambda: self.watch.present.issuperset(pods), 60)

    def ask_to_delete(self, pods: Sequence[str]) -> None:
        """Sets their deletion timestamps. The rest is up to the node."""
        self.for_each(pods, lambda pod: ("DELETE", f"{PODS}/{pod}", None))

    def fail_writes_to(self, pods: Sequence[str]) -> None:
        """Puts their statuses behind a webhook that is down, until the pods are removed."""
        marked = {"labels": {"behind": "webhook"}}
        self.for_each(pods, lambda pod: ("PATCH", f"{PODS}/{pod}", {"metadata": marked}))
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"]}
        webhook = {
            "name": "down.example.test",
            "clientConfig": {"url": f"https://127.0.0.1:{UNUSED_PORT}"},
            "objectSelector": {"matchLabels": marked["labels"]},
            "rules": [rule | {"resources": ["pods/status"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        self.api("POST", WEBHOOKS, {"metadata": {"name": "down"}, "webhooks": [webhook]})

        def fails() -> bool:
            try:
                self.api("PATCH", f"{PODS}/{pods[0]}/status?dryRun=All", {"status": {}})
            except RuntimeError as error:
                return "failed calling webhook" in str(error)
            return False

        self.processes.require("the webhook", fails, 30)

    def remove_all_pods(self) -> None:
        self.api("DELETE", WEBHOOKS)
        self.api("DELETE", PODS + "?gracePeriodSeconds=0")
        self.processes.require("the pods to go", lambda: not self.watch.present, 60)

    def mark_not_ready(self, name: str) -> None:
        """What the node lifecycle controller does to each pod of a node that went silent."""
        connection = self.connect()
        pod = json.load(self.send(connection, "GET", f"{PODS}/{name}"))
        now = time.strftime("%FT%TZ", time.gmtime())
        for condition in pod["status"]["conditions"]:
            if condition["type"] == "Ready":
                condition.update(status="False", lastTransitionTime=now)
        self.send(connection, "PUT", f"{PODS}/{name}/status?fieldManager=other", pod).read()

    def set_round_trip(self, milliseconds: float) -> None:
        self.processes.tell("proxy", str(milliseconds))

    def audit(self) -> list[dict[str, Any]]:
        """The audited requests since the last call."""
        lines = self.audit_log.readlines()
        if lines and not lines[-1].endswith(b"\n"):
            self.audit_log.seek(-len(lines.pop()), os.SEEK_CUR)
        return [json.loads(line) for line in lines]

    def await_silence(self, node: str, seconds: float) -> None:
        """Waits until the node has made no request about pods for this long."""
        heard_at = time.monotonic()
        with Path("audit.log").open("rb") as log:
            log.seek(0, os.SEEK_END)
            user = f'"username":"{user_of(node)}"'.encode()

            def is_silent() -> bool:
                nonlocal heard_at
                if any(user in line and b'"resource":"pods"' in line for line in log.readlines()):
                    heard_at = time.monotonic()
                return time.monotonic() - heard_at > seconds

            self.processes.require(f"{node} to fall silent", is_silent, 120)
