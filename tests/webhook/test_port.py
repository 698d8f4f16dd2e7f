"""The port's limits, on a real `deskfit serve` whose numbers are scaled down."""

import http.client
import json
import socket
import ssl
import sys
from contextlib import ExitStack, closing, suppress

import pytest

from testbed import Server, wait_for
from tests.support.cluster import pod
from tests.support.webhook import ask, log_of, metric, profile, review, write

MIB = 1 << 20
CONNECTIONS = 24
DESKTOP = pod("desktop", "studio", "cad")
UPLOAD = b"POST /validate HTTP/1.1\r\nhost: deskfit\r\ncontent-length: %d\r\n\r\n"
PROBE = b"GET /healthz HTTP/1.1\r\nhost: deskfit\r\n\r\n"
PROGRAM = """#!{python}
import functools
from deskfit.cli.main import main
from deskfit.webhook import server
server.ConnectionLimits = functools.partial(server.ConnectionLimits, **{limits})
main()
"""


def serve_with(folder, **limits):
    program = folder / "deskfit"
    program.write_text(PROGRAM.format(python=sys.executable, limits=limits))
    program.chmod(0o755)
    with Server("--profiles", write(folder / "profiles.yaml", profile("cad")), program=program) as running:
        yield running
        assert not [entry for entry in log_of(running) if "stack" in entry]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    yield from serve_with(tmp_path_factory.mktemp("patient"), connections=CONNECTIONS, greeting_seconds=30)


@pytest.fixture(scope="module")
def hasty_server(tmp_path_factory):
    yield from serve_with(tmp_path_factory.mktemp("hasty"), greeting_seconds=1, request_seconds=1, idle_seconds=2)


@pytest.fixture
def connect():
    """Opens a connection and sends something; with None, it does not even start TLS."""
    with ExitStack() as opened:

        def open_one(server, sent=b"", source="127.0.0.1"):
            client = opened.enter_context(socket.create_connection(("127.0.0.1", server.port), 20, (source, 0)))
            if sent is not None:
                trust = ssl.create_default_context(cafile=server.ca)
                client = opened.enter_context(trust.wrap_socket(client, server_hostname="127.0.0.1"))
                client.sendall(sent)
            return client

        yield open_one


def read_until_closed(client):
    """Raises TimeoutError if the server keeps the connection."""
    received = b""
    with suppress(ConnectionError, ssl.SSLError):
        while part := client.recv(65536):
            received += part
    return received


def status_on(client):
    with closing(http.client.HTTPResponse(client)) as response:
        response.begin()
        response.read()
        return response.status


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        pytest.param(b"GET /" + b"a" * 17_000, b"431", id="a long path"),
        pytest.param(PROBE[:-2] + b"a: " + b"a" * 17_000, b"431", id="a header with no end"),
        pytest.param(PROBE[:-2] + b"a: " + b"a" * 17_000 + b"\r\n\r\n", b"431", id="a whole long header"),
        pytest.param(PROBE[:-2] + b"a: b\r\n" * 101 + b"\r\n", b"400", id="many headers"),
        pytest.param(b"\r\n" * 9_000, b"431", id="empty lines"),
        pytest.param(
            b"POST /mutate HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\na: " + b"a" * 17_000,
            b"431",
            id="a trailer",
        ),
        pytest.param(PROBE * 100, b"400", id="pipelined requests"),
    ],
)
def test_headers_past_a_limit_end_the_connection(server, connect, sent, status):
    assert read_until_closed(connect(server, sent)).split()[1] == status
    assert "patch" in ask(server, "/mutate", DESKTOP)


def test_the_limit_on_headers_is_for_each_request_and_not_for_the_connection(server, connect):
    client = connect(server)
    for _ in range(5):
        client.sendall(PROBE[:-2] + b"a: " + b"a" * 15_000 + b"\r\n\r\n")
        assert status_on(client) == 200


STALLED = {
    "no handshake": None,
    "no request": b"",
    "half of the headers": PROBE[:-4],
    "half of a body": UPLOAD % 100 + b"{",
    "half of a refused body": UPLOAD % (9 * MIB) + b" " * 100_000,
    "no second request": PROBE,
}


def test_a_silent_client_is_dropped_at_whatever_stage(hasty_server, connect):
    clients = {stage: connect(hasty_server, sent) for stage, sent in STALLED.items()}
    answered = {stage for stage, client in clients.items() if read_until_closed(client)}
    assert answered == {"half of a refused body", "no second request"}
    assert metric(hasty_server, "dropped_connections_total", reason="timeout") >= 5


def test_a_trickle_of_bytes_gains_no_time(hasty_server, connect):
    client = connect(hasty_server, UPLOAD % 10_000)

    def is_dropped():
        try:
            client.sendall(b" ")
        except OSError:
            return True

    assert wait_for(is_dropped, timeout=20)


@pytest.mark.parametrize("sent", [*STALLED.values(), PROBE * 5], ids=[*STALLED, "refused, but not closing"])
def test_a_full_port_takes_a_newcomer_and_keeps_another_addresses_connection(server, connect, sent):
    api_server = connect(server)
    flood = [connect(server, sent, source="127.0.0.2") for _ in range(CONNECTIONS + 8)]

    read_until_closed(flood[0])
    api_server.sendall(PROBE)
    assert status_on(api_server) == status_on(connect(server, PROBE)) == 200


def test_stalled_uploads_keep_out_neither_an_ordinary_review_nor_a_large_one(server, connect):
    stalled = [connect(server, UPLOAD % (8 * MIB) + b" " * (8 * MIB - 1)) for _ in range(9)]
    assert status_on(stalled[0]) == 503

    body = json.dumps(review(DESKTOP)).encode()
    for size in (len(body), 7 * MIB):
        padded = body.ljust(size)
        assert "patch" in server.http.post("/mutate", content=iter([padded[:9], padded[9:]])).json()["response"]
