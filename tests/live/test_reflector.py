"""A reflector against scripted answers, for the orders of failure that a real API server cannot be made to give."""

import threading

import pytest

from deskfit.kube import reflector as module
from deskfit.kube.client import ApiError, Event, Expired, Forbidden, NotFound, Page, Unreachable
from deskfit.kube.listing import key_of
from deskfit.kube.reflector import Reflector
from deskfit.model.kinds import KINDS

CUT, GONE, EXPIRED = Unreachable("cut"), NotFound("gone", 404), Expired("too old", 410)
REFUSED, BROKEN = Forbidden("refused", 403), ApiError("broken", 500)


def named(name, version="1"):
    return {"metadata": {"name": name, "resourceVersion": version}}


class Script:
    """Both the API server and the sink. A step is an error, a list of names, or a tuple of a watch's events."""

    def __init__(self, steps):
        self.steps, self.story, self.names, self.stop = list(steps), [], set(), threading.Event()

    def next(self):
        if not self.steps:
            self.stop.set()
        step = self.steps.pop(0)
        if isinstance(step, Exception):
            raise step
        return step

    def get(self, path):
        return {}

    def pages(self, path, query, size):
        names = self.next()
        assert isinstance(names, list)
        return [Page([named(name) for name in names], "1")]

    def watch(self, path, version, query, seconds):
        events = self.next()
        assert isinstance(events, tuple)
        self.story.append(f"from {version}")
        return events

    def held(self, kind):
        return {"": set(self.names)}

    def put(self, kind, obj, size):
        self.names.add(key_of(obj)[1])

    def remove(self, kind, namespace, name):
        self.names.remove(name)

    def listed(self, kind):
        pass

    def report(self, kind, state):
        self.story.append(" ".join([state, *sorted(self.names)]))


@pytest.mark.parametrize(
    ("kind", "steps", "story"),
    [
        pytest.param(
            "Node",
            [["a", "b"], EXPIRED, ["b", "c"]],
            "current a b; behind a b; current b c",
            id="an expired watch is mended by the difference to a new list",
        ),
        pytest.param(
            "Node",
            [["a"], (Event("BOOKMARK", named("", "7")),), CUT, CUT, (Event("ADDED", named("b", "8")),), ()],
            "current a; from 1; behind a; from 7; current a b; from 8",
            id="a broken watch resumes, and is current only after what was missed",
        ),
        pytest.param(
            "ResourceQuota",
            [["a"], REFUSED, REFUSED, ["a"]],
            "current a; behind a; current a",
            id="a passing refusal is not believed",
        ),
        pytest.param(
            "ResourceQuota",
            [["a"], REFUSED, REFUSED, REFUSED, REFUSED, ["b"]],
            "current a; behind a; unreadable; current b",
            id="a lasting refusal drops what would go stale",
        ),
        pytest.param(
            "DesktopProfile",
            [["a"], BROKEN, BROKEN, BROKEN],
            "current a; behind a; unreadable a",
            id="profiles outlast a failing list",
        ),
        pytest.param(
            "NodePool",
            [GONE, GONE, ["a"], GONE, GONE, GONE],
            "absent; current a; behind a; absent",
            id="a kind is installed and removed",
        ),
        pytest.param("Node", [CUT, CUT, CUT, CUT, ["a"]], "current a", id="an outage at the start settles nothing"),
        pytest.param(
            "Node",
            [["a"], (Event("ADDED", {}),), ["a"]],
            "current a; from 1; behind a; current a",
            id="a garbled event leads to a new list",
        ),
    ],
)
def test_a_reflector_recovers(monkeypatch, kind, steps, story):
    monkeypatch.setattr(module, "_FIRST_PAUSE", 0)
    monkeypatch.setattr(module, "_CATCH_UP_SECONDS", 600)
    script = Script(steps)
    Reflector(script, KINDS[kind], script).run(script.stop)
    assert "; ".join(script.story) == story
