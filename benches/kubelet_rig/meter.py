"""What a scenario costs: requests, from the audit log, and CPU time."""

import time
from collections import Counter
from typing import Any

from cluster import Cluster
from results import Cost
from writer import Process


def describe(record: dict[str, Any]) -> str:
    """Such as "patch pods/status 200"."""
    target = record.get("objectRef", {})
    resource = "/".join(target[part] for part in ("resource", "subresource") if part in target)
    return f"{record['verb']} {resource or 'other'} {record.get('responseStatus', {}).get('code')}"


class Meter:
    """Made on a quiet node, where it first finds what the server uses when nothing is written."""

    def __init__(self, cluster: Cluster, writer: Process, idle_s: float) -> None:
        self.cluster, self.writer = cluster, writer
        before = self.server_seconds()
        time.sleep(idle_s)
        self.idle_cores = (self.server_seconds() - before) / idle_s
        self.reset()

    def server_seconds(self) -> float:
        return self.cluster.processes.cpu_seconds("apiserver")

    def reset(self) -> None:
        self.cluster.audit()
        self.cluster.watch.out_of_order = self.cluster.watch.interruptions = 0
        self.began, self.server_before = time.monotonic(), self.server_seconds()
        self.writer_before = self.writer.cpu_seconds() or 0

    def read(self) -> Cost:
        seconds, server = time.monotonic() - self.began, self.server_seconds() - self.server_before
        writer, watch = self.writer.cpu_seconds(), self.cluster.watch
        # A watch has two records. It is counted when it opens.
        records = [
            record
            for record in self.cluster.audit()
            if record["verb"] != "watch" or record["stage"] == "ResponseStarted"
        ]
        return Cost(
            seconds=round(seconds, 3),
            requests=dict(Counter(map(describe, records))),
            server_cpu_s=round(server, 4),
            server_idle_cpu_s=round(self.idle_cores * seconds, 4),
            writer_cpu_s=None if writer is None else round(writer - self.writer_before, 5),
            out_of_order=watch.out_of_order,
            watch_interruptions=watch.interruptions,
            left_stale=sum(map(watch.is_stale, list(watch.present))),
        )
