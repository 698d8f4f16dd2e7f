import json
import random
from pathlib import Path
from types import SimpleNamespace

import pytest

from deskfit.fleet.nodes import NodeIndex
from deskfit.kube import vanished as module
from deskfit.kube.vanished import NodeRecord, SavedNodes, Sighting, VanishedNodes, pack, unpack
from deskfit.model.nodes import Taint, parse_node
from tests.support.webhook import gpu_node

HOUR = 3600
NOW = 1_800_000_000.0


def node(name, **labels):
    return parse_node(gpu_node(name, **labels))


def index_of(*names, hours=24):
    nodes = NodeIndex()
    for name in names:
        nodes.put(node(name))
    return nodes, VanishedNodes(nodes, hours)


def gone(nodes):
    return {each.name for each in nodes.each(nodes.vanished)}


def test_a_deleted_node_counts_as_vanished_until_its_hours_are_up():
    nodes, vanished = index_of("a", "b")
    vanished.leave("a", NOW)
    vanished.expire(NOW + 23 * HOUR)
    assert gone(nodes) == {"a"}
    vanished.expire(NOW + 24 * HOUR)
    assert (gone(nodes), nodes.get("a"), nodes.present.bit_count()) == (set(), None, 1)


def test_a_node_that_came_back_does_not_expire():
    nodes, vanished = index_of("a")
    vanished.leave("a", NOW)
    vanished.put(node("a"), NOW + 1)
    vanished.expire(NOW + 48 * HOUR)
    assert nodes.named("a") == nodes.present != 0


def test_with_zero_hours_nothing_is_remembered():
    nodes, vanished = index_of("a", hours=0)
    vanished.leave("a", NOW)
    assert nodes.known == 0


@pytest.mark.parametrize(
    ("name", "gone_since", "expected"),
    [
        pytest.param("b", NOW - HOUR, {"b"}, id="gone for an hour"),
        pytest.param("b", NOW - 25 * HOUR, set(), id="gone for too long"),
        pytest.param("b", None, {"b"}, id="last seen present"),
        pytest.param("a", NOW - HOUR, set(), id="back in the meantime"),
    ],
)
def test_a_node_is_recalled_only_if_it_is_still_expected(name, gone_since, expected):
    nodes, vanished = index_of("a")
    vanished.recall(Sighting(node(name), gone_since), NOW)
    assert gone(nodes) == expected


def test_past_the_limit_the_longest_gone_is_forgotten(monkeypatch):
    monkeypatch.setattr(module, "MOST_VANISHED", 2)
    nodes, vanished = index_of("a", "b", "c")
    for minute, name in enumerate("bca"):
        vanished.leave(name, NOW + 60 * minute)
    assert gone(nodes) == {"c", "a"}


def test_the_record_reads_back_as_it_was_written_with_the_latest_loss_first():
    _, vanished = index_of("a", "b", "c")
    vanished.leave("b", NOW)
    vanished.leave("c", NOW + 1)
    assert list(unpack(pack(vanished.sightings()))) == [(node("c"), NOW + 1), (node("b"), NOW), (node("a"), None)]


def test_the_record_stays_within_a_config_map():
    chance = random.Random(0)
    sightings = [Sighting(node(f"n{number}", noise=chance.randbytes(4000).hex()), NOW) for number in range(400)]
    packed = pack(sightings)
    kept = list(unpack(packed))
    assert 700_000 < len(packed) < 1 << 20
    assert kept == sightings[: len(kept)]


def spot(name, zone="a", *, started=True, **labels):
    """With labels of its own, as clouds and operators give them. Until it has started, it shows no GPU."""
    made = node(name, zone=zone)
    own = {"nvidia.com/gfd.timestamp": name.encode().hex(), "topology.example.org/node": name, **labels}
    if started:
        return made._replace(labels={**made.labels, **own})
    plain = {key: value for key, value in made.labels.items() if "nvidia" not in key}
    amounts = {key: amount for key, amount in made.capacity.items() if "/" not in key}
    return made._replace(labels=plain, capacity=amounts, allocatable=amounts)


