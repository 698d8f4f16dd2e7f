"""Random bursts, placed wherever the filters allow: a seat that the webhook took to be free mostly comes true."""

import random

import pytest

from deskfit.admission import mutate as mutation
from deskfit.admission.candidates import Seat
from deskfit.apiserver.preparation import scheduler_sees
from deskfit.model.names import ZONE
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.scenario import Scenario
from tests.support.engine import profile
from tests.support.seats import ANY_SLICE, MEDIUM, SMALL, FrontDesk, a10, bound, desk, mig, t4, whole_l4

HA = [{}, {"level": "zone"}, {"level": "host"}, {"level": "zone", "mode": "balanced"}]


def drawn_cluster(draw):
    makers = [a10, whole_l4, t4, lambda name, size, zone, **more: mig(name, {SMALL: size, MEDIUM: 2}, zone, **more)]
    nodes = [
        draw.choice(makers)(f"n{index}", draw.randint(2, 3), draw.choice("abc"), cpu=draw.choice(["4", "16"]))
        for index in range(draw.randint(2, 6))
    ]
    slices = {"fallback": {"gpus": [{}]}, **ANY_SLICE}
    profiles = [desk(ha=draw.choice(HA)), profile("slice", ha=draw.choice(HA), **slices), profile("any", gpu={})]
    return [*nodes, *profiles]


def open_nodes(engine, pod):
    filtered = FilterResults(Scenario(engine.fleet), scheduler_sees(engine.context(), pod, "default"))
    return [engine.fleet.nodes.records[row].name for row in filtered.problems()[0].open_rows().nonzero()[0]]


def schedule(engine, queue, draw):
    """In the order of arrival, and again for as long as that places any. Gives the pods that are left."""
    while True:
        left = []
        for pod in queue:
            if nodes := open_nodes(engine, pod):
                engine.put(bound(pod, draw.choice(nodes)))
            else:
                left.append(pod)
        if len(left) == len(queue):
            return left
        queue = left


def play(seed, seats):
    """`seats` collects what each choice expected. Gives the expectations that did not come true."""
    draw = random.Random(seed)
    front, wrong = FrontDesk(*drawn_cluster(draw)), []
    shapes = {
        f"user-{number}": {
            "of": draw.choice(["desk", "desk", "slice", "slice", "any"]),
            "resources": {"requests": {"cpu": draw.choice("112")}},
            **({"nodeSelector": {ZONE: draw.choice("abc")}} if draw.random() < 0.2 else {}),
        }
        for number in range(4)
    }
    for _ in range(2):
        queue, expected = [], {}
        for owner in draw.choices(list(shapes), k=draw.randint(2, 7)):
            queue.append(pod := front.admit(owner=owner, **shapes[owner]))
            expected[pod["metadata"]["name"]] = seats[-1]
            if draw.random() < 0.5:
                front.engine.put(pod)
        left = schedule(front.engine, queue, draw)
        for pod in left:
            name = pod["metadata"]["name"]
            wrong += [name] if expected[name] is Seat.FREE else []
            front.engine.put(pod)
            front.engine.remove("Pod", "default", name)
    return wrong


@pytest.fixture
def seats(monkeypatch):
    found, choose = [], mutation.choose

    def recording(*arguments, **options):
        chosen = choose(*arguments, **options)
        found.append(chosen.seat)
        return chosen

    monkeypatch.setattr(mutation, "choose", recording)
    return found


def test_a_free_seat_nearly_always_comes_true(seats):
    wrong = [name for seed in range(100) for name in play(seed, seats)]
    print(f"{len(wrong)} of {seats.count(Seat.FREE)} free seats were lost")
    assert len(wrong) <= 0.02 * seats.count(Seat.FREE) and set(seats) >= set(Seat)
