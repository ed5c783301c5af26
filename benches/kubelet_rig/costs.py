"""Compares CPU time, with the writers taking short turns on one server.

On a shared machine, the CPU time of the same work drifts by a third within minutes. So a ratio of
two long runs, one after the other, does not repeat. Here every writer is alive at once on a node of
its own, and each round gives each one a turn of a few seconds, in a new order. The drift then hits
all alike. Rounds go on until every ratio is known to within the plan's margin.
"""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from agent import Agent
from cluster import NODE, Cluster
from kubelet import RunningKubelet
from lives import Controller, Nobody
from meter import Meter, idle_cores
from plan import FLOOR, KUBELET, NOBODY, OURS, Plan, Transport
from processes import log
from ratios import Ratio, server_cpu_a_life, writer_cpu_a_write
from results import Measurement, Results
from writer import Runner

PATIENCE_S = 120


def node_of(writer: str) -> str:
    """The kubelet takes its node's name from the host's."""
    return NODE if writer == KUBELET else f"node-{writer}"


class Turns:
    def __init__(self, cluster: Cluster, results: Results, program: Path) -> None:
        self.cluster, self.results, self.program = cluster, results, program
        self.plan: Plan = results.plan
        self.random = random.Random(0)

    def agent(self, writer: str, runs_new_pods: bool) -> Agent:
        node = node_of(writer)
        return Agent(
            self.cluster, self.plan, self.program, writer, Transport(), runs_new_pods, node
        )

    def rounds(
        self, scenario: str, writers: Sequence[str], ratio: Callable[[str], Ratio | None]
    ) -> Iterator[str]:
        """Whose turn it is. The caller adds each turn's measurement to the results."""
        for number in range(1, self.plan.most_rounds + 1):
            yield from self.random.sample(writers, len(writers))
            ratios = {each: found for each in writers if each in OURS and (found := ratio(each))}
            log(f"{scenario}, round {number}:", *(f"{who} {it}" for who, it in ratios.items()))
            is_known = all(each.is_within(self.plan.margin) for each in ratios.values())
            if is_known and number >= self.plan.fewest_rounds:
                return

    def lives(self, writers: Sequence[str], scenarios: Sequence[str]) -> Iterator[Measurement]:
        """What a pod's start, or its whole life, costs the server."""
        # With a delay, the kubelet falls behind and skips statuses, which would flatter it.
        self.cluster.set_round_trip(0)
        runners = {writer: self.runner(writer) for writer in writers}
        idle = idle_cores(self.cluster, self.plan.long_idle_s)
        for scenario in scenarios:
            # The first turn pays for connections, caches and the kubelet's first image pull.
            for writer, runner in runners.items():
                self.turn_of_lives(scenario, writer, runner, idle)

            def ratio(writer: str, scenario: str = scenario) -> Ratio | None:
                return server_cpu_a_life(self.results, scenario, writer)

            for writer in self.rounds(scenario, writers, ratio):
                yield self.turn_of_lives(scenario, writer, runners[writer], idle)
        for runner in runners.values():
            runner.stop()

    def runner(self, writer: str) -> Runner:
        if writer == KUBELET:
            return RunningKubelet(self.cluster, self.plan)
        if writer == NOBODY:
            return Nobody()
        return self.agent(writer, runs_new_pods=True)

    def turn_of_lives(self, scenario: str, writer: str, runner: Runner, idle: float) -> Measurement:
        node = node_of(writer)
        meter = Meter(self.cluster, runner, idle, node)
        samples, lives = Controller(self.cluster, self.plan, runner, node).take_turn(scenario)
        cost = meter.read()
        if self.cluster.watch.present:
            # What the node has to say about pods that vanish is in nobody's turn.
            self.cluster.remove_all_pods()
            self.cluster.await_silence(node, runner.silence_s)
        return Measurement(writer, scenario, None, samples, cost, lives)

    def writes(self, writers: Sequence[str]) -> Iterator[Measurement]:
        """What one write costs the writer's own process, beside a bare apply."""
        self.cluster.set_round_trip(0)
        numbers = range(self.plan.writes_a_turn)
        pods = {writer: [f"{writer}-{number}" for number in numbers] for writer in writers}
        agents = {}
        for writer in writers:
            self.cluster.create(pods[writer], node_of(writer))
            agents[writer] = self.agent(writer, runs_new_pods=False)
            self.await_readiness(pods[writer], True)
        idle = idle_cores(self.cluster, self.plan.idle_s)

        def ratio(writer: str) -> Ratio | None:
            return writer_cpu_a_write(self.results, writer, FLOOR)

        for writer in self.rounds("write", writers, ratio):
            meter = Meter(self.cluster, agents[writer], idle, node_of(writer))
            for ready in False, True:
                agents[writer].set_ready(pods[writer], ready)
                self.await_readiness(pods[writer], ready)
                # The last answers, and their watch events, are still on their way to the writer.
                time.sleep(0.1)
            yield Measurement(writer, "write", None, [], meter.read())
        for agent in agents.values():
            agent.stop()
        self.cluster.remove_all_pods()

    def await_readiness(self, pods: Sequence[str], ready: bool) -> None:
        def holds() -> bool:
            return all(self.cluster.watch.is_ready(pod) == ready for pod in pods)

        self.cluster.processes.require(f"Ready={ready}", holds, PATIENCE_S)