class Churn:
    def __init__(self, *nodes):
        self.nodes, self.vanished = index_of()
        self.now = NOW
        self.join(*nodes)

    def join(self, *nodes):
        for each in nodes:
            self.now += 1
            self.vanished.put(each, self.now)

    def leave(self, *names):
        for name in names:
            self.now += 1
            self.vanished.leave(name, self.now)


@pytest.mark.parametrize(("surge", "most_at_once"), [(False, 3), (True, 4)], ids=["old first", "new first"])
def test_replaced_nodes_come_back_only_up_to_the_most_at_once(surge, most_at_once):
    fleet = Churn(*(spot(f"s{number}") for number in range(3)))
    for number in range(125):
        if not surge:
            fleet.leave(f"s{number}")
        fleet.join(spot(f"s{number + 3}", started=False), spot(f"s{number + 3}"))
        if surge:
            fleet.leave(f"s{number}")
    assert fleet.nodes.known.bit_count() == most_at_once


def test_a_label_that_differs_on_every_node_is_learnt():
    fleet = Churn(spot("s0", badge="0"))
    for number in range(125):
        fleet.leave(f"s{number}")
        fleet.join(spot(f"s{number + 1}", badge=str(number + 1)))
    assert fleet.nodes.known.bit_count() == 5


@pytest.mark.parametrize(
    "newcomer",
    [
        pytest.param(spot("new", "b"), id="another zone"),
        pytest.param(spot("new", team="film"), id="another label"),
        pytest.param(spot("new", started=False), id="no GPU yet"),
        pytest.param(spot("new")._replace(taints=(Taint("team", "film", "NoSchedule"),)), id="another taint"),
        pytest.param(spot("new")._replace(capacity={**spot("new").capacity, "cpu": 1000}), id="another size"),
    ],
)
def test_a_node_of_another_kind_takes_no_place(newcomer):
    fleet = Churn(spot("lost"))
    fleet.leave("lost")
    fleet.join(newcomer)
    assert gone(fleet.nodes) == {"lost"}


def test_a_node_takes_one_place_however_often_it_changes_and_a_survivor_takes_none():
    fleet = Churn(*map(spot, "abcd"))
    fleet.leave("a", "b", "c")
    for name in ("d", "new"):
        for cordoned in (False, True, False, True):
            fleet.join(spot(name)._replace(cordoned=cordoned))
    assert gone(fleet.nodes) == {"a", "b"}


@pytest.mark.parametrize(("complete", "left"), [(True, 1), (False, 2)], ids=["whole record", "record cut short"])
def test_nodes_that_came_while_deskfit_was_down_take_the_places_of_those_that_went(complete, left):
    saved = SavedNodes([Sighting(spot(name), None) for name in ("stayed", "went", "went-too")], complete)
    fleet = Churn(spot("stayed"), spot("came"))
    for sighting in saved.sightings:
        fleet.vanished.recall(sighting, fleet.now)
    for name in fleet.vanished.unseen(saved):
        fleet.vanished.welcome(name, fleet.now)
    assert len(gone(fleet.nodes)) == left


def test_the_record_of_version_0_1_opens_whole():
    stored = json.loads((Path(__file__).parents[1] / "data/snapshots/state-0.1.json").read_text())
    saved = NodeRecord(SimpleNamespace(get=lambda path: stored), "deskfit-system", "deskfit-state").load()
    assert saved.is_complete
    assert [(each.name, since) for each, since in saved.sightings] == [("lost", NOW), ("kept", None)]
    assert saved.sightings[0].node.labels["topology.kubernetes.io/zone"] == "d"
    assert saved.sightings[0].node.allocatable["nvidia.com/gpu"] > 0
