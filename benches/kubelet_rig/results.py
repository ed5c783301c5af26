"""The results file, and the figures that follow from it."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from plan import Plan, Transport


class Sample(NamedTuple):
    ms: float
    # The wait was cut off before the event came.
    is_lower_bound: bool


@dataclass(frozen=True)
class Cost:
    seconds: float
    # By verb, resource and status code.
    requests: dict[str, int]
    server_cpu_s: float
    server_idle_cpu_s: float
    writer_cpu_s: float | None
    out_of_order: int
    left_stale: int
    # The longest that the timing watch took to resume. No sample is too long by more than that.
    watch_gap_ms: float

    @property
    def writes(self) -> int:
        return sum(n for kind, n in self.requests.items() if kind.endswith(" pods/status 200"))

    @property
    def pod_requests(self) -> int:
        """Reads, lists, watches and failures too, but not the delete that ends a pod."""
        return self.all_pod_requests - self.requests.get("delete pods 200", 0)

    @property
    def all_pod_requests(self) -> int:
        return sum(n for kind, n in self.requests.items() if " pods" in kind)


@dataclass(frozen=True)
class Lives:
    count: int
    # Set if the pods came as fast as the writer saw them off.
    a_second: float | None
    # The waits for the terminal phase. A measurement's own samples are those for Ready.
    endings: list[Sample]


@dataclass(frozen=True)
class Measurement:
    writer: str
    scenario: str
    # Set only in the comparison of transports.
    transport: Transport | None
    samples: list[Sample]
    cost: Cost
    lives: Lives | None = None


def load_lives(saved: dict[str, Any]) -> Lives:
    return Lives(saved["count"], saved["a_second"], [Sample(*each) for each in saved["endings"]])


@dataclass
class Results:
    plan: Plan
    environment: dict[str, str]
    measurements: list[Measurement] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), separators=(",", ":")) + "\n")

    @staticmethod
    def load(path: Path) -> "Results":
        file = json.loads(path.read_text())
        measurements = [
            Measurement(
                each["writer"],
                each["scenario"],
                each["transport"] and Transport(**each["transport"]),
                [Sample(*sample) for sample in each["samples"]],
                Cost(**each["cost"]),
                each["lives"] and load_lives(each["lives"]),
            )
            for each in file["measurements"]
        ]
        return Results(Plan(**file["plan"]), file["environment"], measurements)

    def pool(self, writer: str, *scenarios: str, transport: Transport | None = None) -> "Pool":
        return Pool(
            each
            for each in self.measurements
            if (each.writer, each.transport) == (writer, transport) and each.scenario in scenarios
        )


def percentile(samples: list[Sample], percent: int) -> Sample:
    """By nearest rank, so under 100 samples p99 is the maximum."""
    up_to = sorted(samples)[: math.ceil(percent * len(samples) / 100)]
    # A wait that was cut off at or below this rank might have ended above it.
    return Sample(up_to[-1].ms, any(sample.is_lower_bound for sample in up_to))


class Pool:
    """Measurements taken together. False if nothing was measured."""

    def __init__(self, measurements: Iterable[Measurement]) -> None:
        chosen = list(measurements)
        self.samples = [sample for each in chosen for sample in each.samples]
        self.costs = [each.cost for each in chosen]
        self.lives = [each.lives for each in chosen if each.lives]
        self.writes = sum(cost.writes for cost in self.costs)

    def __bool__(self) -> bool:
        return bool(self.samples)

    def percentile(self, percent: int) -> Sample:
        return percentile(self.samples, percent)

    def percentile_by_round(self, percent: int, size: int) -> list[Sample]:
        starts = range(0, len(self.samples), size)
        return [percentile(self.samples[start : start + size], percent) for start in starts]

    def a_write(self, amounts: Iterable[float]) -> float:
        return sum(amounts) / self.writes if self.writes else math.nan

    def a_life(self, amounts: Iterable[float]) -> float:
        return sum(amounts) / sum(lives.count for lives in self.lives) if self.lives else math.nan

    def requests_a_write(self) -> float:
        return self.a_write(cost.pod_requests for cost in self.costs)

    def writer_ms_a_write(self) -> float:
        return 1000 * self.a_write(cost.writer_cpu_s or math.nan for cost in self.costs)
