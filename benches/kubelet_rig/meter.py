"""What a scenario costs: requests, from the audit log, and CPU time."""

import time
from collections import Counter
from typing import Any

from cluster import NODE, Cluster, user_of
from results import Cost
from writer import Process


def describe(record: dict[str, Any]) -> str:
    """Such as "patch pods/status 200"."""
    target = record.get("objectRef", {})
    resource = "/".join(target[part] for part in ("resource", "subresource") if part in target)
    return f"{record['verb']} {resource or 'other'} {record.get('responseStatus', {}).get('code')}"


def idle_cores(cluster: Cluster, seconds: float) -> float:
    """What the server uses while nothing is written."""
    before = cluster.processes.cpu_seconds("apiserver")
    time.sleep(seconds)
    return (cluster.processes.cpu_seconds("apiserver") - before) / seconds


class Meter:
    """Counts one node's requests, and the CPU time, from when it is made."""

    def __init__(self, cluster: Cluster, writer: Process, idle: float, node: str = NODE) -> None:
        self.cluster, self.writer, self.idle_cores, self.user = cluster, writer, idle, user_of(node)
        cluster.audit()
        cluster.watch.out_of_order, cluster.watch.longest_gap_s = 0, 0
        self.began, self.server_before = time.monotonic(), self.server_seconds()
        self.writer_before = writer.cpu_seconds() or 0

    def server_seconds(self) -> float:
        return self.cluster.processes.cpu_seconds("apiserver")

    def read(self) -> Cost:
        seconds, server = time.monotonic() - self.began, self.server_seconds() - self.server_before
        writer, watch = self.writer.cpu_seconds(), self.cluster.watch
        # A watch has two records. It is counted when it opens.
        records = [
            record
            for record in self.cluster.audit()
            if record["user"]["username"] == self.user
            and (record["verb"] != "watch" or record["stage"] == "ResponseStarted")
        ]
        return Cost(
            seconds=round(seconds, 3),
            requests=dict(Counter(map(describe, records))),
            server_cpu_s=round(server, 4),
            server_idle_cpu_s=round(self.idle_cores * seconds, 4),
            writer_cpu_s=None if writer is None else round(writer - self.writer_before, 5),
            out_of_order=watch.out_of_order,
            watch_gap_ms=round(1000 * watch.longest_gap_s, 2),
            left_stale=sum(map(watch.is_stale, list(watch.present))),
        )
