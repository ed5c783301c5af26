"""The real kubelet on the fake runtime, driven through its readiness probes."""

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import grpc

from cluster import HERE, NODE, NODE_ADDRESS, Cluster, write_json
from plan import Plan
from watch import is_ready
from wire import encode


def configuration(endpoint: str, root: Path) -> dict[str, object]:
    """What lets the kubelet run without a real node."""
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": endpoint,
        "address": "127.0.0.1",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "makeIPTablesUtilChains": False,
        "failSwapOn": False,
        "failCgroupV1": False,
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "evictionHard": {"memory.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": False,
        "volumePluginDir": str(root / "volume-plugins"),
        "resolvConf": "",
        "clusterDNS": ["10.96.0.10"],
        "clusterDomain": "cluster.local",
    }


class Node:
    """The kubelet and a fake runtime, which is the script named `runtime`."""

    def __init__(self, cluster: Cluster, runtime: str, settings: dict[str, object]) -> None:
        self.cluster, self.processes = cluster, cluster.processes
        root = Path(tempfile.mkdtemp(dir="/var/lib"))
        socket = root / "cri.sock"
        self.processes.start("cri", sys.executable, HERE / runtime, socket)
        self.processes.require("the runtime", socket.exists, 60)
        self.channel = grpc.insecure_channel(f"unix://{socket}")
        config = write_json("kubelet.json", configuration(f"unix://{socket}", root) | settings)
        self.flags = [
            f"--config={config}",
            f"--kubeconfig={cluster.kubeconfig}",
            f"--root-dir={root}",
            f"--node-ip={NODE_ADDRESS}",
        ]
        self.start_kubelet()
        self.processes.require("the node", self.is_ready, 60)

    def start_kubelet(self) -> None:
        self.processes.start("kubelet", self.cluster.binaries / "kubelet", *self.flags)

    def is_ready(self) -> bool:
        node = self.cluster.find(f"/api/v1/nodes/{NODE}")
        return bool(node) and is_ready(node)

    def tell_runtime(self, method: str, order: object) -> bytes:
        """Calls one of the rig's own RPCs."""
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        call = self.channel.unary_unary(f"/rig.Control/{method}")
        return call(encode({1: json.dumps(order)}), timeout=30)


class Measured(Node):
    """With the plan's budget."""

    def __init__(self, cluster: Cluster, plan: Plan, runtime: str) -> None:
        settings: dict[str, object] = {
            "kubeAPIQPS": plan.per_second,
            "kubeAPIBurst": plan.burst,
            "maxPods": max(plan.small_node, plan.large_node),
            # Each failed probe is an Event, whose cost to the server would be billed to statuses.
            "eventRecordQPS": 1,
            "eventBurst": 1,
            # Or one slow start would wait for the image of another.
            "serializeImagePulls": False,
            "registryPullQPS": 0,
        }
        super().__init__(cluster, runtime, settings)

    def cpu_seconds(self) -> None:
        return None

    def stop(self) -> None:
        self.channel.close()
        self.processes.stop("kubelet")
        self.processes.stop("cri")
        # Or the next kubelet would seem Ready before it had started.
        self.cluster.api("DELETE", f"/api/v1/nodes/{NODE}")


class RunningKubelet(Measured):
    """Its containers end by themselves."""

    # It looks at its containers once a second.
    silence_s = 2.2

    def __init__(self, cluster: Cluster, plan: Plan) -> None:
        super().__init__(cluster, plan, "mortal_cri.py")

    def moments(self) -> dict[str, list[float]]:
        moments: dict[str, list[float]] = json.loads(self.tell_runtime("Moments", None))
        return moments


class Kubelet(Measured):
    def __init__(self, cluster: Cluster, plan: Plan, pods: Sequence[str]) -> None:
        super().__init__(cluster, plan, "cri.py")
        self.patience_s = plan.kubelet_patience_s
        self.wanted: dict[str, bool] = {}
        cluster.create(pods)

    def probe(self, pods: Sequence[str], answer: float | None) -> dict[str, tuple[bool, float]]:
        reply = self.tell_runtime("Probe", {"pods": list(pods), "answer": answer})
        answers: dict[str, tuple[bool, float]] = json.loads(reply)
        return answers

    def prepare(self) -> None:
        pass

    def set_ready(self, pods: Sequence[str], ready: bool) -> None:
        self.wanted.update(dict.fromkeys(pods, ready))
        self.probe(pods, ready)

    def changed_at(self, pods: Sequence[str]) -> dict[str, float]:
        """The probe's answer starts the clock, so the wait for the next probe is not counted."""

        def all_asked() -> bool:
            answers = self.probe(pods, None)
            return all(answers[pod][0] == self.wanted[pod] for pod in pods)

        self.processes.require("the kubelet's probes", all_asked, 60)
        return {pod: at for pod, (_, at) in self.probe(pods, None).items()}

    def flap(self, pods: Sequence[str], period_s: float) -> None:
        self.probe(pods, period_s)
