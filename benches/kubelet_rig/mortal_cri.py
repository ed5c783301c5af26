"""A fake runtime whose containers end, and in which things go wrong. Usage: mortal_cri.py SOCKET

A container's environment scripts it:
  FAKE_RUNS=2:1,3:0   seconds:exit code for each attempt. The last repeats, and "-" runs for ever.
  FAKE_STOP=2:143     the seconds that it takes to stop, and its exit code then
An exec probe is ["probe", NAME, SECONDS], and passes once the container is that old.
An image whose tag is like "slow-5-x" takes 5 s to pull.
"""

import asyncio
import json
import time
from collections.abc import Iterable

from cri import EXITED, RUNNING, SANDBOX_STOPPED, Container, Runtime, Sandbox, serve
from wire import Fields, Message

KILLED, POWERED_OFF = 137, 255


def end(container: Container, exit_code: int) -> None:
    if container.state != EXITED:
        container.state = EXITED
        container.finished = time.time_ns()
        container.exit_code = exit_code
        container.reason = "Error" if exit_code else "Completed"


def stop(boxes: Iterable[Sandbox], containers: Iterable[Container], exit_code: int) -> None:
    for box in boxes:
        box.state = SANDBOX_STOPPED
        box.ip = ""
    for container in containers:
        end(container, exit_code)


class MortalRuntime(Runtime):
    def __init__(self) -> None:
        super().__init__()
        # By pod, every container that was started, which outlasts its removal.
        self.history: dict[str, list[Container]] = {}

    def Moments(self, _: Message) -> bytes:
        """The rig's own RPC, in JSON: when each pod's last container started, and when it ended."""

        def moments(runs: list[Container]) -> list[float]:
            times = max(each.started for each in runs), max(each.finished for each in runs)
            return [at / 1e9 for at in times if at]

        return json.dumps({pod: moments(runs) for pod, runs in self.history.items()}).encode()

    def Mishap(self, request: Message) -> Fields:
        """The rig's own RPC, in JSON: something happens to one pod, or with no `pod` to all."""
        order = json.loads(request.raw(1))
        what, pod = order["what"], order["pod"]
        boxes = [b for b in self.sandboxes.values() if pod in (None, b.config.message(1).text(1))]
        containers = [each for each in self.containers.values() if pod in (None, each.pod)]
        running = [each for each in containers if each.state == RUNNING]
        victim = [running[order["pick"] % len(running)]] if running else []
        match what:
            case "crash":
                stop([], victim, order["code"])
            case "sandbox-dies":
                stop(boxes, running, KILLED)
            case "power-off":
                stop(boxes, running, POWERED_OFF)
            case "lose-running":
                self.lose([], victim)
            case "lose-exited":
                self.lose([], [each for each in containers if each.state == EXITED])
            case "wipe":
                self.lose(boxes, containers)
            case _:
                raise KeyError(what)
        return {}

    def lose(self, boxes: Iterable[Sandbox], containers: Iterable[Container]) -> None:
        for box in boxes:
            del self.sandboxes[box.id]
        for container in containers:
            del self.containers[container.id]

    def contents(self, box: Sandbox) -> list[Container]:
        return [each for each in self.containers.values() if each.sandbox == box.id]

    def ExecSync(self, request: Message) -> Fields:
        age = time.time_ns() - self.containers[request.text(1)].started
        return {} if age >= float(request.repeated[2][2]) * 1e9 else {3: 1}

    async def PullImage(self, request: Message) -> Fields:
        tag = request.message(1).text(1).rpartition(":")[2]
        if tag.startswith("slow-"):
            await asyncio.sleep(int(tag.split("-")[1]))
        return await super().PullImage(request)

    def StopPodSandbox(self, request: Message) -> Fields:
        if box := self.sandboxes.get(request.text(1)):
            stop([box], self.contents(box), KILLED)
        return {}

    def RemovePodSandbox(self, request: Message) -> Fields:
        if box := self.sandboxes.get(request.text(1)):
            self.lose([box], self.contents(box))
        return {}

    def StartContainer(self, request: Message) -> Fields:
        container = self.containers[request.text(1)]
        self.history.setdefault(container.pod, []).append(container)
        runs = container.config.mapping(6)["FAKE_RUNS"].split(",")
        attempt = container.config.message(1).number(2)
        run = runs[min(attempt, len(runs) - 1)]
        if run != "-":
            seconds, exit_code = map(int, run.split(":"))
            asyncio.get_running_loop().call_later(seconds, end, container, exit_code)
        return super().StartContainer(request)

    async def StopContainer(self, request: Message) -> Fields:
        container, grace = self.containers.get(request.text(1)), request.number(2)
        if container and container.state == RUNNING:
            seconds, exit_code = map(int, container.config.mapping(6)["FAKE_STOP"].split(":"))
            await asyncio.sleep(min(seconds, grace))
            end(container, exit_code if seconds <= grace else KILLED)
        return {}

    def RemoveContainer(self, request: Message) -> Fields:
        self.containers.pop(request.text(1), None)
        return {}


if __name__ == "__main__":
    asyncio.run(serve(MortalRuntime()))
