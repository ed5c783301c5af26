"""Records the real kubelet as it takes random pods through random mishaps. Only under run.sh.

The seed fixes the pods and the mishaps, but not the timing. Writes $OUT/lifecycles-SEED.json.
"""

import argparse
import contextlib
import json
import os
import random
import time
from pathlib import Path

from cluster import NODE, PODS, Cluster
from kubelet import Node
from processes import log
from recording import AUDIT_RULE, Json, Recording

SECONDS, NODE_MISHAP_AT = 60, 25
POD_MISHAPS = [
    *("crash", "crash", "lose-running", "lose-running", "lose-exited"),
    *("sandbox-dies", "wipe", "outsider-ends", "delete"),
]
# What happens in the runtime while the kubelet is down.
NODE_MISHAPS = {"kubelet-restart": None, "reboot": "power-off", "reboot-wiped": "wipe"}
QUICK_RESTARTS: dict[str, object] = {
    "featureGates": {"KubeletCrashLoopBackOffMax": True},
    "crashLoopBackOff": {"maxContainerRestartPeriod": "2s"},
}


def probe(name: str, passes_after: int, failures: int) -> Json:
    command = ["probe", name, str(passes_after)]
    return {"exec": {"command": command}, "periodSeconds": 1, "failureThreshold": failures}


def random_spec(dice: random.Random) -> Json:
    def container(name: str, *runs: str) -> Json:
        env = [
            {"name": "FAKE_RUNS", "value": dice.choice(runs)},
            {"name": "FAKE_STOP", "value": dice.choice(["0:0", "1:0", "1:143"])},
        ]
        return {"name": name, "image": "registry.example/app:1.0", "env": env}

    def init(name: str) -> Json:
        if dice.random() < 0.6:
            return container(name, "1:0", "4:0", "2:1,2:0")
        probes = {"startupProbe": probe("startup", 3, 30)} if dice.random() < 0.5 else {}
        return container(name, "-", "-", "6:1,-") | probes | {"restartPolicy": "Always"}

    def regular(name: str) -> Json:
        probes = {"readinessProbe": probe("ready", 2, 1)} if dice.random() < 0.5 else {}
        return container(name, "-", "-", "8:0", "20:0", "5:1,8:0", "12:1") | probes

    return {
        "nodeName": NODE,
        "automountServiceAccountToken": False,
        "restartPolicy": dice.choice(["Always", "OnFailure", "OnFailure", "Never"]),
        "terminationGracePeriodSeconds": 3,
        "initContainers": [init(f"init-{i}") for i in range(dice.choice([0, 0, 1, 1, 2]))],
        "containers": [regular(f"app-{i}") for i in range(dice.choice([1, 1, 2]))],
        "activeDeadlineSeconds": dice.randint(5, 40) if dice.random() < 0.1 else None,
    }


class Shaker:
    def __init__(self, seed: int, pods: int) -> None:
        self.dice = random.Random(seed)
        self.specs = {f"s{seed}-{i}": random_spec(self.dice) for i in range(pods)}
        self.cluster = Cluster(AUDIT_RULE)
        self.recording = Recording(self.cluster)
        self.node = Node(self.cluster, "mortal_cri.py", QUICK_RESTARTS)

    def plan(self, node_mishap: str | None) -> list[tuple[float, str, str]]:
        """When, what, and to which pod."""
        plan: list[tuple[float, str, str]] = []
        if node_mishap:
            plan.append((NODE_MISHAP_AT, node_mishap, ""))
        for i, name in enumerate(self.specs):
            plan += [(i * 0.5, "create", name), (SECONDS + i * 0.2, "delete", name)]
            for _ in range(self.dice.randint(0, 2)):
                at = self.dice.uniform(i * 0.5 + 2, SECONDS - 15)
                plan.append((at, self.dice.choice(POD_MISHAPS), name))
        return sorted(plan)

    def in_runtime(self, what: str, pod: str | None) -> None:
        pick, code = self.dice.randrange(6), self.dice.choice([0, 1, 137])
        self.node.tell_runtime("Mishap", {"what": what, "pod": pod, "pick": pick, "code": code})

    def bring_about(self, what: str, name: str) -> None:
        api, path = self.cluster.api, f"{PODS}/{name}"
        if what == "create":
            api("POST", PODS, {"metadata": {"name": name}, "spec": self.specs[name]})
        elif what == "delete":
            with contextlib.suppress(RuntimeError):  # It may be gone already.
                api("DELETE", path)
        elif what == "outsider-ends":
            ends = ["Succeeded", "Failed"]
            status = {"phase": self.dice.choice(ends), "reason": "Outsider"}
            with contextlib.suppress(RuntimeError):
                if api("GET", path)["status"]["phase"] not in ends:
                    api("PATCH", path + "/status", {"status": status})
        elif what in NODE_MISHAPS:
            self.cluster.processes.stop("kubelet")
            if meanwhile := NODE_MISHAPS[what]:
                self.in_runtime(meanwhile, None)
            self.node.start_kubelet()
        else:
            self.in_runtime(what, name)

    def run(self, node_mishap: str | None) -> dict[str, list[Json]]:
        began = time.monotonic()
        for at, what, name in self.plan(node_mishap):
            time.sleep(max(0, began + at - time.monotonic()))
            self.bring_about(what, name)
        if not self.cluster.processes.wait(lambda: not self.cluster.watch.present, 30):
            log("the kubelet has not deleted", *sorted(self.cluster.watch.present))
        # The audit log and the recording's own watch may lag a little.
        time.sleep(2)
        return self.recording.lifecycles()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--pods", type=int, default=30, choices=range(1, 81), metavar="1..80")
    parser.add_argument("--node", choices=NODE_MISHAPS, help="a mishap of the whole node")
    options = parser.parse_args()
    lifecycles = Shaker(options.seed, options.pods).run(options.node)
    path = Path(os.environ["OUT"], f"lifecycles-{options.seed}.json")
    path.write_text(json.dumps(lifecycles, separators=(",", ":")))
    log(len(lifecycles), "lifecycles,", sum(map(len, lifecycles.values())), "versions, in", path)


if __name__ == "__main__":
    main()
