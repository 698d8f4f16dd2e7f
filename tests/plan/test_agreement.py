"""`check`, `plan`, `capacity` and the mutating webhook count the same desktops, and must agree."""

import random

import pytest

import deskfit
from deskfit.apiserver.preparation import scheduler_sees
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.scenario import Scenario
from tests.plan.builders import LISTS, desktop
from tests.support.engine import GPU, profile, quota
from tests.support.seats import MEDIUM, SMALL, FrontDesk, a10, bound, mig, t4, whole_l4

WANTED = 40
TIERS = [{"models": ["A10"]}, {"models": ["L4", "A10"]}, {"sharing": "time-slicing"}, {"sharing": "mig"}]
HA = [{}, {}, {"level": "host"}, {"level": "zone"}, {"level": "zone", "mode": "balanced"}]


def drawn(seed):
    """Nodes, perhaps a quota, and a profile whose HA binds bare Pods as it binds replicas."""
    draw = random.Random(seed)
    makers = [a10, whole_l4, t4, lambda name, size, zone, **more: mig(name, {SMALL: size, MEDIUM: 2}, zone, **more)]
    nodes = [
        draw.choice(makers)(f"n{index}", draw.randint(2, 3), draw.choice("abc"), cpu=draw.choice(["4", "16"]))
        for index in range(draw.randint(2, 6))
    ]
    first, *later = draw.sample(TIERS, draw.randint(1, 3))
    spec = {"gpu": first, "resources": {"requests": {"cpu": draw.choice((1, 2, 3))}}, "whenFull": "deny"}
    spec |= {"fallback": {"gpus": later}} if later else {}
    spec |= {"ha": ha | {"groupBy": "profile"}} if (ha := draw.choice(HA)) else {}
    quotas = [quota({f"requests.{GPU}": str(draw.randint(1, 4))})] if draw.random() < 0.3 else []
    return [*nodes, *quotas, profile("desk", **spec)], draw


def admitted(objects, draw):
    """Sends Pods until the webhook refuses one, and binds each to any node that takes it."""
    front, running = FrontDesk(*objects), 0
    while front.next_gpu() is not None:
        pod, engine = front.admit(), front.engine
        filtered = FilterResults(Scenario(engine.fleet), scheduler_sees(engine.context(), pod, "default"))
        rows = filtered.problems()[0].open_rows().nonzero()[0].tolist()
        engine.put(bound(pod, engine.fleet.nodes.records[draw.choice(rows)].name))
        running += 1
    return running


@pytest.mark.parametrize("seeds", [range(60), range(60, 120)], ids=str)
def test_they_agree(seeds):
    for seed in seeds:
        objects, draw = drawn(seed)
        cluster, workload = deskfit.Cluster.from_objects([*objects, *LISTS]), desktop("desks", "desk", replicas=WANTED)
        least, most = checked = cluster.check(workload)[0].placed
        assert cluster.plan(workload).wanted[0].placed == checked, seed
        assert cluster.plan(want={"desk": WANTED}, namespace="default").wanted[0].placed == checked, seed
        assert cluster.capacity("desk", namespace="default").results[0].free == least, seed
        assert least <= admitted(objects, draw) <= most, seed
