"""A TCP proxy on loopback that drops, holds or delays a selected request."""

import re
import select
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field

COMMIT = b"XTRIM"  # patterns that only these requests match
DELETE = b"\r\ndelete\r\n"
PUSH = b"tallied"
READ = rb"XRANGE\r\n\$\d+\r\n[^\r]*:in\r\n"
INSPECT = b"GROUPS\r\n"


@dataclass
class Interception:
    pattern: bytes
    action: str
    triggered: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)
    completed: threading.Event = field(default_factory=threading.Event)

    def wait(self):
        assert self.triggered.wait(30), f"no request matched {self.pattern}"

    def release(self):
        self.released.set()
        assert self.completed.wait(30)


class Proxy:
    """New connections go to `port`, which a test may change."""

    def __init__(self, port):
        self.port, self._interceptions, self._lock = port, [], threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._blackholed = set(), set()
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self.connection_count = self.request_count = self.request_bytes = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def intercept_request(self, pattern, action):
        """Apply `action` to the next request that matches `pattern`.

        `drop request` and `drop reply` close the connection. `hold` keeps the request until it is
        released. `delay` disconnects the sender, and delivers the request once it is released.
        """
        self._interceptions.append(interception := Interception(pattern, action))
        return interception

    def close_connections(self):
        for end in list(self._sockets):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def blackhole_connections(self):
        """Make the open connections discard all data, without closing them."""
        self._blackholed |= self._sockets

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.close_connections()
        assert error_type or not self._interceptions, f"never intercepted: {self._interceptions}"

    def _accept(self):
        with suppress(OSError):
            while True:
                client_socket, _ = self._listener.accept()
                self.connection_count += 1
                threading.Thread(target=self._relay, args=[client_socket], daemon=True).start()

    def _relay(self, client_socket):
        self._sockets.add(client_socket)
        with (
            client_socket,
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.port)) as server_socket,
        ):
            for end in client_socket, server_socket:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (end := select.select([client_socket, server_socket], [], [])[0][0]).recv(
                1 << 20
            ):
                if client_socket in self._blackholed:
                    continue
                if end is server_socket:
                    client_socket.sendall(data)
                    continue
                self.request_count, self.request_bytes = (
                    self.request_count + 1,
                    self.request_bytes + len(data),
                )
                if not (interception := self._pop_interception(data)):
                    server_socket.sendall(data)
                elif not self._apply_interception(interception, data, client_socket, server_socket):
                    break
        self._sockets.discard(client_socket)

    def _pop_interception(self, data):
        with self._lock:
            for index, interception in enumerate(self._interceptions):
                if re.search(interception.pattern, data):
                    return self._interceptions.pop(index)
        return None

    def _apply_interception(self, interception, data, client_socket, server_socket):
        """Apply `interception` to the request `data`. Return whether the connection stays open."""
        with suppress(OSError):  # the sender may have disconnected
            while select.select([client_socket], [], [], 0.02)[0] and (
                more := client_socket.recv(1 << 20)
            ):
                data += more
            if interception.action == "delay":
                client_socket.shutdown(socket.SHUT_RDWR)
        interception.triggered.set()
        if interception.action in ("hold", "delay"):
            interception.released.wait(60)
        try:
            if interception.action != "drop request":
                server_socket.sendall(data)
            if interception.action == "hold":
                select.select([server_socket], [], [], 30)
            else:  # the server closes the connection once it has executed every command
                server_socket.shutdown(socket.SHUT_WR)
                while server_socket.recv(1 << 20):
                    pass
        finally:
            interception.completed.set()
        return interception.action == "hold"
