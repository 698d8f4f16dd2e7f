"""What one tenant's heavy objects cost the requests of the others."""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench import heavy_objects, reviews
from bench.clients import Client, Summary
from bench.fleet import Json
from bench.stage import Stage, events, memory
from deskfit.model.names import PROFILE_LABEL

_SECONDS = 6  # each heavy object is sent again and again for this long
_CLIENTS, _PER_SECOND = 10, 50  # the others' requests, in all


def beside(stage: Stage, disturb: Callable[[], object]) -> Summary:
    """Half validations, half mutations. Each is timed from when it was due, so that a stall counts in full."""
    is_over, started = threading.Event(), time.perf_counter() + 0.3

    def keep_asking(number: int) -> list[float]:
        name, make = list(reviews.ORDINARY.items())[number % 2]
        client, times = Client(stage.urls[name], stage.trust, lean=True), []
        for turn in itertools.count(number, _CLIENTS):
            body, due = reviews.review(make(next(reviews.SERIALS)), dry_run=True), started + turn / _PER_SECOND
            if is_over.wait(due - time.perf_counter()):
                break
            client.ask(body)
            times.append(time.perf_counter() - due)
        return times[1:]  # the first has made the connection

    with ThreadPoolExecutor(_CLIENTS) as pool:
        asking = [pool.submit(keep_asking, number) for number in range(_CLIENTS)]
        try:
            time.sleep(0.5)
            while time.perf_counter() < started + _SECONDS:
                disturb()
        finally:
            is_over.set()
    return Summary.of([seconds for client in asking for seconds in client.result()])


def _coming_and_going(stage: Stage, pods: list[Json]) -> Callable[[], None]:
    added, deleted = events("ADDED", pods), events("DELETED", pods)

    def disturb() -> None:
        stage.send(added)
        stage.await_pods(len(pods))
        stage.send(deleted)
        stage.await_pods()

    return disturb


def _reviewed(stage: Stage, obj: Json) -> Callable[[], object]:
    obj["spec"]["template"]["metadata"]["labels"][PROFILE_LABEL] = "any"
    return partial(Client(stage.urls["validate"], stage.trust).ask, reviews.review(obj))


def run(stage: Stage) -> None:
    print(f"  beside nothing: {beside(stage, partial(time.sleep, 1))}")
    before = memory(stage.server)
    pods = [heavy_objects.new_resources(serial) for serial in range(60)]
    print(f"  beside 60 Pods with 250 new resources each: {beside(stage, _coming_and_going(stage, pods))}")
    print(f"    they leave {memory(stage.server) - before:.0f} MiB of resident memory behind")
    for what, pod in {
        "10 anti-affinity terms of 8,000 namespaces": heavy_objects.many_namespaces(),
        "10,000 anti-affinity terms": heavy_objects.many_terms(),
        "10,000 labels": heavy_objects.many_labels(),
        "10,000 host ports": heavy_objects.many_ports(),
    }.items():
        print(f"  beside a Pod with {what}: {beside(stage, _coming_and_going(stage, [pod]))}")

    crowd = heavy_objects.crowd(3 * stage.nodes, stage.nodes)
    stage.stream("ADDED", crowd)
    stage.await_pods(len(crowd))
    for what, obj in {
        f"150 times Exists, on a label that differs for {len(crowd)} pods": heavy_objects.repeated_exists(),
        "250 terms that each select every pod": heavy_objects.terms_over_every_pod(),
        "three crossing spread constraints": reviews.hard_case(0),
    }.items():
        review = _reviewed(stage, obj)
        alone = review()[0]
        print(f"  beside a Deployment with {what} ({alone * 1000:.0f} ms alone): {beside(stage, review)}")
    stage.stream("DELETED", crowd)
    stage.await_pods()
