"""The API client against a local server that is overloaded, which a real one cannot be made to be on cue."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from kubernetes.client import Configuration

from deskfit.kube import client as module
from deskfit.kube.client import Api, ApiError
from deskfit.kube.reflector import Reflector
from deskfit.model.kinds import NODE

EMPTY_LIST = (200, {}, {"metadata": {"resourceVersion": "1"}, "items": []})


def busy(seconds, status=429):
    return status, {"Retry-After": seconds}, {"message": "too many requests"}


@pytest.fixture
def served(monkeypatch):
    """Gives the `answers` in order. The client's sleeps are noted in `slept`, and not slept."""
    script = SimpleNamespace(answers=[], paths=[], slept=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = script.answers.pop(0)
            script.paths.append(self.path)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode() + b"\n")

    clock = SimpleNamespace(sleep=script.slept.append, monotonic=lambda: sum(script.slept))
    monkeypatch.setattr(module, "time", clock)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        configuration = Configuration(host=f"http://127.0.0.1:{server.server_port}")
        configuration.proxy = None
        script.api = Api(configuration, "default")
        yield script
        server.shutdown()


def test_a_page_is_asked_for_again_after_the_time_that_the_server_names(served):
    first = (200, {}, {"metadata": {"continue": "next"}, "items": [{}]})
    served.answers += [first, busy("3"), busy("2", 503), EMPTY_LIST]
    assert len(list(served.api.pages("/api/v1/nodes"))) == 2
    assert served.slept == [3, 2]
    assert all("continue=next" in path for path in served.paths[1:])


@pytest.mark.parametrize(
    ("answer", "retry_after"),
    [
        pytest.param(busy("5"), 5, id="longer than the timeout"),
        pytest.param(busy("86400"), 300, id="absurdly long"),
        pytest.param(busy("soon"), None, id="garbled"),
        pytest.param(busy("1", 403), None, id="on a refusal"),
        pytest.param((503, {}, {}), None, id="absent"),
    ],
)
def test_a_call_that_cannot_wait_fails_at_once(served, answer, retry_after):
    served.answers.append(answer)
    with pytest.raises(ApiError) as raised:
        served.api.get("/api/v1/namespaces/studio", timeout=2)
    assert (raised.value.retry_after, served.slept) == (retry_after, [])


def test_a_server_that_never_has_time_is_not_asked_for_ever(served):
    served.answers += [busy("0")] * 11
    with pytest.raises(ApiError, match="HTTP 429"):
        served.api.get("/api/v1/nodes")
    assert not served.answers


def test_a_reflector_rests_for_as_long_as_a_watch_asks(served):
    overloaded = {"type": "ERROR", "object": {"code": 429, "details": {"retryAfterSeconds": 40}}}
    served.answers += [EMPTY_LIST, (200, {}, overloaded)]
    rests = []
    sink = SimpleNamespace(held=lambda kind: {}, listed=lambda kind: None, report=lambda kind, state: None)
    Reflector(served.api, NODE, sink).run(SimpleNamespace(is_set=lambda: bool(rests), wait=rests.append))
    assert rests == [40]


def test_pages_get_shorter_while_their_objects_are_large(served, monkeypatch):
    monkeypatch.setattr(module, "_LARGEST_PAGE", 5000)
    large = (200, {}, {"metadata": {"continue": "a"}, "items": [{"text": "x" * 1000}] * 10})
    small = (200, {}, {"metadata": {"continue": "b"}, "items": [{}] * 4})
    served.answers += [large, small, EMPTY_LIST]
    list(served.api.pages("/api/v1/pods", size=10))
    assert [path.split("limit=")[1].partition("&")[0] for path in served.paths] == ["10", "4", "10"]
