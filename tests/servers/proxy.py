"""An HTTP proxy on loopback that counts traffic, and adds latency, a bandwidth limit and faults."""

import contextlib
import http.client
import http.server
import random
import select
import socket
import struct
import threading
import time
from typing import NamedTuple
from urllib.parse import urlsplit

FAULTS = (429, 503, "reset", "stall", "cut")

_PIECE = 256 << 10


class Request(NamedTuple):
    method: str
    path: str
    headers: http.client.HTTPMessage


class Server(http.server.ThreadingHTTPServer):
    """Serves in a thread while its `with` block lasts."""

    request_queue_size = 1024

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url, self.closing = f"http://127.0.0.1:{self.server_port}", threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up all the time."""


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response_only(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


class Proxy(Server):
    """`rule(request)` may return a status to answer with, one of `FAULTS`, or "whole" to ignore Range.

    `bandwidth` is bytes a second on each connection. `sent` counts the bytes of the bodies passed to clients.
    """

    def __init__(self, upstream, latency=0.0, bandwidth=None, rule=None):
        super().__init__(_Forwarder)
        self.upstream, self.latency, self.bandwidth, self.rule = urlsplit(upstream).netloc, latency, bandwidth, rule
        self.requests, self.faults, self.sent, self.lock = [], [], 0, threading.Lock()

    def reset(self):
        self.requests, self.faults, self.sent = [], [], 0


def flaky(share=0.1, seed=0, faults=FAULTS):
    rng = random.Random(seed)
    return lambda request: rng.choice(faults) if rng.random() < share else None


class _Forwarder(Handler):
    def setup(self):
        super().setup()
        self.upstream = http.client.HTTPConnection(self.server.upstream)

    def finish(self):
        self.upstream.close()
        super().finish()

    def forward(self):
        proxy, request = self.server, Request(self.command, self.path, self.headers)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with proxy.lock:
            proxy.requests.append(request)
        if fault := proxy.rule and proxy.rule(request):
            proxy.faults.append(fault)
        time.sleep(proxy.latency)
        if isinstance(fault, int):
            return self.answer(fault, f"<Error><Code>Injected</Code><Message>{self.path}</Message></Error>".encode())
        if fault == "reset":
            return self._hang_up()
        headers = {name: value for name, value in self.headers.items() if (name.lower(), fault) != ("range", "whole")}
        try:
            self.upstream.request(self.command, self.path, body, headers)
            reply = self.upstream.getresponse()
        except ConnectionError:  # The server had closed an idle connection.
            return self._hang_up()
        whole = reply.read() if reply.length is None else None
        size = len(whole) if whole is not None else reply.length
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        if whole is not None:
            self.send_header("Content-Length", str(size))
        self.end_headers()
        self._relay(reply, whole, size // 2 if fault in ("cut", "stall") else size)
        while fault == "stall" and not proxy.closing.is_set() and not select.select([self.connection], [], [], 0.2)[0]:
            pass  # Until the client hangs up.
        return self._hang_up() if fault in ("cut", "stall") else reply.read()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def _relay(self, reply, whole, size):
        proxy, began, done, buffer = self.server, time.monotonic(), 0, memoryview(bytearray(min(size, _PIECE)))
        while done < size:
            piece = whole[:size] if whole is not None else buffer[: reply.readinto(buffer[: size - done])]
            if not piece:
                raise ConnectionError
            done += len(piece)
            if proxy.bandwidth:
                time.sleep(max(began + done / proxy.bandwidth - time.monotonic(), 0))
            with proxy.lock:
                proxy.sent += len(piece)
            self.wfile.write(piece)

    def _hang_up(self):
        self.close_connection = True
        with contextlib.suppress(OSError):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
