"""Prints a results file as Markdown. Usage: report.py RESULTS"""

import math
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from labels import WRITER_NAMES, duration, scenario_names
from plan import FLOOR, KUBELET, LIFE_SCENARIOS, SCENARIOS, TRANSPORT_SCENARIOS, Plan
from ratios import server_cpu_a_life, server_ms_a_life, writer_cpu_a_write
from results import Pool, Results, percentile

# A gap in the timing watch is worth a mention if it is over this share of the row's p99.
NOTABLE_GAP = 0.05

LATENCY_NOTE = """\
p50 / p99, with the number of samples. Under 100 samples, p99 is the maximum. ≥ marks a wait
that was cut off. In a burst, the kubelet's clocks start as its probes answer, spread over about
1 s; the other writers' all start at once, which is harder on them."""

COST_NOTE = """\
Requests are from the audit log, final deletes and the failing crowd aside. Out of order counts
the times that a routine change was stored over a later one; left stale, the pods that ended so."""

LIFE_NOTE = """\
The writers took turns, with no added delay. Requests are all of the node's about pods. The server's
CPU is less its idle use, and less what the same pods cost it with no node at all. ± is two standard
errors over the rounds."""

WRITE_NOTE = """\
The writers took turns, with no added delay. The CPU is that of the writer's whole process."""

CHURN_NOTE = """\
The kubelet's waits run from the moment that its runtime started or ended the last container, and
so include the time that it takes to notice."""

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
    ordered = results.pool(writer, "succession", "routine")
    return [
        WRITER_NAMES[writer],
        str(everything.writes),
        number(everything.requests_a_write(), 3),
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
    yield "## Requests"
    head = ["Writer", "Writes", "Requests a write", "Out of order", "Left stale"]
    yield table(head, (cost_row(results, writer) for writer in writers))
    yield COST_NOTE


def life_cells(results: Results, scenario: str, writer: str) -> list[str]:
    pool = results.pool(writer, scenario)
    rounds = server_ms_a_life(results, scenario, writer)
    ratio = server_cpu_a_life(results, scenario, writer)
    return [
        WRITER_NAMES[writer],
        str(len(rounds)),
        number(pool.a_life([pool.writes])),
        number(pool.a_life(cost.all_pod_requests for cost in pool.costs)),
        number(statistics.mean(rounds), 1) if rounds else "",
        str(ratio) if ratio and writer != KUBELET else "",
    ]


def whole_lives(results: Results) -> Iterator[str]:
    titles = {
        "start": "A pod that is Ready within a second",
        "slow-start": f"A pod whose image takes {results.plan.pull_s} s to pull",
        "job": "A short Job's pod, from binding to deletion",
    }
    if not any(results.pool(writer, *LIFE_SCENARIOS) for writer in WRITER_NAMES):
        return
    yield "## Whole lives"
    for scenario in LIFE_SCENARIOS:
        if writers := [writer for writer in WRITER_NAMES if results.pool(writer, scenario)]:
            head = [titles[scenario], "Rounds", "Writes", "Requests", "Server's CPU, ms"]
            rows = (life_cells(results, scenario, writer) for writer in writers)
            yield table([*head, "Over the kubelet's"], rows)
    yield LIFE_NOTE


def own_cpu(results: Results) -> Iterator[str]:
    rows = []
    for writer, name in WRITER_NAMES.items():
        pool, ratio = results.pool(writer, "write"), writer_cpu_a_write(results, writer, FLOOR)
        if pool.costs:
            over_floor = str(ratio) if ratio and writer != FLOOR else ""
            rows.append([name, str(pool.writes), number(pool.writer_ms_a_write()), over_floor])
    if rows:
        yield "## The writer's own CPU"
        yield table(["Writer", "Writes", "CPU a write, ms", "Over the floor's"], rows)
        yield WRITE_NOTE


def churn_row(pool: Pool, writer: str) -> list[str]:
    endings = [sample for lives in pool.lives for sample in lives.endings]
    return [
        WRITER_NAMES[writer],
        number(statistics.mean(lives.a_second or 0 for lives in pool.lives), 1),
        number(pool.a_life(cost.all_pod_requests for cost in pool.costs)),
        latency(pool),
        f"{duration(percentile(endings, 50))} / {duration(percentile(endings, 99))}",
    ]


def churn(results: Results) -> Iterator[str]:
    pools = {writer: pool for writer in WRITER_NAMES if (pool := results.pool(writer, "churn"))}
    if pools:
        yield "## Short pods, one after another"
        head = ["Writer", "Lives a second", "Requests a life"]
        head += ["To Ready, p50 / p99", "To the terminal phase, p50 / p99"]
        yield table(head, (churn_row(pool, writer) for writer, pool in pools.items()))
        yield CHURN_NOTE


def watch_gaps(results: Results) -> Iterator[str]:
    for each in results.measurements:
        gap_ms, is_timed = each.cost.watch_gap_ms, each.scenario not in LIFE_SCENARIOS
        if is_timed and each.samples and gap_ms > NOTABLE_GAP * percentile(each.samples, 99).ms:
            yield (
                f"**The timing watch took {gap_ms:.0f} ms to resume during {each.writer}'s "
                f"{each.scenario}, so some of its waits are too long by up to that.**"
            )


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
    yield from watch_gaps(results)
    yield from comparison(results)
    yield from whole_lives(results)
    yield from own_cpu(results)
    yield from churn(results)
    yield from transports(results)
    yield "## Environment"
    yield "\n".join(f"- {name}: {value}" for name, value in results.environment.items())


if __name__ == "__main__":
    print("\n\n".join(sections(Results.load(Path(sys.argv[1])))))
