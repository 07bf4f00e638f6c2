import socket
import struct
from urllib.parse import urlsplit

import pytest

from tests.faults.proxy import Proxy


@pytest.mark.parametrize("action", ["delay", "drop reply", "hold"])
def test_interception_delivers_the_request_of_a_disconnected_sender(action):
    with socket.create_server(("127.0.0.1", 0)) as server, Proxy(server.getsockname()[1]) as proxy:
        interception = proxy.intercept_request(b"word", action)
        with socket.create_connection(("127.0.0.1", urlsplit(proxy.url).port)) as sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # reset
            server_socket, _ = server.accept()
            sender.sendall(b"word")
        with server_socket:
            interception.wait()
            interception.released.set()
            assert server_socket.recv(4) == b"word"
