"""The undelayed watch whose events stop every writer's clock."""

import contextlib
import http.client
import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from processes import log


class Event(NamedTuple):
    # Wall time, the one clock that the runtime and the Rust agent can both read and report.
    at: float
    ready: bool
    # The number of the agent's last routine change.
    revision: int
    ended: bool


def is_ready(resource: dict[str, Any]) -> bool:
    conditions = resource["status"].get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


class Watch:
    def __init__(self, open_from: Callable[[str], Iterable[bytes]]) -> None:
        self.events: defaultdict[str, list[Event]] = defaultdict(list)
        self.present: set[str] = set()
        self.last_event_at = time.time()
        # Events that took a pod back to an earlier revision.
        self.out_of_order = 0
        # The longest that it has taken to resume, which is the most that this added to any sample.
        self.longest_gap_s = 0.0
        threading.Thread(target=self.follow, args=(open_from,), daemon=True).start()

    def follow(self, open_from: Callable[[str], Iterable[bytes]]) -> None:
        version = "0"
        try:
            lines = open_from(version)
            while True:
                with contextlib.suppress(OSError, http.client.HTTPException):
                    for line in lines:
                        version = self.read(line) or version
                # The server ends a watch that falls behind, as one may on a busy machine.
                ended_at = time.monotonic()
                lines = open_from(version)
                self.longest_gap_s = max(self.longest_gap_s, time.monotonic() - ended_at)
        except Exception as error:
            log("the watch failed, so nothing more can be timed:", repr(error))
            os._exit(1)

    def read(self, line: bytes) -> str | None:
        """Returns the version to resume from, unless the line was cut off."""
        if not line.endswith(b"\n"):
            return None
        self.last_event_at = time.time()
        event = json.loads(line)
        if event["type"] == "ERROR":
            raise RuntimeError(event["object"])
        self.record(event["type"], event["object"])
        version: str = event["object"]["metadata"]["resourceVersion"]
        return version

    def record(self, kind: str, pod: dict[str, Any]) -> None:
        name, message = pod["metadata"]["name"], pod["status"].get("message", "")
        revision = int(message.split()[1]) if message.startswith("revision ") else 0
        ended = pod["status"].get("phase") in ("Succeeded", "Failed")
        event = Event(self.last_event_at, is_ready(pod), revision, ended)
        if kind == "ADDED":
            self.events[name] = [event]
            self.present.add(name)
        elif kind == "DELETED":
            self.present.discard(name)
        else:
            self.out_of_order += revision < self.events[name][-1].revision
            self.events[name].append(event)

    def is_ready(self, pod: str) -> bool:
        return pod in self.present and self.events[pod][-1].ready

    def has_ended(self, pod: str) -> bool:
        return pod in self.present and self.events[pod][-1].ended

    def first(self, pod: str, after: float, test: Callable[[Event], bool]) -> float | None:
        """When the first event after `after` that passes `test` arrived."""
        return next((e.at for e in self.events[pod] if e.at > after and test(e)), None)

    def is_stale(self, pod: str) -> bool:
        """Whether the server holds an earlier revision than it once did."""
        return self.events[pod][-1].revision < max(e.revision for e in self.events[pod])
