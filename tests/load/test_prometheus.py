"""The client of Prometheus, against servers that misbehave."""

import socketserver
import threading
import time
from contextlib import suppress

import pytest

from deskfit.controllers import prometheus
from deskfit.controllers.prometheus import Prometheus, PrometheusError


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nServer: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["header", "body"])
def test_an_answer_that_drips_for_ever_is_a_failure(monkeypatch, start):
    class Dripping(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.request.sendall(start)
                while self.request.send(b" "):
                    time.sleep(0.01)

    monkeypatch.setattr(prometheus, "_TIMEOUT_SECONDS", 0.5)
    with socketserver.TCPServer(("127.0.0.1", 0), Dripping) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(PrometheusError, match="took more than"):
            Prometheus(f"http://127.0.0.1:{server.server_address[1]}").values_by(["node"], "up")
