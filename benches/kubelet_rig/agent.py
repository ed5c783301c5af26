"""The Rust agent of benches/end_to_end, running one of its writers."""

import json
import select
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cluster import NODE, Cluster
from plan import Plan, Transport

ANSWER_PATIENCE_S = 30
# For a restarted writer to come to rest.
RESTART_PAUSE_S = 0.3


class Agent:
    silence_s = 0.3

    def __init__(
        self,
        cluster: Cluster,
        plan: Plan,
        program: Path,
        name: str,
        transport: Transport,
        runs_new_pods: bool = False,
        node: str = NODE,
    ) -> None:
        self.processes, self.program, self.name = cluster.processes, program, name
        self.patience_s, self.is_cold = plan.patience_s, transport.cold
        self.has_restarted = False
        self.published: dict[str, float] = {}
        self.settings = {
            "writer": name,
            "kubeconfig": str(cluster.kubeconfigs[node]),
            "node": node,
            "per_second": plan.per_second,
            "burst": plan.burst,
            "max_in_flight": transport.max_in_flight,
            "nodelay": transport.nodelay,
            "runs_new_pods": runs_new_pods,
        }
        self.start(publishes=True)

    def start(self, publishes: bool) -> None:
        settings = json.dumps(self.settings | {"publishes_at_start": publishes})
        self.processes.start(self.name, self.program, "--agent", settings, answers=True)
        self.answer()

    def answer(self) -> Any:
        pipe = self.processes.running[self.name].stdout
        assert pipe
        if select.select([pipe], [], [], ANSWER_PATIENCE_S)[0] and (line := pipe.readline()):
            return json.loads(line)
        sys.exit(f"{self.name} did not answer; see {self.processes.logs / self.name}.log")

    def change(self, pods: Sequence[str], change: str, every_s: float | None = None) -> None:
        command = {"pods": list(pods), "change": change, "every_seconds": every_s}
        self.processes.tell(self.name, json.dumps(command))
        self.published.update(dict.fromkeys(pods, self.answer()))

    def moments(self) -> dict[str, list[float]]:
        self.processes.tell(self.name, "moments")
        moments: dict[str, list[float]] = self.answer()
        return moments

    def prepare(self) -> None:
        if self.is_cold:
            self.restart()

    def restart(self) -> None:
        """The new process sends no status until it is told to, which would open connections."""
        self.stop()
        self.start(publishes=False)
        self.has_restarted = True
        time.sleep(RESTART_PAUSE_S)

    def set_ready(self, pods: Sequence[str], ready: bool) -> None:
        self.change(pods, "ready" if ready else "not-ready")

    def changed_at(self, pods: Sequence[str]) -> dict[str, float]:
        return {pod: self.published[pod] for pod in pods}

    def flap(self, pods: Sequence[str], period_s: float) -> None:
        self.change(pods, "flip", period_s)

    def cpu_seconds(self) -> float | None:
        return None if self.has_restarted else self.processes.cpu_seconds(self.name)

    def stop(self) -> None:
        self.processes.stop(self.name)
