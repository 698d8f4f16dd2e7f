"""The planner's bounds against a search of every order and every choice of node, on small seeded fleets.

The search shares no code with deskfit.
"""

import random
from collections import Counter
from functools import cache
from typing import NamedTuple

import pytest

from deskfit.model.names import HOSTNAME, REQUIRED, ZONE
from deskfit.plan.planning import Question, make_plan
from tests.support.engine import GPU, engine_of, l4, node, profile, quota, spread, term, workload

CARDS = {"T4": ("15360", "Tesla-T4"), "L4": ("23034", "NVIDIA-L4"), "L40S": ("46068", "NVIDIA-L40S")}


class Host(NamedTuple):
    name: str
    zone: str
    model: str
    cards: int
    cpu: int

    def domain(self, key):
        return self.zone if key == ZONE else self.name


class Pods(NamedTuple):
    """A profile's desktops, or if they have rules, a Deployment. A rule is a topology key and a team."""

    name: str
    count: int
    tiers: tuple[tuple[str, ...], ...]  # of models; an empty one stands for no GPU
    cards: int
    cpu: int
    team: str
    apart: tuple[tuple[str, str], ...] = ()
    spreads: tuple[tuple[str, str], ...] = ()
    near: tuple[tuple[str, str], ...] = ()

    @property
    def has_rules(self):
        return bool(self.apart or self.spreads or self.near)


def draw(seed, *, only_cards):
    rng = random.Random(seed)
    hosts = [
        Host(
            f"n{n}",
            rng.choice("abc"),
            rng.choice([*CARDS]),
            rng.randint(1, 3),
            64 if only_cards else rng.choice((8, 64)),
        )
        for n in range(rng.randint(2, 5))
    ]

    def models():
        return tuple(rng.sample([*CARDS], rng.randint(1, 3)))

    def rules(chance):
        return tuple((key, rng.choice("xxy")) for key in (ZONE, HOSTNAME) if rng.random() < chance)

    groups = []
    for index in range(rng.randint(2, 3)):
        pods = Pods(f"p{index}", rng.randint(1, 3), (models(),), 1, rng.choice((1, 4, 6)), rng.choice("xxy"))
        if not only_cards and rng.random() < 0.5:
            pods = pods._replace(apart=rules(0.25), spreads=rules(0.25), near=rules(0.06)[:1])
        if not only_cards:
            fallbacks = () if pods.has_rules else rng.choice(((), (models(),), ((),)))
            pods = pods._replace(cards=rng.choice((1, 1, 2)), tiers=pods.tiers + fallbacks)
        groups.append(pods)
    return hosts, groups, rng.randint(2, 6) if not only_cards and rng.random() < 0.2 else None


def planned(hosts, groups, allowed):
    objects = [
        node(name, zone, cards, labels=l4(*CARDS[model]) | {f"{GPU}.count": str(cards)}, cpu=str(cpu))
        for name, zone, model, cards, cpu in hosts
    ]
    objects += [quota({f"requests.{GPU}": str(allowed)})] if allowed else []
    manifests = []
    for pods in groups:
        gpu, *others = ({"models": list(models), "count": pods.cards} for models in pods.tiers if models)
        fallback = {"fallback": {"gpus": others} if others else {"cpu": True}} if pods.tiers[1:] else {}
        objects.append(profile(pods.name, gpu=gpu, resources={"requests": {"cpu": pods.cpu}}, **fallback))
        apart, near = (
            {REQUIRED: [term(key, {"matchLabels": {"team": team}}) for key, team in rules]}
            for rules in (pods.apart, pods.near)
        )
        spec = {
            "affinity": {"podAntiAffinity": apart, "podAffinity": near},
            "topologySpreadConstraints": [
                spread(key, selector={"matchLabels": {"team": t}}) for key, t in pods.spreads
            ],
        }
        labels = {"team": pods.team, "deskfit.io/profile": pods.name}
        manifests.append(workload(pods.count, 0, name=pods.name, labels=labels, **spec))
    return make_plan(engine_of(*objects).context(), Question(manifests=manifests))


def endings(hosts, groups, allowed):
    """The numbers placed of each group, in every state in which no further pod gets a node."""

    def suits(pods, models, host):
        return not models or (host.model in models and host.cards >= pods.cards)

    def passes(pods, models, host, placed):
        def there(key, team, at=host):
            return sum(other.team == team and home.domain(key) == at.domain(key) for other, home, _ in placed)

        here = [(other.cpu, cards) for other, home, cards in placed if home == host]
        cards = pods.cards * bool(models)
        if sum(one[0] for one in here) + pods.cpu > host.cpu or sum(one[1] for one in here) + cards > host.cards:
            return False
        if cards and allowed and sum(one[2] for one in placed) + cards > allowed:
            return False
        repelled = any(
            team == pods.team and home.domain(key) == host.domain(key)
            for other, home, _ in placed
            for key, team in other.apart
        )
        if repelled or any(there(key, team) for key, team in pods.apart):
            return False
        for key, team in pods.near:
            is_first = team == pods.team and not any(other.team == team for other, _, _ in placed)
            if not there(key, team) and not is_first:
                return False
        eligible = [one for one in hosts if suits(pods, models, one)]
        for key, team in pods.spreads:
            counts = Counter({one.domain(key): 0 for one in eligible})
            counts.update(home.domain(key) for other, home, _ in placed if other.team == team and home in eligible)
            if counts[host.domain(key)] + (team == pods.team) - min(counts.values()) > 1:
                return False
        return True

    @cache
    def explore(placed):
        counts, found = Counter(pods for pods, _, _ in placed), set()
        for pods in (pods for pods in groups if counts[pods] < pods.count):
            for models in pods.tiers:
                homes = [host for host in hosts if suits(pods, models, host) and passes(pods, models, host, placed)]
                for host in homes:
                    found |= explore(tuple(sorted((*placed, (pods, host, pods.cards * bool(models))))))
                if homes:
                    break
        return found or {tuple(counts[pods] for pods in groups)}

    return explore(())


def compare(seed, *, only_cards):
    case = draw(seed, only_cards=only_cards)
    result, found = planned(*case), endings(*case)
    truth = [(min(column), max(column)) for column in zip(*found, strict=True)]
    total = sum(pods.count for pods in case[1])
    return result, truth, total - max(map(sum, found))


def test_where_only_cards_decide_the_bounds_and_the_shortfall_are_exact():
    for seed in range(60):
        result, truth, shortfall = compare(seed, only_cards=True)
        assert ([tuple(one.placed) for one in result.wanted], result.shortfall) == (truth, shortfall), seed


@pytest.mark.parametrize("seeds", [range(100), range(100, 200)], ids=str)
def test_every_order_ends_within_the_bounds(seeds):
    exact = entries = 0
    for seed in seeds:
        result, truth, shortfall = compare(seed, only_cards=False)
        assert result.shortfall <= shortfall, seed
        for one, (least, most) in zip(result.wanted, truth, strict=True):
            assert one.placed.at_least <= least <= most <= one.placed.at_most, seed
            exact, entries = exact + (tuple(one.placed) == (least, most)), entries + 1
    assert exact > 0.7 * entries
