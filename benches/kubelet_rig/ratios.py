"""Ratios of CPU time between writers that took turns, and how far each can be trusted."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from plan import KUBELET, NOBODY
from results import Results


class Ratio(NamedTuple):
    value: float
    # Two standard errors, so the true ratio is this near about 19 times in 20.
    margin: float

    def is_within(self, share: float) -> bool:
        return self.margin <= share * self.value

    def __str__(self) -> str:
        return f"{self.value:.2f}x ± {self.margin:.2f}"


def ratio_of_totals(tops: Sequence[float], bottoms: Sequence[float]) -> Ratio | None:
    """From one pair of figures for each round. None if there are too few to tell the error."""
    pairs = list(zip(tops, bottoms, strict=False))
    total = sum(bottom for _, bottom in pairs)
    if len(pairs) < 2 or total <= 0:
        return None
    value = sum(top for top, _ in pairs) / total
    # The usual estimate of a ratio's error, from how far each round is off that ratio.
    spread = statistics.stdev(top - value * bottom for top, bottom in pairs)
    return Ratio(value, 2 * spread * math.sqrt(len(pairs)) / total)


def server_ms_a_life(results: Results, scenario: str, writer: str) -> list[float]:
    """For each round, less what the same pods cost the server with no node at all."""

    def each_round(who: str) -> list[float]:
        pool = results.pool(who, scenario)
        return [
            1000 * (cost.server_cpu_s - cost.server_idle_cpu_s) / lives.count
            for cost, lives in zip(pool.costs, pool.lives, strict=True)
        ]

    pairs = zip(each_round(writer), each_round(NOBODY), strict=False)
    return [with_node - without for with_node, without in pairs]


def server_cpu_a_life(results: Results, scenario: str, writer: str) -> Ratio | None:
    """Over the kubelet's."""
    ours, theirs = (server_ms_a_life(results, scenario, who) for who in (writer, KUBELET))
    return ratio_of_totals(ours, theirs)


def writer_cpu_a_write(results: Results, writer: str, other: str) -> Ratio | None:
    def each_round(who: str) -> list[float]:
        costs = results.pool(who, "write").costs
        return [(cost.writer_cpu_s or math.nan) / cost.writes for cost in costs]

    return ratio_of_totals(each_round(writer), each_round(other))
