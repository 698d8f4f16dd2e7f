"""What the view does with objects and states, with no API server."""

import copy

import pytest

from deskfit.engine.engine import Engine
from deskfit.engine.settings import Settings
from deskfit.fleet.fleet import State
from deskfit.kube import cache as module
from deskfit.kube.cache import ClusterCache
from deskfit.model.findings import Verdict
from deskfit.model.kinds import KINDS, NODE, PLACEMENT_KINDS, POD, PROFILE, WORKLOAD_KINDS
from tests.devices.builders import claim
from tests.support.cluster import deployment, pod
from tests.support.webhook import gpu_node, profile, three_zones

FOUR_ZONES = deployment("cad", "studio", "zonal", 4)


def synced(settings=None):
    view = ClusterCache(Engine(settings or Settings()), (*PLACEMENT_KINDS, *WORKLOAD_KINDS))
    for obj in (*three_zones(), profile("zonal", ha="zone")):
        view.put(KINDS[obj["kind"]], obj)
    for kind in view.sync_status.states:
        view.report(kind, State.CURRENT)
    return view


def verdict(view, manifest=FOUR_ZONES):
    return view.engine.judge(manifest).verdict


@pytest.mark.parametrize(
    ("kind", "state", "expected"),
    [
        ("Node", State.BEHIND, Verdict.UNKNOWN),
        ("Node", State.UNREADABLE, Verdict.UNKNOWN),
        ("Pod", State.LOADING, Verdict.UNKNOWN),
        ("ResourceQuota", State.BEHIND, Verdict.UNKNOWN),
        ("NodePool", State.UNREADABLE, Verdict.WAITS),
        ("DesktopPool", State.UNREADABLE, Verdict.WAITS),
        ("ConfigMap", State.UNREADABLE, Verdict.WAITS),
        ("NodePool", State.ABSENT, Verdict.IMPOSSIBLE),
        ("ResourceQuota", State.UNREADABLE, Verdict.IMPOSSIBLE),
        ("Deployment", State.BEHIND, Verdict.IMPOSSIBLE),
    ],
)
def test_what_cannot_be_seen_is_never_proof(kind, state, expected):
    view = synced()
    assert verdict(view) is Verdict.IMPOSSIBLE
    view.report(KINDS[kind], state)
    assert verdict(view) is expected
    view.report(KINDS[kind], State.CURRENT)
    assert verdict(view) is Verdict.IMPOSSIBLE


@pytest.mark.parametrize("state", [State.LOADING, State.BEHIND, State.ABSENT, State.UNREADABLE])
@pytest.mark.parametrize("name", ["CSINode", "PodDisruptionBudget", "ResourceSlice"])
def test_a_kind_that_is_not_essential_is_merely_not_listed(name, state):
    view = synced()
    assert name in view.engine.fleet.listed
    view.report(KINDS[name], state)
    assert name not in view.engine.fleet.listed
    assert verdict(view) is Verdict.IMPOSSIBLE


def test_a_large_object_is_stored_or_left_out_just_as_a_small_one():
    view = synced()
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "home", "namespace": "studio"}}
    for obj in (pod("good", "studio"), pod("bad", "studio", containers="none"), claim):
        view.prepared_put(KINDS[obj["kind"]], obj)()
    assert list(view.engine.names("Pod")) == [("studio", "good")]
    assert view.sync_status.rejected[POD] == {("studio", "bad")}
    assert list(view.engine.fleet.claims["studio"]) == ["home"]


def test_the_autoscalers_config_map_is_not_needed_when_the_settings_rule_one_out():
    view = synced(Settings(autoscaler="absent"))
    view.report(KINDS["ConfigMap"], State.UNREADABLE)
    assert verdict(view) is Verdict.IMPOSSIBLE


def test_an_unreadable_node_is_left_out_and_could_be_the_missing_one(caplog):
    view = synced()
    broken = gpu_node("large-d", zone="d")
    broken["status"]["capacity"]["cpu"] = "many"
    view.put(NODE, broken)
    view.put(NODE, broken)
    assert caplog.text.count("left out Node large-d: status.capacity.cpu") == 1
    assert verdict(view) is Verdict.WAITS
    assert "large-d" in view.held(NODE)[""]
    view.remove(NODE, "", "large-d")
    assert verdict(view) is Verdict.IMPOSSIBLE


def test_an_unreadable_pod_costs_only_itself():
    view = synced()
    view.put(POD, pod("good", "studio"))
    view.put(POD, pod("bad", "studio", containers="none"))
    assert list(view.engine.names("Pod")) == [("studio", "good")]
    assert verdict(view) is Verdict.IMPOSSIBLE


def test_the_age_counts_only_while_the_view_is_not_current():
    view = synced()
    assert view.age == 0
    view.report(POD, State.BEHIND)
    assert view.age > 0


def test_a_fetched_profile_is_dropped_unless_its_watch_confirms_it(monkeypatch):
    monkeypatch.setattr(module, "_LOAN_SECONDS", -1)
    view = synced()
    for name in ("confirmed", "deleted-meanwhile"):
        view.borrow(PROFILE, profile(name))
    view.put(PROFILE, profile("confirmed"))
    view.expire()
    assert set(view.engine.profiles) == {"zonal", "confirmed"}


def test_a_fetched_profile_never_replaces_the_watched_one():
    view = synced()
    view.borrow(PROFILE, profile("zonal"))
    assert verdict(view) is Verdict.IMPOSSIBLE


def test_a_stored_workload_is_judged_as_the_whole_one_but_holds_no_secrets():
    view = synced()
    whole = copy.deepcopy(FOUR_ZONES)
    whole["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    container = whole["spec"]["template"]["spec"]["containers"][0]
    container |= {"env": [{"name": "PASSWORD", "value": "hunter2"}], "args": ["hunter2"]}
    view.put(KINDS["Deployment"], copy.deepcopy(whole))
    [stored] = view.workloads.using("zonal")
    assert "hunter2" not in str(stored)
    assert view.engine.judge(stored) == view.engine.judge(whole)
    assert view.workloads.using("another") == []


@pytest.mark.parametrize(
    "put", [ClusterCache.put, lambda view, *obj: view.prepared_put(*obj)()], ids=["small", "large"]
)
def test_a_pod_past_the_limits_still_holds_its_card(put):
    view, huge = synced(), pod("huge", "studio", "zonal", nodeName="large-a")
    huge["metadata"]["labels"] = {f"a{number}": "" for number in range(10_001)} | huge["metadata"]["labels"]
    huge["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": "1"}}
    put(view, POD, huge)
    held = view.engine.fleet.pods.get("studio", "huge")
    assert (held.requests["nvidia.com/gpu"], held.labels["deskfit.io/profile"]) == (1, "zonal")
    assert (view.clipped, view.sync_status.rejected[POD]) == ({("Pod", "studio", "huge")}, set())
    view.remove(POD, "studio", "huge")
    assert not view.clipped


def test_a_claim_past_the_limits_leaves_the_view_whole():
    view, huge = synced(), claim()
    huge["spec"]["devices"]["requests"][0]["exactly"]["tolerations"] = [{"operator": "Exists"}] * 10_001
    huge["metadata"]["ownerReferences"] = [{"kind": "ConfigMap", "name": f"c{number}"} for number in range(10_001)]
    view.put(KINDS["ResourceClaim"], huge)
    assert (len(view.clipped), view.sync_status.incomplete) == (1, set())
