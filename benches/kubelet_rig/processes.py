"""The rig's child processes, and waiting while they live."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path


def log(*words: object) -> None:
    print(time.strftime("%T"), *words, file=sys.stderr, flush=True)


class Processes:
    def __init__(self, logs: Path) -> None:
        self.logs = logs
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *command: object, answers: bool = False) -> None:
        with (self.logs / f"{name}.log").open("ab") as file:
            self.running[name] = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if answers else file,
                stderr=file,
            )

    def tell(self, name: str, line: str) -> None:
        pipe = self.running[name].stdin
        assert pipe
        pipe.write(line.encode() + b"\n")
        pipe.flush()

    def stop(self, name: str) -> None:
        with self.running.pop(name) as process:
            process.kill()

    def cpu_seconds(self, name: str) -> float:
        """All threads, to the nanosecond. The clock's number is clock_getcpuclockid's."""
        return time.clock_gettime(~self.running[name].pid << 3 | 2)

    def wait(self, test: Callable[[], object], seconds: float, every: float = 0.05) -> bool:
        """Whether `test` passed in time. Ends the run if a process has died."""
        deadline = time.monotonic() + seconds
        while not test():
            for name, process in self.running.items():
                if process.poll() is not None:
                    sys.exit(f"{name} ended; see {self.logs / name}.log")
            if time.monotonic() > deadline:
                return False
            time.sleep(every)
        return True

    def require(self, what: str, test: Callable[[], object], seconds: float) -> None:
        if not self.wait(test, seconds):
            sys.exit(f"waited {seconds:g} s for {what}; see the logs in {self.logs}")
