"""The webhook's latency, throughput and memory."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bench import reviews
from bench.clients import Client, Summary, flood
from bench.report import target
from bench.stage import Stage, await_view, memory, metric, staged

ROUNDS = 1000
_SERIALS = itertools.count()
_LONGEST_DISTURBANCE = 300


def take_turns(stage: Stage, names: tuple[str, ...], rounds: int, *, lean: bool = False) -> dict[str, Summary]:
    """Each round has a new pod shape, which every contender gets in turn. Their decisions are checked."""
    clients = {name: Client(stage.urls[name], stage.trust, lean=lean) for name in names}
    times: dict[str, list[float]] = {name: [] for name in names}
    warm_up = 50
    # OPA's collector goes on running after it has answered, so contenders take turns in blocks, with a pause between.
    for _ in range((rounds + warm_up) // warm_up):
        serials = list(itertools.islice(_SERIALS, warm_up))
        for name, client in clients.items():
            for serial in serials:
                obj = reviews.pod(serial) if name == "mutate" else reviews.deployment(serial)
                seconds, response = client.ask(reviews.review(obj))
                denied = name in ("validate", "opa") and reviews.is_impossible(serial)
                assert response["allowed"] is not denied and ("patch" in response) == (name == "mutate"), response
                assert name != "validate" or response["auditAnnotations"]["verdict"] in ("fits", "impossible"), response
                times[name].append(seconds)
            time.sleep(0.05)
    return {name: Summary.of(seconds[warm_up:]) for name, seconds in times.items()}


def _show(title: str, results: dict[str, Summary]) -> None:
    print(f"  {title}")
    for name, summary in results.items():
        print(f"    {name:9}{summary}")


def run(sizes: list[int]) -> None:
    previous = None
    for nodes in sizes:
        with staged(nodes) as stage:
            resident = memory(stage.server)
            print(
                f"\n{nodes} nodes, {nodes * 30} pods: synced in {stage.sync_seconds:.1f} s, {resident:.0f} MiB resident"
            )
            quiet = take_turns(stage, ("floor", "validate", "mutate", "opa"), ROUNDS)
            _show("with httpx", quiet)
            figures = (quiet["validate"].median, stage.sync_seconds, resident)
            for what, now, before in zip(("validation", "sync", "memory"), figures, previous or (), strict=False):
                target(f"{what}, against a tenth of the fleet", now / before, at_most=10)
            previous = figures
            if nodes == sizes[-1]:
                _at_full_size(stage, quiet, resident)


def _at_full_size(stage: Stage, quiet: dict[str, Summary], resident: float) -> None:
    floor, validate, mutate, opa = quiet.values()
    target("validation over the floor", validate.median / floor.median, at_most=3)
    target("OPA over validation", opa.median / validate.median, at_least=15)
    target("validation's 99th percentile over OPA's median", validate.p99 / opa.median, at_most=1)
    target("mutation over the floor", mutate.median / floor.median, at_most=2)
    target("resident MiB", resident, at_most=400)
    _show("with http.client", take_turns(stage, ("floor", "validate", "mutate"), ROUNDS, lean=True))
    _replicas(stage)
    _churn(stage)
    _many_clients(stage)
    _hard_case(stage)
    _relist(stage)
    print(f"  peak memory so far: {memory(stage.server, 'VmHWM'):.0f} MiB")
    _largest_reviews(stage)


def _replicas(stage: Stage) -> None:
    client, before = Client(stage.urls["validate"], stage.trust), None
    for replicas in (10, 100, 1000, 10_000):
        bodies = [reviews.review(reviews.deployment(next(_SERIALS), replicas)) for _ in range(100)]
        summary = Summary.of([client.ask(body)[0] for body in bodies])
        print(f"  {replicas} replicas: {summary}")
        if before:
            target("against a tenth of the replicas", summary.median / before, at_most=10)
        before = summary.median


def _churn(stage: Stage) -> None:
    names = ("validate", "mutate")
    quiet = take_turns(stage, names, 2 * ROUNDS)
    started, sent = time.monotonic(), stage.control(rate=200)
    busy = take_turns(stage, names, 2 * ROUNDS)
    _show(f"with {(stage.control() - sent) / (time.monotonic() - started):.0f} pod changes a second", busy)
    for name in names:
        target(f"{name}, against quiet", busy[name].median / quiet[name].median, at_most=1.5)
    # Then as fast as they are taken, until every pod has been replaced three times.
    pods, sizes = int(metric(stage.server, 'view_objects{kind="Pod"}')), [memory(stage.server)]
    end = time.monotonic() + _LONGEST_DISTURBANCE
    for _ in range(3):
        sent = stage.control(rate=10**6)
        while stage.control() < sent + 2 * pods and time.monotonic() < end:
            time.sleep(0.5)
        sizes.append(memory(stage.server))
    print(f"  resident over {stage.control(rate=0)} pod changes: {', '.join(f'{size:.0f}' for size in sizes)} MiB")
    time.sleep(5)


def _many_clients(stage: Stage) -> None:
    serials = list(itertools.islice(_SERIALS, 100_000))
    bodies = [(reviews.review(reviews.deployment(serial)), not reviews.is_impossible(serial)) for serial in serials]
    started = time.monotonic()
    times, wrong = asyncio.run(flood(stage.urls["validate"], stage.trust, iter(bodies), 50, 30))
    seconds = time.monotonic() - started
    print(f"  50 clients for {seconds:.0f} s: {len(times) / seconds:.0f} validations a second, {Summary.of(times)}")
    target("errors", wrong, at_most=0)


def _meanwhile(stage: Stage, is_over: Callable[[], bool], name: str, obj: Callable[[int], dict]) -> Summary:
    client, times = Client(stage.urls[name], stage.trust), []
    end = time.monotonic() + _LONGEST_DISTURBANCE
    while not times or (not is_over() and time.monotonic() < end):
        times += [client.ask(reviews.review(obj(next(_SERIALS))))[0] for _ in range(20)]
    return Summary.of(times)


def _hard_case(stage: Stage) -> None:
    client = Client(stage.urls["validate"], stage.trust)
    alone = client.ask(reviews.review(reviews.hard_case(0)))[0]
    with ThreadPoolExecutor(1) as pool:
        hard = pool.submit(lambda: [client.ask(reviews.review(reviews.hard_case(serial)))[0] for serial in range(5)])
        others = _meanwhile(stage, hard.done, "validate", reviews.deployment)
    print(f"  a hard case takes {alone:.2f} s alone and {max(hard.result()):.2f} s at worst among others")
    print(f"  validations beside it: {others}")


def _relist(stage: Stage) -> None:
    lists = 'view_lists_total{kind="Pod"}'
    for name, obj in (("validate", reviews.deployment), ("mutate", reviews.pod)):
        before, started = metric(stage.server, lists), time.monotonic()
        stage.control(expire=1)
        others = _meanwhile(stage, lambda before=before: metric(stage.server, lists) > before, name, obj)
        print(f"  during a relist of {time.monotonic() - started:.0f} s, {name}: {others}")
        await_view(stage.server)


def _largest_reviews(stage: Stage) -> None:
    obj = reviews.deployment(0)
    obj["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": f"A{n}", "value": "x"} for n in range(250_000)]
    body = reviews.review(obj)
    with ThreadPoolExecutor(12) as pool:
        answers = pool.map(lambda _: stage.server.http.post("/validate", content=body, timeout=60), range(12))
        statuses = dict(Counter(answer.status_code for answer in answers))
    peak = memory(stage.server, "VmHWM")
    print(f"  12 reviews of {len(body) / 2**20:.1f} MiB at once: statuses {statuses}, {peak:.0f} MiB at the peak")
