"""A forward proxy on loopback. Whatever host a request names, it goes to that port on loopback."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


@dataclass
class Proxy:
    url: str = ""
    requests: list[str] = field(default_factory=list)
    """The head of the first request on each connection."""


@contextmanager
def forwarding_proxy():
    proxy = Proxy()

    class Handler(BaseRequestHandler):
        def handle(self):
            opening = b""
            while b"\r\n\r\n" not in opening:
                opening += self.request.recv(65536) or b"\r\n\r\n"
            proxy.requests.append(head := opening.partition(b"\r\n\r\n")[0].decode())
            method, target = head.split()[:2]
            port = urlsplit(target if "://" in target else f"//{target}").port
            with socket.create_connection(("127.0.0.1", port)) as onward, suppress(OSError):
                if method == "CONNECT":
                    self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    onward.sendall(opening)
                other = {self.request: onward, onward: self.request}
                while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                    other[source].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        proxy.url = f"http://127.0.0.1:{server.server_address[1]}"
        try:
            yield proxy
        finally:
            server.shutdown()
