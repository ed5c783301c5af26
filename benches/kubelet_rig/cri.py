"""A fake CRI runtime (runtime.v1): nothing runs, everything starts at once. Usage: cri.py SOCKET

An exec probe passes unless it is overridden through the Probe method.
"""

import asyncio
import hashlib
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import grpc

from wire import Fields, Message, encode

SANDBOX_READY, SANDBOX_STOPPED = 0, 1
CREATED, RUNNING, EXITED = 0, 1, 2


@dataclass(kw_only=True)
class Item:
    config: Message
    labels: dict[str, str]
    state: int
    id: str = field(default_factory=lambda: os.urandom(32).hex())
    created: int = field(default_factory=time.time_ns)
    # Its entry in a list, less the state: the kubelet lists everything each second.
    listed: bytes = b""


@dataclass(kw_only=True)
class Sandbox(Item):
    ip: str


@dataclass(kw_only=True)
class Container(Item):
    sandbox: str
    pod: str
    image: str
    log: str
    started: int = 0
    finished: int = 0
    exit_code: int = 0
    reason: str = ""


Listed = TypeVar("Listed", bound=Item)


def digest(image: str) -> str:
    return "sha256:" + hashlib.sha256(image.encode()).hexdigest()


def select(items: dict[str, Listed], wanted: Message, labels_field: int) -> list[Listed]:
    id_, labels = wanted.text(1), wanted.mapping(labels_field).items()
    state = wanted.message(2).number(1) if wanted.repeated[2] else None
    return [
        item
        for item in items.values()
        if labels <= item.labels.items() and id_ in ("", item.id) and state in (None, item.state)
    ]


