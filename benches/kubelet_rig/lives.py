"""Pods' whole lives. The rig is their controller: it creates them, and deletes those that end."""

import time
from collections.abc import Callable

from cluster import NODE, PODS, Cluster
from plan import Plan
from results import Lives, Sample
from typical_pod import short_lived_pod
from watch import Event
from writer import Runner

POLL_S = 0.01
PATIENCE_S = 180


class Nobody:
    """No node at all. What the server spends then is the cost of the controller's own requests."""

    def moments(self) -> dict[str, list[float]]:
        return {}

    def cpu_seconds(self) -> None:
        return None

    def stop(self) -> None:
        pass


class Controller:
    def __init__(self, cluster: Cluster, plan: Plan, runner: Runner) -> None:
        self.cluster, self.watch, self.plan, self.runner = cluster, cluster.watch, plan, runner
        self.connection = cluster.connect()
        self.pods: list[str] = []
        self.living: set[str] = set()

    def run(self, name: str) -> tuple[list[Sample], Lives]:
        """The waits for Ready, and the rest."""
        self.pods = []
        rate = None
        if name == "churn":
            rate = self.one_after_another()
        else:
            self.at_a_steady_rate(name)
        # Whatever the node still has to say about these pods is part of their cost.
        quiet_s = self.plan.linger_s + 1
        self.cluster.processes.require(
            "quiet", lambda: time.time() - self.watch.last_event_at > quiet_s, PATIENCE_S
        )
        ready = self.waits(0, lambda event: event.ready)
        return ready, Lives(len(self.pods), rate, self.waits(1, lambda event: event.ended))

    def at_a_steady_rate(self, name: str) -> None:
        """Slowly enough that no writer's budget merges its writes."""
        began, run_s = time.monotonic(), self.plan.job_s if name == "job" else None
        while len(self.pods) < self.plan.lives:
            if time.monotonic() >= began + len(self.pods) / self.plan.lives_a_second:
                self.create(name, run_s)
            self.reap()
        self.finish()

    def one_after_another(self) -> float:
        """Keeps a fixed number alive. Returns the lives a second, once the first burst is spent."""
        counts_from = time.monotonic() + self.plan.churn_lead_s
        ended = 0
        while (now := time.monotonic()) < counts_from + self.plan.churn_s:
            if len(self.living) < self.plan.lives_at_once:
                self.create("churn", self.plan.job_s)
            reaped = self.reap()
            ended += reaped if now >= counts_from else 0
        self.finish()
        return ended / self.plan.churn_s

    def create(self, prefix: str, run_s: int | None) -> None:
        name = f"{prefix}-{len(self.pods):04}"
        # An earlier writer had a pod of this name.
        self.watch.events.pop(name, None)
        self.cluster.send(self.connection, "POST", PODS, short_lived_pod(name, NODE, run_s)).read()
        self.pods.append(name)
        if run_s:
            self.living.add(name)

    def reap(self) -> int:
        time.sleep(POLL_S)
        is_run = not isinstance(self.runner, Nobody)
        over = [pod for pod in self.living if not is_run or self.watch.has_ended(pod)]
        for pod in over:
            path = f"{PODS}/{pod}" + ("" if is_run else "?gracePeriodSeconds=0")
            self.cluster.send(self.connection, "DELETE", path).read()
            self.living.remove(pod)
        return len(over)

    def finish(self) -> None:
        def is_done() -> bool:
            self.reap()
            lasting = self.watch.present.intersection(self.pods)
            is_run = not isinstance(self.runner, Nobody)
            return not self.living and (not is_run or all(map(self.watch.is_ready, lasting)))

        self.cluster.processes.require("the last lives", is_done, PATIENCE_S)

    def waits(self, moment: int, arrived: Callable[[Event], bool]) -> list[Sample]:
        """A writer may skip Ready for a pod that has ended by its turn, and that is no sample."""
        moments = self.runner.moments()
        began = {
            pod: moments[pod][moment] for pod in self.pods if len(moments.get(pod, [])) > moment
        }
        ends = ((at, self.watch.first(pod, at, arrived)) for pod, at in began.items())
        return [Sample(round((end - at) * 1000, 2), False) for at, end in ends if end]
