"""What each form of a status write costs kube-apiserver in CPU time.

    scripts/cluster python3 benches/kubelet_rig/forms.py [ROUNDS]

Each form has its own node, watch and pods. The forms take short turns in a shuffled order, so that
noise and the server's garbage collection fall on all alike. One request is in flight at a time.
"""

import base64
import http.client
import json
import os
import random
import re
import ssl
import statistics
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from typical_pod import typical_pod, typical_status

Json = dict[str, Any]

PODS = "/api/v1/namespaces/default/pods"
PODS_A_FORM = 10
JSON, PROTOBUF = "application/json", "application/vnd.kubernetes.protobuf"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
APPLY = "application/apply-patch+yaml"
JSON_PATCH = "application/json-patch+json"
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
IGNORE = "&fieldValidation=Ignore"


class Client:
    def __init__(self, kubeconfig: str) -> None:
        settings = dict(re.findall(r"([\w-]+): (\S+)", Path(kubeconfig).read_text()))
        authority = base64.b64decode(settings["certificate-authority-data"]).decode()
        context = ssl.create_default_context(cadata=authority)
        address = settings["server"].removeprefix("https://")
        self.connection = http.client.HTTPSConnection(address, context=context)
        self.token = settings["token"]

    def send(
        self, method: str, path: str, body: object = None, kind: str = JSON, accept: str = JSON
    ) -> http.client.HTTPResponse:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind, "Accept": accept}
        text = None if body is None else json.dumps(body, separators=(",", ":"))
        self.connection.request(method, path, text, headers)
        answer = self.connection.getresponse()
        if answer.status >= 300:
            sys.exit(f"{method} {path}: {answer.status} {answer.read()!r}")
        return answer


def identity(pod: Json, *more: str) -> Json:
    return {field: pod["metadata"][field] for field in ("uid", "resourceVersion", *more)}


def apply(pod: Json, status: Json) -> object:
    metadata = identity(pod, "name", "namespace")
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status}


def merge(pod: Json, status: Json) -> object:
    lists = {field: status[field] for field in ("conditions", "containerStatuses")}
    return {"metadata": identity(pod), "status": lists}


def changed_conditions(status: Json) -> list[Json]:
    changed = (found for found in status["conditions"] if found["type"].endswith("Ready"))
    return [{"reason": None, "message": None} | found for found in changed]


def strategic(pod: Json, status: Json) -> object:
    containers = status["containerStatuses"]
    changes = {"conditions": changed_conditions(status), "containerStatuses": containers}
    return {"metadata": identity(pod), "status": changes}


def kubelet(pod: Json, status: Json) -> object:
    changes = {
        "$setElementOrder/conditions": [{"type": found["type"]} for found in status["conditions"]],
        "conditions": changed_conditions(status),
        "containerStatuses": status["containerStatuses"],
    }
    return {"metadata": {"uid": pod["metadata"]["uid"]}, "status": changes}


def json_patch(pod: Json, status: Json) -> object:
    steps = [
        {"op": "test", "path": f"/metadata/{field}", "value": value}
        for field, value in identity(pod).items()
    ]
    for at, condition in enumerate(status["conditions"]):
        if condition["type"].endswith("Ready"):
            steps.append({"op": "replace", "path": f"/status/conditions/{at}", "value": condition})
    ready = status["containerStatuses"][0]["ready"]
    return [*steps, {"op": "add", "path": "/status/containerStatuses/0/ready", "value": ready}]


class Form(NamedTuple):
    name: str
    kind: str
    body: Callable[[Json, Json], object]
    query: str = ""
    accept: str = JSON


FORMS = [
    Form("The kubelet's GET and strategic patch", STRATEGIC, kubelet, accept=PROTOBUF),
    Form("Apply", APPLY, apply, "&force=true" + IGNORE),
    Form("The same, validated", APPLY, apply, "&force=true"),
    Form("Strategic patch", STRATEGIC, strategic, "&fieldValidation=Strict"),
    Form("The same, unvalidated, with only metadata back", STRATEGIC, strategic, IGNORE, METADATA),
    Form("Merge patch", MERGE, merge),
    Form("JSON patch", JSON_PATCH, json_patch),
]


class Node:
    """Flips the readiness of its pods in one form."""

    def __init__(self, form: Form, name: str, admin: Client) -> None:
        kubeconfig = f"{os.environ['PODSTATUS_NODE_KUBECONFIGS']}/{name}.kubeconfig"
        self.form, self.client, self.ready = form, Client(kubeconfig), False
        self.pods: list[Json] = []
        for number in range(PODS_A_FORM):
            pod = json.load(admin.send("POST", PODS, typical_pod(f"{name}-{number}", name)))
            first = {"status": typical_status(self.ready)}
            if form.kind == APPLY:
                answer = self.patch(pod, apply(pod, first["status"]), APPLY, "&force=true")
            else:
                answer = self.patch(pod, first, MERGE)
            self.pods.append(json.load(answer))
        watch = f"/api/v1/pods?watch=true&fieldSelector=spec.nodeName%3D{name}"
        accept = PROTOBUF if form.accept == PROTOBUF else JSON
        events = Client(kubeconfig).send("GET", watch, accept=accept)
        threading.Thread(target=drain, args=[events], daemon=True).start()

    def patch(
        self, pod: Json, body: object, kind: str, query: str = "", accept: str = JSON
    ) -> http.client.HTTPResponse:
        path = f"{PODS}/{pod['metadata']['name']}/status?fieldManager=bench{query}"
        return self.client.send("PATCH", path, body, kind, accept)

    def flip(self) -> None:
        self.ready = not self.ready
        form, status = self.form, typical_status(self.ready)
        for at, pod in enumerate(self.pods):
            if form.accept == PROTOBUF:
                self.client.send("GET", f"{PODS}/{pod['metadata']['name']}", accept=PROTOBUF).read()
            answer = self.patch(pod, form.body(pod, status), form.kind, form.query, form.accept)
            text = answer.read()
            if form.accept != PROTOBUF:
                self.pods[at] = json.loads(text)
                assert identity(self.pods[at]) != identity(pod), "the write changed nothing"


def drain(events: http.client.HTTPResponse) -> None:
    while events.read1():
        pass


def server_seconds() -> float:
    pid = Path(os.environ["PODSTATUS_APISERVER_PIDFILE"]).read_text().strip()
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def main(rounds: int) -> None:
    admin = Client(os.environ["PODSTATUS_ADMIN_KUBECONFIG"])
    nodes = [Node(form, f"node-{number}", admin) for number, form in enumerate(FORMS)]
    turns: dict[Form, list[float]] = {form: [] for form in FORMS}
    for _ in range(rounds):
        for node in random.sample(nodes, len(nodes)):
            before = server_seconds()
            node.flip()
            time.sleep(0.005)  # for the last watch event
            turns[node.form].append((server_seconds() - before) * 1e3 / PODS_A_FORM)

    of_kubelet, of_apply = (statistics.mean(turns[form]) for form in FORMS[:2])
    print(f"| {rounds * PODS_A_FORM} writes each | Mean, ms | Median | x kubelet | x apply |")
    print("|---|--:|--:|--:|--:|")
    for form, costs in turns.items():
        mean = statistics.mean(costs)
        figures = (mean, statistics.median(costs), mean / of_kubelet, mean / of_apply)
        print(f"| {form.name} | {' | '.join(f'{figure:.2f}' for figure in figures)} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
