"""Measures the writers on one API server, into $OUT/results.json. Only under run.sh."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import environment
import options
from agent import Agent
from cluster import NODE, Cluster
from costs import Turns, node_of
from kubelet import Kubelet, RunningKubelet
from lives import Controller
from meter import Meter, idle_cores
from plan import (
    ALL_WRITERS,
    GROUPS,
    KUBELET,
    LIFE_SCENARIOS,
    LIFE_WRITERS,
    NOBODY,
    PODSTATUS,
    QUICK,
    SCENARIOS,
    SMALL_GROUP,
    TRANSPORT_SCENARIOS,
    TRANSPORTS,
    WRITE_WRITERS,
    Plan,
    Transport,
)
from processes import log
from results import Measurement, Pool, Results
from scenarios import Scenarios
from writer import Runner, Writer


class Stint(NamedTuple):
    """One writer's life, on pods of its own."""

    writer: str
    scenarios: Sequence[str]
    transport: Transport


def stints(chosen: Namespace) -> Iterator[Stint]:
    if chosen.transport:
        scenarios = [name for name in TRANSPORT_SCENARIOS if name in chosen.scenarios]
        yield from (Stint(PODSTATUS, scenarios, transport) for transport in TRANSPORTS)
        return
    applies = SCENARIOS | {"churn": LIFE_WRITERS}
    for writer in (writer for writer in ALL_WRITERS if writer in chosen.writers):
        for group in (*GROUPS, ("churn",)):
            scenarios = [n for n in group if n in chosen.scenarios and writer in applies[n]]
            yield Stint(writer, scenarios, Transport(chosen.max_in_flight))


def measure(cluster: Cluster, plan: Plan, stint: Stint, chosen: Namespace) -> Iterator[Measurement]:
    count = plan.small_node if stint.scenarios[0] in SMALL_GROUP else plan.large_node
    pods = [f"pod-{number:03}" for number in range(count)]
    # New pods, so that no writer pays for the managed fields of the one before it. The first
    # statuses are not timed, and leave each writer with the connections that it chose to open.
    writer: Writer
    if stint.writer == KUBELET:
        # It has one connection whatever the delay, and is ready much sooner without any.
        cluster.set_round_trip(0)
        writer = Kubelet(cluster, plan, pods)
    else:
        cluster.set_round_trip(plan.round_trip_ms)
        cluster.create(pods)
        writer = Agent(cluster, plan, chosen.agent, stint.writer, stint.transport)
    scenarios = Scenarios(cluster, plan, writer, pods)
    scenarios.await_readiness(pods, True)
    scenarios.settle()
    cluster.set_round_trip(plan.round_trip_ms)
    idle = idle_cores(cluster, plan.long_idle_s if stint.writer == KUBELET else plan.idle_s)
    for name in stint.scenarios:
        meter = Meter(cluster, writer, idle)
        samples = scenarios.run(name)
        transport = stint.transport if chosen.transport else None
        yield Measurement(stint.writer, name, transport, samples, meter.read())
    writer.stop()
    cluster.remove_all_pods()


def measure_churn(cluster: Cluster, plan: Plan, stint: Stint, chosen: Namespace) -> Measurement:
    runner: Runner
    if stint.writer == KUBELET:
        runner = RunningKubelet(cluster, plan)
    else:
        runner = Agent(cluster, plan, chosen.agent, stint.writer, stint.transport, True)
    cluster.set_round_trip(plan.round_trip_ms)
    meter = Meter(cluster, runner, idle_cores(cluster, plan.idle_s))
    samples, lives = Controller(cluster, plan, runner, NODE).churn()
    measurement = Measurement(stint.writer, "churn", None, samples, meter.read(), lives)
    runner.stop()
    cluster.remove_all_pods()
    return measurement


def measure_all(cluster: Cluster, results: Results, chosen: Namespace) -> Iterator[Measurement]:
    for stint in stints(chosen):
        if "churn" in stint.scenarios:
            yield measure_churn(cluster, results.plan, stint, chosen)
        elif stint.scenarios:
            yield from measure(cluster, results.plan, stint, chosen)
    if chosen.transport:
        return
    turns = Turns(cluster, results, chosen.agent)
    runners = [writer for writer in LIFE_WRITERS if writer in chosen.writers]
    if runners and (scenarios := [name for name in LIFE_SCENARIOS if name in chosen.scenarios]):
        yield from turns.lives([*runners, NOBODY], scenarios)
    writers = [writer for writer in WRITE_WRITERS if writer in chosen.writers]
    if writers and "write" in chosen.scenarios:
        yield from turns.writes(writers)


def main() -> None:
    # The first process of a namespace ignores every signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    chosen = options.parse()
    plan = QUICK if chosen.quick else Plan()
    results = Results(plan, environment.describe(Path(os.environ["K8S_BIN"])))
    results.environment.update(pair.split("=", 1) for pair in chosen.built_with)
    if chosen.max_in_flight:
        results.environment["max_in_flight"] = str(chosen.max_in_flight)
    cluster = Cluster(nodes=[node_of(writer) for writer in ALL_WRITERS])
    for _ in range(chosen.repeat):
        for each in measure_all(cluster, results, chosen):
            results.measurements.append(each)
            # After each one, so that a run that fails keeps what it has.
            results.save(Path(os.environ["OUT"], "results.json"))
            if each.scenario not in LIFE_SCENARIOS and (pool := Pool([each])):
                p50, p99 = (pool.percentile(percent).ms for percent in (50, 99))
                log(f"{each.writer}, {each.scenario}: p50 {p50:.0f} ms, p99 {p99:.0f} ms")
    if not results.measurements:
        sys.exit("none of those scenarios applies to those writers")


if __name__ == "__main__":
    main()
