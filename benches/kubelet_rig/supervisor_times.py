"""Records when the real kubelet starts, probes and stops containers. Only under run.sh.

    K8S_BIN=$(scripts/cluster-binaries) OUT=target/times PYTHON=target/end-to-end/venv/bin/python \\
        benches/kubelet_rig/run.sh supervisor_times

It takes three minutes and writes $OUT/kubelet-times.json. The copy in tests/supervisor is what the
supervisor's times are tested against. supervisor_cri.py says how the pods are scripted.
"""

import json
import os
import time
from pathlib import Path

from cluster import NODE, PODS, Cluster
from kubelet import Node
from recording import Json

SECONDS = 120


def container(name: str, runs: str = "-", stop: str = "0:143", **more: object) -> Json:
    env = [{"name": "FAKE_RUNS", "value": runs}, {"name": "FAKE_STOP", "value": stop}]
    return {"name": name, "image": "registry.example/app:1.0", "env": env, **more}


def sidecar(name: str, stop: str = "3:0", **more: object) -> Json:
    return container(name, "-", stop, restartPolicy="Always", **more)


def probe(name: str, passes_from: int, passes_until: int, **timing: int) -> Json:
    return {"exec": {"command": ["probe", name, str(passes_from), str(passes_until)]}, **timing}


def hook(name: str, seconds: int, exit_code: int = 0) -> Json:
    return {name: {"exec": {"command": ["hook", name, str(seconds), str(exit_code)]}}}


def case(*containers: Json, deletes: tuple[tuple[int, int], ...] = (), **spec: object) -> Json:
    """Each of `deletes` is when to delete the pod, and with which grace period."""
    return {"spec": {"containers": containers, **spec}, "deletes": deletes}


STUBBORN = "999:0"
UNHEALTHY = probe("liveness", 0, 0, periodSeconds=5, failureThreshold=3)
WITH_OWN_GRACE = UNHEALTHY | {"initialDelaySeconds": 14, "terminationGracePeriodSeconds": 6}
CASES = {
    "back-off": case(container("app", "2:1")),
    "init-back-off": case(container("app"), initContainers=[container("init", "2:1,2:1,2:0")]),
    "failed-liveness": case(container("app", livenessProbe=UNHEALTHY), restartPolicy="Never"),
    "unhealthy-exits-with-0": case(
        container("app", "-,3:0", "1:0", livenessProbe=UNHEALTHY), restartPolicy="OnFailure"
    ),
    "own-grace": case(
        container("app", "-,3:0", STUBBORN, livenessProbe=WITH_OWN_GRACE), restartPolicy="OnFailure"
    ),
    "own-grace-of-the-last-container": case(
        container("app", "-", STUBBORN, livenessProbe=WITH_OWN_GRACE), restartPolicy="Never"
    ),
    "readiness": case(
        container("app", readinessProbe=probe("readiness", 0, 999)), deletes=((38, 30),)
    ),
    "failed-startup": case(
        container("app", startupProbe=probe("startup", 0, 0, periodSeconds=4, failureThreshold=4)),
        restartPolicy="Never",
    ),
    "sidecar-startup": case(
        container("app", "4:0"),
        initContainers=[sidecar("side", startupProbe=probe("startup", 7, 999, periodSeconds=5))],
        restartPolicy="Never",
    ),
    "post-start": case(container("first", lifecycle=hook("postStart", 6)), container("second")),
    "failed-post-start": case(
        container("app", lifecycle=hook("postStart", 4, 1)), restartPolicy="Never"
    ),
    "grace": case(container("app", stop=STUBBORN), deletes=((15, 12),)),
    "pre-stop": case(
        container("app", stop=STUBBORN, lifecycle=hook("preStop", 5)), deletes=((15, 12),)
    ),
    "long-pre-stop": case(
        container("app", stop=STUBBORN, lifecycle=hook("preStop", 60)), deletes=((15, 8),)
    ),
    "second-delete": case(container("app", stop=STUBBORN), deletes=((15, 60), (18, 8))),
    "forced-delete": case(container("app", stop=STUBBORN), deletes=((15, 0),)),
    "sidecars-last": case(
        container("app", stop="4:0"),
        initContainers=[sidecar("first"), sidecar("second", lifecycle=hook("preStop", 1))],
        deletes=((20, 30),),
    ),
    "sidecars-out-of-time": case(
        container("app", stop=STUBBORN),
        initContainers=[sidecar("side", STUBBORN)],
        deletes=((20, 8),),
    ),
    "deadline": case(container("app", stop="3:0"), activeDeadlineSeconds=15),
}


def main() -> None:
    cluster = Cluster()
    node = Node(cluster, "supervisor_cri.py", {})
    # For its first period, a kubelet puts each probe off by a random time.
    time.sleep(10)
    plan = [(float(at), name, grace) for name, it in CASES.items() for at, grace in it["deletes"]]
    began = time.time()
    for name, it in CASES.items():
        spec = it["spec"] | {"nodeName": NODE, "automountServiceAccountToken": False}
        cluster.api("POST", PODS, {"metadata": {"name": name}, "spec": spec})
    for at, name, grace in sorted(plan):
        time.sleep(max(0, began + at - time.time()))
        cluster.api("DELETE", f"{PODS}/{name}?gracePeriodSeconds={grace}")
    time.sleep(max(0, began + SECONDS - time.time()))

    calls = json.loads(node.tell_runtime("Calls", None))
    recorded = {
        name: it | {"calls": [[round(at - began, 1), what] for at, what in calls[name]]}
        for name, it in CASES.items()
    }
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(it)}" for name, it in recorded.items())
    Path(os.environ["OUT"], "kubelet-times.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
