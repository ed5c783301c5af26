"""Pods' whole lives. The rig is their controller: it creates them, and deletes those that end."""

import itertools
import time
from collections.abc import Callable

from cluster import PODS, Cluster
from plan import Plan
from results import Lives, Sample
from typical_pod import short_lived_pod
from watch import Event
from writer import Runner

POLL_S = 0.01
PATIENCE_S = 180
# Beyond a pod's own delays, enough for the slowest writer to start it and fall silent.
TURN_SLACK_S = 1

# No two pods of a run share a name.
NUMBERS = itertools.count()


class Nobody:
    """No node at all. What the server spends then is the cost of the controller's own requests."""

    silence_s = 0.0

    def moments(self) -> dict[str, list[float]]:
        return {}

    def cpu_seconds(self) -> None:
        return None

    def stop(self) -> None:
        pass


class Controller:
    """For one turn, or one spell of churn."""

    def __init__(self, cluster: Cluster, plan: Plan, runner: Runner, node: str) -> None:
        self.cluster, self.watch, self.plan, self.runner = cluster, cluster.watch, plan, runner
        self.node, self.connection = node, cluster.connect()
        self.pods: list[str] = []
        self.living: set[str] = set()

    def take_turn(self, scenario: str) -> tuple[list[Sample], Lives]:
        """Starts pods slowly enough that no writer's budget merges its writes."""
        run_s = self.plan.job_s if scenario == "job" else None
        pull_s = self.plan.pull_s if scenario == "slow-start" else None
        began = time.monotonic()
        while len(self.pods) < self.plan.lives_a_turn:
            if time.monotonic() >= began + len(self.pods) / self.plan.lives_a_second:
                self.create(run_s, pull_s)
            self.reap()
        # Turns of about one length, so that an error in the server's idle use cancels out.
        ends_at = time.monotonic() + (run_s or 0) + (pull_s or 0) + TURN_SLACK_S
        self.finish()
        time.sleep(max(0, ends_at - time.monotonic()))
        return self.outcome(None)

    def churn(self) -> tuple[list[Sample], Lives]:
        """Keeps a fixed number alive. The lives a second count once the first burst is spent."""
        counts_from = time.monotonic() + self.plan.churn_lead_s
        ended = 0
        while (now := time.monotonic()) < counts_from + self.plan.churn_s:
            if len(self.living) < self.plan.lives_at_once:
                self.create(self.plan.job_s, None)
            reaped = self.reap()
            ended += reaped if now >= counts_from else 0
        self.finish()
        return self.outcome(ended / self.plan.churn_s)

    def outcome(self, lives_a_second: float | None) -> tuple[list[Sample], Lives]:
        """The waits for Ready, and the rest."""
        ready = self.waits(0, lambda event: event.ready)
        endings = self.waits(1, lambda event: event.ended)
        return ready, Lives(len(self.pods), lives_a_second, endings)

    def create(self, run_s: int | None, pull_s: int | None) -> None:
        name = f"life-{next(NUMBERS):05}"
        pod = short_lived_pod(name, self.node, run_s, pull_s)
        self.cluster.send(self.connection, "POST", PODS, pod).read()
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
            has_seen_all = all(pod in self.watch.events for pod in self.pods)
            lasting = self.watch.present.intersection(self.pods)
            is_run = not isinstance(self.runner, Nobody)
            have_started = not is_run or all(map(self.watch.is_ready, lasting))
            return has_seen_all and have_started and not self.living

        self.cluster.processes.require("the last lives", is_done, PATIENCE_S)
        # Whatever the node still has to say about these pods is part of their cost.
        self.cluster.await_silence(self.node, self.runner.silence_s)

    def waits(self, moment: int, arrived: Callable[[Event], bool]) -> list[Sample]:
        """A writer may skip Ready for a pod that has ended by its turn, and that is no sample."""
        moments = self.runner.moments()
        began = {
            pod: moments[pod][moment] for pod in self.pods if len(moments.get(pod, [])) > moment
        }
        ends = ((at, self.watch.first(pod, at, arrived)) for pod, at in began.items())
        return [Sample(round((end - at) * 1000, 2), False) for at, end in ends if end]
