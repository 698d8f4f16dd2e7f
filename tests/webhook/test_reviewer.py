"""What happens around the engine when it fails or takes long. It does neither at will, so its calls are replaced."""

import asyncio
import base64
import itertools
import json
import logging
import threading
from unittest.mock import AsyncMock

import pytest

from deskfit.admission.reviews import Decision
from deskfit.engine.engine import Engine
from deskfit.kube.cache_lock import Busy, CacheLock
from deskfit.logs import JsonFormatter
from deskfit.model.names import ZONE
from deskfit.webhook import fairness
from deskfit.webhook import reviewer as module
from deskfit.webhook.metrics import Metrics
from deskfit.webhook.reviewer import Reviewer
from deskfit.webhook.wire import write_review
from tests.support.cluster import pod, profile
from tests.support.engine import bound_claim, engine_of, mounting
from tests.support.seats import SHARED, a10, desk, t4
from tests.support.webhook import review, said

DESKTOP = pod("desktop", "studio", "cad")


class Harness:
    def __init__(self, lookups=None):
        lock = CacheLock()
        lock.open()
        self.metrics = Metrics()
        self.reviewer = Reviewer(Engine(), lock, self.metrics, lookups)

    async def ask(self, path, size=1000, **fields):
        return json.loads(await self.reviewer.answer(path, review(DESKTOP, **fields)["request"], size))["response"]

    def errors(self, cause):
        return self.metrics.registry.get_sample_value("deskfit_errors_total", {"cause": cause})


@pytest.mark.parametrize(
    ("path", "operation", "allowed"),
    [("/validate", "CREATE", True), ("/mutate", "CREATE", False), ("/mutate", "UPDATE", True)],
)
def test_an_internal_error_stops_only_a_pod_that_would_lack_its_profile(monkeypatch, caplog, path, operation, allowed):
    def broken(*_, **__):
        raise KeyError("hunter2")

    async def scenario():
        harness = Harness()
        return await harness.ask(path, operation=operation), harness.errors("internal")

    monkeypatch.setattr(module, path[1:], broken)
    with caplog.at_level(logging.ERROR):
        response, errors = asyncio.run(scenario())
    assert (response["allowed"], errors) == (allowed, 1)
    assert "internal error (KeyError at webhook/test_reviewer.py:" in said(response)
    line = JsonFormatter().format(caplog.records[0])
    assert json.loads(line)["stack"][-1].startswith("webhook/test_reviewer.py:")
    assert "hunter2" not in line + said(response)


def test_a_hard_case_holds_up_neither_easy_ones_nor_for_long_other_hard_ones(monkeypatch):
    began, release = threading.Event(), threading.Event()

    def validate(context, request, **_):
        if request["name"] == "easy":
            return Decision(True, warnings=("easy",))
        if not context.budget.spend(100_000):
            return Decision(True, warnings=("wider bounds",))
        began.set()
        release.wait(60)
        return Decision(True, warnings=("exact",))

    async def scenario():
        harness = Harness()
        first = asyncio.create_task(harness.ask("/validate", name="hard"))
        await asyncio.to_thread(began.wait)
        monkeypatch.setattr(module, "_PATIENCE", 0.01)
        answers = [await harness.ask("/validate", name=name) for name in ("easy", "hard")]
        release.set()
        return [said(answer) for answer in (*answers, await first)], harness.errors("overload")

    monkeypatch.setattr(module, "validate", validate)
    assert asyncio.run(scenario()) == (["easy", "wider bounds", "exact"], 1)


def test_one_namespaces_hard_cases_take_one_place_in_the_workers_queue(monkeypatch):
    order = []

    def validate(context, request, **_):
        if not context.budget.spend(100_000):
            return Decision(True, warnings=("wider bounds",))
        order.append(request["namespace"])
        return Decision(True, warnings=("exact",))

    async def scenario():
        harness = Harness()
        return await asyncio.gather(*(harness.ask("/validate", namespace=name) for name in ["loud"] * 50 + ["quiet"]))

    monkeypatch.setattr(module, "validate", validate)
    assert said(asyncio.run(scenario())[-1]) == "exact"
    assert order.index("quiet") == 1


