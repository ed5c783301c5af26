"""Prints a results file as Markdown. Usage: report.py RESULTS"""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from labels import WRITER_NAMES, duration, scenario_names
from plan import KUBELET, LIFE_SCENARIOS, NOBODY, SCENARIOS, TRANSPORT_SCENARIOS, Plan
from results import Pool, Results, percentile

BURSTS = ("small-burst", "large-burst")

LATENCY_NOTE = """\
p50 / p99, with the number of samples. Under 100 samples, p99 is the maximum. ≥ marks a wait
that was cut off. In a burst, the kubelet's clocks start as its probes answer, spread over about
1 s; the other writers' all start at once, which is harder on them."""

COST_NOTE = """\
Requests are from the audit log, final deletes and the failing crowd aside. CPU is from the
bursts. The server's is kube-apiserver's, less its idle use, and includes the audit log and the
timing watch. The writer's is its whole process. Out of order counts the times that a routine
change was stored over a later one; left stale, the pods that ended so."""

LIFE_NOTE = """\
The first four rows have no added delay. Requests are all of the node's about pods. The server's CPU
is less its idle use, and less what the same pods cost it with no node at all. The kubelet's waits
run from the moment that its runtime started or ended the last container, and so include the time
that it takes to notice."""

TRANSPORT_NOTE = """\
p50 / p99, with the number of samples. Cold: a new process, in which only the watch has a
connection. The proxy charges a new connection its TCP and TLS round trips. But the kernel
acknowledges each segment on the proxy's behalf, with no delay added, so this cannot show the
round trip that Nagle's algorithm may cost on a real network. It shows only a stall on a delayed
acknowledgement."""


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def latency(pool: Pool) -> str:
    if not pool:
        return ""
    return (
        f"{duration(pool.percentile(50))} / {duration(pool.percentile(99))} ({len(pool.samples)})"
    )


def number(value: float, decimals: int = 2) -> str:
    return "" if math.isnan(value) else f"{value:.{decimals}f}"


def cost_row(results: Results, writer: str) -> list[str]:
    everything = results.pool(writer, *(name for name in SCENARIOS if name != "failing"))
    bursts = results.pool(writer, *BURSTS)
    ordered = results.pool(writer, "succession", "routine")
    return [
        WRITER_NAMES[writer],
        str(everything.writes),
        number(everything.requests_a_write(), 3),
        number(bursts.server_ms_a_write()),
        number(bursts.writer_ms_a_write()),
        str(sum(cost.out_of_order for cost in ordered.costs)) if ordered else "",
        str(sum(cost.left_stale for cost in ordered.costs)) if ordered else "",
    ]


def rounds_row(results: Results, writer: str) -> list[str]:
    p99s = results.pool(writer, "cold-burst").percentile_by_round(99, results.plan.small_node)
    median = sorted(p99s)[len(p99s) // 2]
    return [WRITER_NAMES[writer], duration(median), ", ".join(map(duration, p99s))]


def comparison(results: Results) -> Iterator[str]:
    writers = [writer for writer in WRITER_NAMES if results.pool(writer, *SCENARIOS)]
    if not writers:
        return
    yield "## Latency"
    rows = [
        [name, *(latency(results.pool(writer, scenario)) for writer in writers)]
        for scenario, name in scenario_names(results.plan).items()
    ]
    yield table(["Work", *map(WRITER_NAMES.__getitem__, writers)], (r for r in rows if any(r[1:])))
    yield LATENCY_NOTE
    if cold := [writer for writer in writers if results.pool(writer, "cold-burst")]:
        head = ["From an idle start", "Median p99", "Each round's p99"]
        yield table(head, (rounds_row(results, writer) for writer in cold))
    yield "## Cost"
    head = ["Writer", "Writes", "Requests a write", "Server's CPU a write, ms"]
    head += ["Writer's CPU a write, ms", "Out of order", "Left stale"]
    yield table(head, (cost_row(results, writer) for writer in writers))
    yield COST_NOTE


def life_rows(results: Results, writer: str) -> list[str]:
    def node_ms(name: str, scenario: str) -> float:
        with_none = results.pool(NOBODY, scenario).server_ms_a_life()
        return results.pool(name, scenario).server_ms_a_life() - with_none

    def cpu(scenario: str) -> str:
        ms = node_ms(writer, scenario)
        return f"{number(ms, 1)} ({number(ms / node_ms(KUBELET, scenario))}x)"

    start, job, churn = (results.pool(writer, name) for name in LIFE_SCENARIOS)
    rates = [lives.a_second for lives in churn.lives if lives.a_second]
    endings = [sample for lives in churn.lives for sample in lives.endings]
    return [
        number(start.a_life([start.writes])),
        cpu("start"),
        number(job.a_life(cost.all_pod_requests for cost in job.costs)),
        cpu("job"),
        number(sum(rates) / len(rates), 1) if rates else "",
        number(churn.a_life(cost.all_pod_requests for cost in churn.costs)),
        latency(churn),
        f"{duration(percentile(endings, 50))} / {duration(percentile(endings, 99))}"
        if endings
        else "",
    ]


def whole_lives(results: Results) -> Iterator[str]:
    writers = [writer for writer in WRITER_NAMES if results.pool(writer, *LIFE_SCENARIOS)]
    if not writers:
        return
    figures = [
        "A pod that is Ready within a second: writes",
        "The server's CPU for them, ms",
        "A short Job's pod, from binding to deletion: requests",
        "The server's CPU for them, ms",
        "Such pods one after another: lives a second",
        "Requests a life",
        "From the change to Ready, p50 / p99",
        "From the change to the terminal phase, p50 / p99",
    ]
    yield "## Whole lives"
    columns = (life_rows(results, writer) for writer in writers)
    yield table(["", *map(WRITER_NAMES.__getitem__, writers)], zip(figures, *columns, strict=True))
    yield LIFE_NOTE


def transports(results: Results) -> Iterator[str]:
    tried = {each.transport: each.writer for each in results.measurements if each.transport}
    if not tried:
        return
    names = scenario_names(results.plan)
    rows = [
        [
            "cold" if way.cold else "warm",
            str(way.max_in_flight),
            "on" if way.nodelay else "off",
            *(latency(results.pool(writer, name, transport=way)) for name in TRANSPORT_SCENARIOS),
        ]
        for way, writer in tried.items()
    ]
    yield "## Transport"
    head = ["Connections", "max_in_flight", "TCP_NODELAY"]
    yield table(head + [names[name] for name in TRANSPORT_SCENARIOS], rows)
    yield TRANSPORT_NOTE


def sections(results: Results) -> Iterator[str]:
    plan = results.plan
    yield "# End to end"
    yield (
        f"From the change to its watch event, at a {plan.round_trip_ms:g} ms round trip and "
        f"{plan.per_second} requests a second with bursts of {plan.burst}."
    )
    if plan != Plan():
        yield "**This is not the full work, so its figures show only that it runs.**"
    for each in results.measurements:
        if each.cost.watch_interruptions:
            yield f"**The timing watch broke during {each.writer}'s {each.scenario}: run again.**"
    yield from comparison(results)
    yield from whole_lives(results)
    yield from transports(results)
    yield "## Environment"
    yield "\n".join(f"- {name}: {value}" for name, value in results.environment.items())


if __name__ == "__main__":
    print("\n\n".join(sections(Results.load(Path(sys.argv[1])))))
