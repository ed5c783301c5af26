"""What a scenario asks of whichever writer is being measured."""

from collections.abc import Sequence
from typing import Protocol


class Process(Protocol):
    def cpu_seconds(self) -> float | None:
        """None if its process does more than write statuses."""

    def stop(self) -> None: ...


class Runner(Process, Protocol):
    """Runs each new pod by itself."""

    # After this long with no request about pods, it has nothing more to say about them.
    silence_s: float

    def moments(self) -> dict[str, list[float]]:
        """For each pod, when its containers had all started, and when they had all ended."""


class Writer(Process, Protocol):
    patience_s: float

    def prepare(self) -> None:
        """Called on a quiet node, before a timed change."""

    def set_ready(self, pods: Sequence[str], ready: bool) -> None: ...

    def changed_at(self, pods: Sequence[str]) -> dict[str, float]:
        """When the writer was told of each pod's last change."""

    def flap(self, pods: Sequence[str], period_s: float) -> None: ...
