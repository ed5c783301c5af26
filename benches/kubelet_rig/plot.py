"""Draws a results file's latencies as SVG. Usage: plot.py RESULTS SVG"""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

from labels import WRITER_NAMES, duration, scenario_names
from plan import OURS
from results import Pool, Results

WIDTH, LEFT, RIGHT, TOP = 760, 150, 630, 62
ROW, HEADING = 16, 28
# Its own background and one set of colours: an image cannot tell what page it is on.
STYLE = (
    "text{font:12px sans-serif;fill:#1f2328}.b{font-weight:bold}.e{text-anchor:end}"
    ".m{text-anchor:middle}.dim{fill:#59636e}.grid{stroke:#d8dee4}"
    ".ours{stroke:#0969da;color:#0969da}.peer{stroke:#6e7781;color:#6e7781}"
    "g path{stroke-width:2}circle{stroke-width:1.5;fill:currentColor}.p50{fill:#fff}"
)

Group = tuple[str, dict[str, Pool]]


class Scale:
    """Logarithmic, over whole powers of ten."""

    def __init__(self, milliseconds: list[float]) -> None:
        self.low = math.floor(math.log10(min(milliseconds)))
        self.high = math.floor(math.log10(max(milliseconds))) + 1

    def x(self, ms: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * (math.log10(ms) - self.low) / (self.high - self.low))

    def ticks(self) -> Iterator[tuple[int, str]]:
        for ms in (10.0**power for power in range(self.low, self.high + 1)):
            yield self.x(ms), f"{ms:g} ms" if ms < 1000 else f"{ms / 1000:g} s"


def text(x: int, y: int, words: str, style: str = "") -> str:
    style = f' class="{style.strip()}"' if style else ""
    return f'<text x="{x}" y="{y}"{style}>{words}</text>'


def groups(results: Results) -> Iterator[Group]:
    for scenario, name in scenario_names(results.plan).items():
        pools = {
            writer: pool for writer in WRITER_NAMES if (pool := results.pool(writer, scenario))
        }
        # A succession is about order, and its latency would hide the writes that were undone.
        if pools and scenario != "succession":
            yield name, pools


def row(writer: str, pool: Pool, scale: Scale, y: int) -> Iterator[str]:
    p50, p99 = pool.percentile(50), pool.percentile(99)
    start, end, is_ours = scale.x(p50.ms), scale.x(p99.ms), writer in OURS
    weight = " b" if is_ours else ""
    yield text(LEFT - 10, y + 4, WRITER_NAMES[writer], "e" + weight)
    arrow = "h14m-5 -4l5 4l-5 4" if p99.is_lower_bound else ""
    yield (
        f'<g class="{"ours" if is_ours else "peer"}">'
        f'<path fill="none" d="M{start} {y}H{end}{arrow}"/>'
        f'<circle class="p50" cx="{start}" cy="{y}" r="4"/><circle cx="{end}" cy="{y}" r="3"/></g>'
    )
    yield text(WIDTH - 76, y + 4, duration(p50), "e" + weight)
    yield text(WIDTH - 12, y + 4, duration(p99), "e" + weight)


def draw(results: Results) -> Iterator[str]:
    shown, plan = list(groups(results)), results.plan
    pools = [pool for _, by_writer in shown for pool in by_writer.values()]
    if not pools:
        sys.exit("these results hold no comparison of writers to plot")
    scale = Scale([pool.percentile(percent).ms for pool in pools for percent in (50, 99)])
    height = TOP + HEADING * len(shown) + ROW * len(pools) + 20
    title = "Time from a change to its watch event (log scale)"
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img"><title>{title}</title><style>{STYLE}</style>'
    )
    yield f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>'
    yield text(12, 20, title, "b")
    setting = (
        f"{plan.round_trip_ms:g} ms round trip, {plan.per_second} requests/s, burst {plan.burst}"
    )
    yield text(12, 37, f"{setting}. Ring: p50. Dot: p99. Arrow: cut off, a lower bound.", "dim")
    for x, label in scale.ticks():
        yield text(x, TOP, label, "m dim")
    yield text(WIDTH - 76, TOP, "p50", "e dim") + text(WIDTH - 12, TOP, "p99", "e dim")
    y = TOP
    for name, by_writer in shown:
        y += HEADING
        yield text(12, y - 2, name, "b")
        lines = "".join(f"M{x} {y + 4}v{ROW * len(by_writer) + 4}" for x, _ in scale.ticks())
        yield f'<path class="grid" d="{lines}"/>'
        for writer, pool in by_writer.items():
            y += ROW
            yield from row(writer, pool, scale, y - 2)
    yield "</svg>\n"


if __name__ == "__main__":
    svg = "\n".join(draw(Results.load(Path(sys.argv[1]))))
    Path(sys.argv[2]).parent.mkdir(exist_ok=True)
    Path(sys.argv[2]).write_text(svg, encoding="utf-8")
