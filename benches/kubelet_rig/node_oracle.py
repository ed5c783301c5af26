"""Records what the real kubelet does to a Node that other clients write too. Only under run.sh.

Writes $OUT/kubelet-node.json, which belongs in tests/data. The tests give podstatus the same
existing Node and the same outside patches, and compare. It takes about two minutes:

    K8S_BIN=$(scripts/cluster-binaries) OUT=target/node-oracle \\
        PYTHON=$PWD/target/end-to-end/venv/bin/python benches/kubelet_rig/run.sh node_oracle
"""

import json
import os
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cluster import NODE, Cluster
from kubelet import Node
from processes import log

Json = dict[str, Any]

PATH = f"/api/v1/nodes/{NODE}"
ZONE = "topology.kubernetes.io/zone"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
ATTACH_DETACH = "volumes.kubernetes.io/controller-managed-attach-detach"
PROVIDED_IP = "alpha.kubernetes.io/provided-node-ip"
LABELS = {ZONE: "new", BETA_ZONE: "new", "example.com/pool": "agents"}
# The kubelet looks at its Node every second here, so it has had its say after this long.
SETTLE_SECONDS = 4
# These describe the machine that made the recording, and do not belong in it.
PRIVATE_INFO = ("machineID", "systemUUID", "bootID", "kernelVersion", "osImage")


def condition(kind: str, status: str, reason: str) -> Json:
    return {"type": kind, "status": status, "reason": reason}


def status(**fields: object) -> Json:
    return {"status": fields}


SILENT = [
    condition(kind, "Unknown", "NodeStatusUnknown")
    for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
]
CLOUDS_ADDRESSES = [
    {"type": "InternalIP", "address": "192.0.2.10"},
    {"type": "ExternalIP", "address": "203.0.113.7"},
    {"$patch": "replace"},
]
EARLIER_MACHINE = {
    "metadata": {
        "name": NODE,
        "labels": {
            "kubernetes.io/hostname": "earlier",
            "kubernetes.io/os": "windows",
            ZONE: "old",
            BETA_ZONE: "old",
            "example.com/pool": "theirs",
        },
        "annotations": {PROVIDED_IP: "192.0.2.99", "example.com/note": "theirs"},
    },
    "spec": {"unschedulable": True},
    "status": {
        "capacity": {"cpu": "64", "hugepages-16Gi": "32Gi", "example.com/gpu": "2"},
        "nodeInfo": {"machineID": "earlier"},
        "addresses": [{"type": "InternalIP", "address": "192.0.2.99"}],
        "conditions": [condition("NetworkUnavailable", "False", "RouteCreated"), *SILENT],
        "volumesAttached": [{"name": "kubernetes.io/csi/disk^1", "devicePath": ""}],
    },
}


@dataclass
class Scenario:
    """`patches` go to the subresource `status`, which takes labels and annotations too."""

    existing: Json | None = None
    flags: list[str] = field(default_factory=list)
    patches: dict[str, Json] = field(default_factory=dict)


