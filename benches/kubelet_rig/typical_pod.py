"""A pod as a Deployment makes one: two containers with env, probes, mounts and resources."""

from typing import Any

Json = dict[str, Any]

CONTAINERS = ["app", "sidecar"]
RESOURCES = {
    "limits": {"cpu": "500m", "memory": "256Mi"},
    # Small, so that a kubelet on two cores admits every pod.
    "requests": {"cpu": "1m", "memory": "1Mi"},
}
MOUNTS = [{"name": "data", "mountPath": "/data"}, {"name": "scratch", "mountPath": "/tmp"}]
READINESS = {"exec": {"command": ["probe"]}, "periodSeconds": 1, "failureThreshold": 1}
TIME = "2025-01-01T00:00:00Z"


def typical_pod(name: str, node: str) -> Json:
    def container(name: str, port: int) -> Json:
        return {
            "name": name,
            "image": f"example.test/{name}:1.0",
            "env": [{"name": f"SETTING_{at}", "value": f"value-{at}"} for at in range(6)],
            "ports": [{"containerPort": port}],
            # It never runs: the fake runtime has one answer for all of a pod's probes.
            "livenessProbe": {"exec": {"command": ["alive"]}, "initialDelaySeconds": 86400},
            "resources": RESOURCES,
            "volumeMounts": MOUNTS,
        }

    app, sidecar = (container(name, 8080 + at) for at, name in enumerate(CONTAINERS))
    spec = {
        "nodeName": node,
        "automountServiceAccountToken": False,
        "containers": [app | {"readinessProbe": READINESS}, sidecar],
        "volumes": [{"name": mount["name"], "emptyDir": {}} for mount in MOUNTS],
    }
    labels = {"app": "web", "pod-template-hash": "5d4f8c7b9"}
    return {"metadata": {"name": name, "labels": labels}, "spec": spec}


def short_lived_pod(name: str, node: str, run_s: int | None, pull_s: int | None) -> Json:
    """Ready once it has started.

    With `run_s` it is a Job's, and succeeds after that long. With `pull_s` it has an image of its
    own, which takes that long to pull.
    """
    pod = typical_pod(name, node)
    script = {"FAKE_RUNS": f"{run_s}:0" if run_s else "-", "FAKE_STOP": "0:0"}
    for container in pod["spec"]["containers"]:
        container.pop("readinessProbe", None)
        container["env"] += [{"name": key, "value": value} for key, value in script.items()]
    if run_s:
        pod["spec"]["restartPolicy"] = "Never"
        pod["metadata"]["annotations"] = {"runs-for": str(run_s)}
    if pull_s:
        pod["spec"]["containers"][0]["image"] = f"example.test/app:slow-{pull_s}-{name}"
        pod["metadata"]["annotations"] = {"pulls-for": str(pull_s)}
    return pod


def typical_status(ready: bool) -> Json:
    def condition(kind: str) -> Json:
        found = {"type": kind, "status": "True", "lastTransitionTime": TIME}
        if kind.endswith("Ready") and not ready:
            message = "containers with unready status: [app]"
            found |= {"status": "False", "reason": "ContainersNotReady", "message": message}
        return found

    def container(name: str) -> Json:
        return {
            "name": name,
            "image": f"example.test/{name}:1.0",
            "imageID": f"example.test/{name}@sha256:{'a' * 64}",
            "containerID": f"containerd://{'b' * 64}",
            "ready": ready or name != "app",
            "started": True,
            "restartCount": 0,
            "state": {"running": {"startedAt": TIME}},
            "allocatedResources": RESOURCES["requests"],
            "resources": RESOURCES,
            "volumeMounts": MOUNTS,
        }

    kinds = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
    return {
        "phase": "Running",
        "startTime": TIME,
        "hostIP": "10.0.0.1",
        "hostIPs": [{"ip": "10.0.0.1"}],
        "podIP": "10.1.0.7",
        "podIPs": [{"ip": "10.1.0.7"}],
        "conditions": [condition(kind) for kind in kinds],
        "containerStatuses": [container(name) for name in CONTAINERS],
    }