class Runtime:
    """One method for each RPC. A KeyError becomes NOT_FOUND; RPCs not listed answer empty."""

    def __init__(self) -> None:
        self.sandboxes: dict[str, Sandbox] = {}
        self.containers: dict[str, Container] = {}
        self.images: dict[str, str] = {}
        self.addresses_given = 0
        # By pod: the answer to give, or the seconds between flaps.
        self.overrides: dict[str, bool | float] = {}
        # By pod: the last answer, and since when it has been given.
        self.answers: dict[str, tuple[bool, float]] = {}

    def Probe(self, request: Message) -> bytes:
        """The rig's own RPC, in JSON: overrides probes, and returns those pods' last answers."""
        order = json.loads(request.raw(1))
        if order["answer"] is not None:
            self.overrides.update(dict.fromkeys(order["pods"], order["answer"]))
        return json.dumps({pod: self.answers[pod] for pod in order["pods"]}).encode()

    def ExecSync(self, request: Message) -> Fields:
        pod, now = self.containers[request.text(1)].pod, time.time()
        override = self.overrides.get(pod, True)
        passes = override if isinstance(override, bool) else int(now / override) % 2 == 0
        if pod not in self.answers or self.answers[pod][0] != passes:
            self.answers[pod] = passes, now
        return {} if passes else {3: 1}

    def Version(self, _: Message) -> Fields:
        return {1: "0.1.0", 2: "fake", 3: "1.0.0", 4: "v1"}

    def RuntimeConfig(self, _: Message) -> Fields:
        return {1: {1: 1}}  # cgroupfs

    def ImageFsInfo(self, _: Message) -> Fields:
        return {1: {1: time.time_ns(), 2: {1: "/var/lib"}, 3: {1: 1}, 4: {1: 1}}}

    def Status(self, _: Message) -> Fields:
        conditions: list[Fields] = [{1: "RuntimeReady", 2: 1}, {1: "NetworkReady", 2: 1}]
        return {1: {1: conditions}, 3: {1: "", 2: {1: 1}}, 4: {1: 1}}

    def ImageStatus(self, request: Message) -> Fields:
        name = self.images.get(request.message(1).text(1))
        return {1: {1: digest(name), 2: name, 4: 1 << 20}} if name else {}

    async def PullImage(self, request: Message) -> Fields:
        name = request.message(1).text(1)
        self.images[name] = self.images[digest(name)] = name
        return {1: digest(name)}

    def RunPodSandbox(self, request: Message) -> Fields:
        config = request.message(1)
        subnet, host = divmod(self.addresses_given, 250)
        self.addresses_given += 1
        ip = f"10.244.{subnet}.{host + 1}"
        box = Sandbox(config=config, labels=config.mapping(6), state=SANDBOX_READY, ip=ip)
        labels, annotations = config.repeated[6], config.repeated[7]
        box.listed = encode(
            {1: box.id, 2: config.raw(1), 4: box.created, 5: labels, 6: annotations}
        )
        self.sandboxes[box.id] = box
        return {1: box.id}

    def PodSandboxStatus(self, request: Message) -> Fields:
        box = self.sandboxes[request.text(1)]
        status: Fields = {
            1: box.id,
            2: box.config.raw(1),
            3: box.state,
            4: box.created,
            5: {1: box.ip},
            6: {1: {2: {2: 1}}},
            7: box.config.repeated[6],
            8: box.config.repeated[7],
        }
        return {1: status}

    def ListPodSandbox(self, request: Message) -> Fields:
        boxes = select(self.sandboxes, request.message(1), 3)
        return {1: [box.listed + encode({3: box.state}) for box in boxes]}

    def ListContainers(self, request: Message) -> Fields:
        wanted = request.message(1)
        box = wanted.text(3)
        found = [each for each in select(self.containers, wanted, 4) if box in ("", each.sandbox)]
        return {1: [each.listed + encode({6: each.state}) for each in found]}

    def CreateContainer(self, request: Message) -> Fields:
        config, box = request.message(2), self.sandboxes[request.text(1)]
        log = Path(box.config.text(3), config.text(11))
        log.touch()
        container = Container(
            config=config,
            labels=config.mapping(9),
            state=CREATED,
            sandbox=box.id,
            pod=box.config.message(1).text(1),
            image=self.images[config.message(2).text(1)],
            log=str(log),
        )
        entry: Fields = {
            1: container.id,
            2: box.id,
            3: config.raw(1),
            4: config.raw(2),
            5: digest(container.image),
            7: container.created,
            8: config.repeated[9],
            9: config.repeated[10],
        }
        container.listed = encode(entry)
        self.containers[container.id] = container
        return {1: container.id}

    def StartContainer(self, request: Message) -> Fields:
        container = self.containers[request.text(1)]
        container.state, container.started = RUNNING, time.time_ns()
        return {}

    def ContainerStatus(self, request: Message) -> Fields:
        container = self.containers[request.text(1)]
        config, image = container.config, container.image
        status: Fields = {
            1: container.id,
            2: config.raw(1),
            3: container.state,
            4: container.created,
            5: container.started,
            6: container.finished,
            7: container.exit_code,
            8: {1: image},
            9: image.rsplit(":", 1)[0] + "@" + digest(image),
            10: container.reason,
            12: config.repeated[9],
            13: config.repeated[10],
            14: config.repeated[7],
            15: container.log,
            16: {1: config.message(15).raw(1)},
            18: {1: {3: [0]}},
        }
        return {1: status}


class Handler(grpc.GenericRpcHandler):
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any]":
        name = details.method.rsplit("/", 1)[1]
        method: Callable[[Message], Any] = getattr(self.runtime, name, lambda _: {})

        async def call(data: bytes, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
            try:
                reply = method(Message(data))
                if asyncio.iscoroutine(reply):
                    reply = await reply
            except KeyError as error:
                await context.abort(grpc.StatusCode.NOT_FOUND, str(error.args[0]))
            return reply if isinstance(reply, bytes) else encode(reply)

        return grpc.unary_unary_rpc_method_handler(call)


async def serve(runtime: Runtime) -> None:
    server = grpc.aio.server(handlers=[Handler(runtime)])
    server.add_insecure_port("unix://" + sys.argv[1])
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(serve(Runtime()))