SCENARIOS = {
    "created": Scenario(
        patches={
            "a resource is added": status(capacity={"example.com/port": "9"}),
            "its capacity falls": status(capacity={"example.com/port": "4"}),
            "its allocatable is edited": status(allocatable={"example.com/port": "1"}),
            "it is removed": status(capacity={"example.com/port": None}),
            "cpu is edited": status(capacity={"cpu": "99"}, allocatable={"cpu": "98"}),
            "huge pages are added": status(capacity={"hugepages-64Ki": "1Gi"}),
            "a problem is detected": status(conditions=[condition("Deadlock", "True", "Hung")]),
            "the node is marked": status(conditions=SILENT),
            "routes are lost": status(conditions=[condition("NetworkUnavailable", "True", "No")]),
            "a volume is attached": status(volumesAttached=[{"name": "v", "devicePath": "/d"}]),
            "addresses are edited": status(addresses=CLOUDS_ADDRESSES),
            "labels are edited": {
                "metadata": {
                    "labels": {
                        "kubernetes.io/os": "plan9",
                        "kubernetes.io/arch": None,
                        "kubernetes.io/hostname": "edited",
                        ZONE: "edited",
                    },
                    "annotations": {ATTACH_DETACH: None},
                }
            },
        }
    ),
    "adopted": Scenario(existing=EARLIER_MACHINE),
    "in a cloud": Scenario(
        flags=["--cloud-provider=external"],
        patches={
            "the cloud sets it up": {"metadata": {"labels": {ZONE: "clouds"}}}
            | status(addresses=CLOUDS_ADDRESSES),
            "the annotation is edited": {"metadata": {"annotations": {PROVIDED_IP: "192.0.2.99"}}},
            "the addresses are removed": status(addresses=None),
        },
    ),
    "adopted in a cloud": Scenario(existing=EARLIER_MACHINE, flags=["--cloud-provider=external"]),
}


class KubeletWithFlags(Node):
    def __init__(self, cluster: Cluster, flags: list[str]) -> None:
        labels = ",".join(f"{name}={value}" for name, value in LABELS.items())
        self.more_flags = [f"--node-labels={labels}", *flags]
        settings: dict[str, object] = {
            "nodeStatusUpdateFrequency": "1s",
            "nodeStatusReportFrequency": "5m",
        }
        super().__init__(cluster, "cri.py", settings)

    def start_kubelet(self) -> None:
        self.flags += self.more_flags
        super().start_kubelet()

    def stop(self) -> None:
        self.channel.close()
        self.processes.stop("kubelet")
        self.processes.stop("cri")
        self.cluster.api("DELETE", PATH)


def patch_status(cluster: Cluster, patch: Json) -> None:
    connection = cluster.connect()
    headers = {
        "Authorization": "Bearer " + cluster.token,
        "Content-Type": "application/strategic-merge-patch+json",
    }
    connection.request("PATCH", PATH + "/status?fieldManager=other", json.dumps(patch), headers)
    response = connection.getresponse()
    if response.status != 200:
        raise RuntimeError(f"{patch}: {response.status} {response.read(400)!r}")


def settled_node(cluster: Cluster) -> Json:
    """The Node without what differs from run to run."""
    time.sleep(SETTLE_SECONDS)
    node: Json = cluster.api("GET", PATH)
    node["status"]["nodeInfo"] |= dict.fromkeys(PRIVATE_INFO, "recorded")
    node["status"]["conditions"] = [
        {key: each[key] for key in ("type", "status")} for each in node["status"]["conditions"]
    ]
    metadata = {key: node["metadata"].get(key) for key in ("labels", "annotations")}
    return {"metadata": metadata, "spec": node["spec"], "status": node["status"]}


def record(cluster: Cluster, scenario: Scenario) -> Json:
    # Each kubelet starts as on a new machine. run.sh has put a tmpfs under this folder.
    shutil.rmtree("/var/lib/kubelet/device-plugins", ignore_errors=True)
    if scenario.existing:
        cluster.api("POST", "/api/v1/nodes?fieldManager=other", scenario.existing)
    kubelet = KubeletWithFlags(cluster, scenario.flags)
    steps = [{"name": "it registers", "patch": None, "node": settled_node(cluster)}]
    for name, patch in scenario.patches.items():
        patch_status(cluster, patch)
        steps.append({"name": name, "patch": patch, "node": settled_node(cluster)})
    kubelet.stop()
    return {"existing": scenario.existing, "steps": steps}


def main() -> None:
    cluster = Cluster()  # It exits unless run.sh has started us.
    recordings = {}
    for name, scenario in SCENARIOS.items():
        log(name)
        recordings[name] = record(cluster, scenario)
    text = json.dumps(recordings, separators=(",", ":"))
    Path(os.environ["OUT"], "kubelet-node.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