def test_one_namespaces_costly_reviews_let_another_pass_on_the_loop(monkeypatch):
    order = []

    def mutate(_context, _assumed, request, **_):
        order.append(request["namespace"])
        return Decision()

    async def scenario():
        harness = Harness()
        await asyncio.gather(*(harness.ask("/mutate", namespace=name) for name in ["loud"] * 20 + ["quiet"]))

    monkeypatch.setattr(module, "mutate", mutate)
    monkeypatch.setattr(fairness, "thread_time", itertools.count(step=0.006).__next__)
    asyncio.run(scenario())
    assert order == ["loud", "quiet"] + ["loud"] * 19


def test_a_large_workload_is_never_judged_on_the_loop_however_busy_the_worker_is(monkeypatch):
    threads = set()

    def decide(*_, **__):
        threads.add(threading.current_thread())
        return Decision()

    async def scenario():
        harness = Harness()
        return await asyncio.gather(*(harness.ask("/validate", size=1 << 20) for _ in range(20)))

    monkeypatch.setattr(module, "validate", decide)
    last = asyncio.run(scenario())[-1]
    assert (last["allowed"], "too busy" in said(last)) == (True, True)
    assert threads and threading.current_thread() not in threads


@pytest.mark.parametrize("size", [1000, 1 << 20])
@pytest.mark.parametrize(
    "obstacle", [AsyncMock(side_effect=Busy), lambda *_, **__: asyncio.Future()], ids=["full", "slow"]
)
def test_a_busy_webhook_injects_the_default_choice(monkeypatch, size, obstacle):
    async def scenario():
        harness = Harness()
        harness.reviewer.engine.put(profile("cad", gpu={"minMemory": "24Gi"}, whenFull="deny"))
        monkeypatch.setattr(harness.reviewer, "_decide", obstacle)
        return await harness.ask("/mutate", size=size), harness.errors("overload")

    monkeypatch.setattr(module, "_LONGEST_CHOICE", 0.01)
    response, errors = asyncio.run(scenario())
    assert (response["allowed"], b"nvidia.com/gpu" in base64.b64decode(response["patch"]), errors) == (True, True, 1)


def test_a_burst_of_pods_with_a_new_profile_fetches_it_once():
    lookups = AsyncMock()

    async def scenario():
        harness = Harness(lookups)

        async def fetch(name):
            await asyncio.sleep(0)
            harness.reviewer.engine.put(profile(name, gpu={"models": ["L4"]}))

        lookups.profile.side_effect = fetch
        return await asyncio.gather(*(harness.ask("/mutate") for _ in range(20)))

    assert all("patch" in response for response in asyncio.run(scenario()))
    assert lookups.profile.await_count == 1


def test_the_choice_waits_a_moment_for_a_claim_that_the_watch_has_yet_to_deliver():
    async def scenario():
        harness = Harness(AsyncMock())
        engine = harness.reviewer.engine = engine_of(a10("a", zone="a"), t4("t", zone="b"), desk())
        request = review(pod("desktop", "default", "desk", volumes=mounting("home")))["request"]
        for obj in bound_claim("home", ZONE, "b"):
            asyncio.get_running_loop().call_soon(engine.put, obj)
        return json.loads(await harness.reviewer.answer("/mutate", request, 1000))["response"]

    assert SHARED.encode() in base64.b64decode(asyncio.run(scenario())["patch"])


def test_a_job_that_gives_up_or_is_cancelled_leaves_nothing_in_its_queue():
    async def scenario():
        queue, release = fairness.FairQueue(), asyncio.Event()
        first, impatient, cancelled, last = (
            asyncio.create_task(queue.wait_for("key", release.wait, patience)) for patience in (60, 0, 60, 60)
        )
        with pytest.raises(Busy):
            await impatient
        cancelled.cancel()
        release.set()
        return await first, await last, len(queue)

    assert asyncio.run(scenario()) == (True, True, 0)


def test_a_warning_is_one_line_or_the_api_server_would_drop_it():
    answer = json.loads(write_review("uid", Decision(True, warnings=("two\n\tlines",))))
    assert answer["response"]["warnings"] == ["two lines"]
