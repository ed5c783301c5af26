"""A loopback TCP proxy that delays, without limiting bandwidth. Usage: proxy.py LISTEN TARGET

Each line on standard input sets the round trip in milliseconds, half of it each way.
"""

import contextlib
import socket
import sys
import threading
import time
from queue import SimpleQueue

Pending = SimpleQueue[tuple[float, bytes] | None]


class Proxy:
    def __init__(self, target: int) -> None:
        self.target = target
        self.one_way = 0.0

    def accept(self, listener: socket.socket) -> None:
        while True:
            near, _ = listener.accept()
            # Loopback connects at once. Over a network, no byte leaves before TCP's round trip.
            established = time.monotonic() + 2 * self.one_way
            far = socket.create_connection(("127.0.0.1", self.target))
            for source, sink in (near, far), (far, near):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                pending: Pending = SimpleQueue()
                receiving = (source, pending, established)
                threading.Thread(target=self.receive, args=receiving, daemon=True).start()
                threading.Thread(target=self.deliver, args=(pending, sink), daemon=True).start()

    def receive(self, source: socket.socket, pending: Pending, established: float) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                pending.put((max(time.monotonic(), established) + self.one_way, data))
        pending.put(None)

    def deliver(self, pending: Pending, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while item := pending.get():
                due, data = item
                if (wait := due - time.monotonic()) > 0:
                    time.sleep(wait)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def main() -> None:
    listen, target = map(int, sys.argv[1:])
    proxy = Proxy(target)
    listener = socket.create_server(("127.0.0.1", listen), backlog=1024)
    threading.Thread(target=proxy.accept, args=(listener,), daemon=True).start()
    for line in sys.stdin:
        proxy.one_way = float(line) / 2000


if __name__ == "__main__":
    main()
