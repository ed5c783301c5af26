"""The targets, and whether a run met them."""

from collections.abc import Iterator
from typing import NamedTuple

from labels import WRITER_NAMES, duration, scenario_names
from plan import FLOOR, KUBELET, PEERS, PODSTATUS, SCENARIOS
from results import Results, Sample

BURSTS = ("small-burst", "large-burst")


class Verdict(NamedTuple):
    work: str
    target: str
    measured: str = ""
    outcome: str = "not run"


def outcome(holds: bool, flattered: bool = False, understated: bool = False) -> str:
    """A lower bound can prove only one of the two outcomes."""
    if flattered if holds else understated:
        return "undecided"
    return "met" if holds else "**missed**"


class Judge:
    """One percentile of one scenario."""

    def __init__(self, results: Results, scenario: str, percent: int) -> None:
        self.results, self.scenario, self.percent = results, scenario, percent
        self.work = f"{scenario_names(results.plan)[scenario]}, p{percent}"
        self.ours = self.figure(PODSTATUS)

    def figure(self, writer: str) -> Sample | None:
        pool = self.results.pool(writer, self.scenario)
        return pool.percentile(self.percent) if pool else None

    def faster(self, times: int, peer: str) -> Verdict:
        target = f"at least {times}x faster than {WRITER_NAMES[peer]}"
        ours, theirs = self.ours, self.figure(peer)
        if not (ours and theirs):
            return Verdict(self.work, target)
        ratio = theirs.ms / ours.ms
        measured = f"{ratio:.1f}x: {duration(ours)} against {duration(theirs)}"
        result = outcome(ratio >= times, ours.is_lower_bound, theirs.is_lower_bound)
        return Verdict(self.work, target, measured, result)

    def near_floor(self, times: float) -> Verdict:
        target = f"within {times}x of the floor"
        ours, floor = self.ours, self.figure(FLOOR)
        if not (ours and floor):
            return Verdict(self.work, target)
        ratio = ours.ms / floor.ms
        measured = f"{ratio:.2f}x: {duration(ours)} against {duration(floor)}"
        result = outcome(ratio <= times, ours.is_lower_bound, floor.is_lower_bound)
        return Verdict(self.work, target, measured, result)

    def within_round_trips(self, count: int) -> Verdict:
        target = f"within {count} round trips"
        if not self.ours:
            return Verdict(self.work, target)
        trips = self.ours.ms / self.results.plan.round_trip_ms
        measured = f"{trips:.1f}: {duration(self.ours)}"
        return Verdict(
            self.work, target, measured, outcome(trips <= count, self.ours.is_lower_bound)
        )


def requests_a_write(results: Results, limit: float) -> Verdict:
    verdict = Verdict("Requests a write, all scenarios", f"at most {limit}")
    if not (pool := results.pool(PODSTATUS, *SCENARIOS)):
        return verdict
    requests = pool.requests_a_write()
    return verdict._replace(measured=f"{requests:.3f}", outcome=outcome(requests <= limit))


def own_cpu(results: Results, share: float) -> Verdict:
    verdict = Verdict("Our CPU a write, in the bursts", f"under {share:.0%} of the server's")
    if not (pool := results.pool(PODSTATUS, *BURSTS)):
        return verdict
    ours, server = pool.writer_ms_a_write(), pool.server_ms_a_write()
    measured = f"{ours / server:.1%}: {ours:.2f} ms against {server:.2f} ms"
    return verdict._replace(measured=measured, outcome=outcome(ours < share * server))


def verdicts(results: Results) -> Iterator[Verdict]:
    small_burst, flap = Judge(results, "small-burst", 99), Judge(results, "flap", 99)
    yield small_burst.faster(20, KUBELET)
    yield small_burst.near_floor(1.2)
    yield Judge(results, "large-burst", 99).near_floor(1.1)
    yield flap.within_round_trips(3)
    yield from (flap.faster(20, peer) for peer in PEERS)
    yield Judge(results, "routine", 99).within_round_trips(3)
    yield Judge(results, "deletion", 99).within_round_trips(3)
    yield Judge(results, "idle", 50).faster(2, KUBELET)
    yield Judge(results, "repair", 50).within_round_trips(3)
    yield requests_a_write(results, 1.02)
    yield own_cpu(results, 0.05)
