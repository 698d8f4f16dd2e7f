import random

import pytest

from deskfit.fleet.nodes import NodeIndex
from deskfit.model.nodes import parse_node
from deskfit.sources.live import vanished as module
from deskfit.sources.live.vanished import Sighting, VanishedNodes, pack, unpack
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
    vanished.arriving("a")
    nodes.put(node("a"))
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
