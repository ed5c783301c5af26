"""Every version of every pod, and who wrote it."""

from collections import defaultdict
from typing import Any

from cluster import NODE_USER, Cluster
from watch import Watch

Json = dict[str, Any]

# The answers' bodies name the version that each request made.
AUDIT_RULE = {"level": "RequestResponse", "resources": [{"resources": ["pods", "pods/*"]}]}


class Recording(Watch):
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.versions: defaultdict[str, list[tuple[float, str, Json]]] = defaultdict(list)
        super().__init__(cluster.open_watch)

    def record(self, kind: str, pod: Json) -> None:
        pod["metadata"].pop("managedFields", None)
        self.versions[pod["metadata"]["name"]].append((self.last_event_at, kind, pod))

    def lifecycles(self) -> dict[str, list[Json]]:
        authors: dict[str, str] = {}
        deleted_by_kubelet: set[str] = set()
        for request in sorted(self.cluster.audit(), key=lambda each: each["stageTimestamp"]):
            by = "kubelet" if request["user"]["username"] == NODE_USER else "other"
            answer = request.get("responseObject", {})
            if request["verb"] in ("get", "list", "watch") or answer.get("kind") != "Pod":
                continue
            # A write that changes nothing answers with an earlier write's version.
            authors.setdefault(answer["metadata"]["resourceVersion"], by)
            if (by, request["verb"]) == ("kubelet", "delete"):
                deleted_by_kubelet.add(answer["metadata"]["name"])

        def author(pod: Json) -> str:
            # One DELETE makes two events, and its answer names only one of their versions.
            metadata = pod["metadata"]
            is_last = metadata.get("deletionGracePeriodSeconds") == 0
            guess = "kubelet" if is_last and metadata["name"] in deleted_by_kubelet else "other"
            return authors.get(metadata["resourceVersion"], guess)

        return {
            name: [
                {"ms": round((at - seen[0][0]) * 1000), "type": kind, "by": author(pod), "pod": pod}
                for at, kind, pod in seen
            ]
            for name, seen in self.versions.items()
        }
