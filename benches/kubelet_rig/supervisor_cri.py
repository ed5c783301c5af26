"""A fake runtime that notes when it is called. Usage: supervisor_cri.py SOCKET

Containers are scripted as in mortal_cri.py. An exec is one of:
  ["probe", NAME, FROM, UNTIL]     passes while the container's age in seconds is in that range
  ["hook", NAME, SECONDS, CODE]    takes that long, and exits with that code
"""

import asyncio
import json
import time
from collections import defaultdict
from typing import Any

from cri import RUNNING, Container, serve
from mortal_cri import KILLED, MortalRuntime
from wire import Fields, Message


class TimedRuntime(MortalRuntime):
    def __init__(self) -> None:
        super().__init__()
        self.calls: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)

    def note(self, what: str, container: Container) -> None:
        self.calls[container.pod].append(
            (time.time(), f"{what} {container.config.message(1).text(1)}")
        )

    def Calls(self, _: Message) -> bytes:
        """The rig's own RPC, in JSON: by pod, when each call came and what it was."""
        return json.dumps(self.calls).encode()

    def StartContainer(self, request: Message) -> Fields:
        self.note("start", self.containers[request.text(1)])
        return super().StartContainer(request)

    def ExecSync(self, request: Message) -> Any:
        container = self.containers[request.text(1)]
        kind, name, first, second = (word.decode() for word in request.repeated[2])
        self.note(name, container)
        if kind == "hook":
            return asyncio.sleep(int(first), {3: int(second)})
        age = (time.time_ns() - container.started) / 1e9
        return {} if int(first) <= age < int(second) else {3: 1}

    async def StopContainer(self, request: Message) -> Fields:
        container = self.containers.get(request.text(1))
        if container and container.state == RUNNING:
            self.note("terminate", container)
            await super().StopContainer(request)
            if container.exit_code == KILLED:
                self.note("kill", container)
        return {}


if __name__ == "__main__":
    asyncio.run(serve(TimedRuntime()))
