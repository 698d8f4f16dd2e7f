"""`deskfit plan`, and `check` on many manifests."""

import pytest
import yaml

from deskfit.model.names import ZONE
from deskfit.plan.node_selection import parse_label_selector
from tests.devices import builders as dra
from tests.plan.builders import cluster, desktop, machine, objects, running
from tests.support.engine import node, spread, workload
from tests.support.insight import as_json, on_cluster

FLEET = [machine("l40s-a", 4), machine("t4-b", 4)]
CLUSTER = objects(*FLEET, *running(FLEET, "cad", "any", "t4-b", zone="b"))


@pytest.mark.parametrize(
    ("arguments", "status", "start"),
    [
        ("--want any=1 --want any=2", 0, "Fits: all 3 desktops get a node, in any order."),
        ("--want any=3 --want ultra=4", 0, "May fit: "),
        ("--want any=9", 1, "Falls short: at least 2 of 9 desktops"),
        ("--lose node/t4-b", 1, "Falls short: 1 desktop cannot get a node"),
        ("--drain node/l40s-a --waves", 0, "Fits: 1 node can be drained in 1 wave."),
        ("--drain node/t4-b --waves", 1, "Falls short: no wave can take"),
        ("--add node/t4-b=4", 0, "Fits: "),
    ],
)
def test_the_text_leads_with_the_answer(arguments, status, start):
    result = on_cluster(CLUSTER, "plan", *arguments.split())
    assert (result.status, result.out[: len(start)]) == (status, start)


def test_the_text_names_the_rivals_and_the_stranded():
    lines = on_cluster(CLUSTER, "plan", "--want", "any=3", "--want", "ultra=3", "--lose", "node/t4-b").out.splitlines()
    assert lines[1] == "any and ultra compete for the same 4 free GPUs (NVIDIA-L40S) on 1 node."
    assert any(line.startswith("  stranded  default/cad-0 (any, on t4-b): ") for line in lines)


def test_desktops_that_are_stranded_alike_are_one_entry():
    there = [one for name in "xyz" for one in running(FLEET, name, "any", "t4-b", zone="b")]
    lines = on_cluster(objects(*FLEET, *there), "plan", "--lose", f"{ZONE}=b").out.splitlines()
    assert [line.strip() for line in lines[3:6]] == [
        "stranded  3 pods (3 any)",
        f"for each: its volume needs {ZONE} In [b], and no node there that suits it is left",
        "default/x-0, default/y-0, default/z-0",
    ]


def test_json_has_the_fixed_keys():
    found = as_json(CLUSTER, "plan", "--want", "ultra=5", "--drain", f"{ZONE} in (b)")
    assert found["verdict"] == "falls-short"
    wanted = {"profile": "ultra", "count": 5, "placed": {"atLeast": 4, "atMost": 4}, "likely": 4}
    displaced = {"namespace": "default", "name": "cad-0", "node": "t4-b", "outcome": "stranded"}
    assert wanted.items() <= found["wanted"][0].items() and displaced.items() <= found["displaced"][0].items()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "nothing to plan"),
        (["--want", "utlra=1"], "did you mean ultra?"),
        (["--want", "any"], "PROFILE=N"),
        (["--want", "any=-1"], "whole number"),
        (["--want", "any=999999"], "at most 100,000"),
        (["--lose", "node/t4-c"], "did you mean t4-b?"),
        (["--lose", "t4-b"], "did you mean node/t4-b?"),
        (["--lose", "zone=a"], f"did you mean {ZONE}=a?"),
        (["--drain", f"{ZONE}=c"], "there are a, b"),
        (["--drain", f"{ZONE}=a,kubernetes.io/hostname=t4-b"], "by different nodes"),
        (["--drain", "a in b"], "neither node/NAME nor a label selector"),
        (["--drain", ""], "neither node/NAME nor a label selector"),
        (["--add", "gpus=1"], "there is no pool 'gpus'"),
        (["--add", "t4-b=1"], "node/t4-b=N"),
        (["--add", "node/t4-b=20000"], "at most 10,000"),
        (["--want", "any=1", "--waves"], "needs --drain"),
        (["absent.yaml"], "absent.yaml"),
    ],
)
def test_bad_input_is_status_2(arguments, words):
    result = on_cluster(CLUSTER, "plan", *arguments)
    assert (result.status, result.out) == (2, "")
    assert words in " ".join(result.err.replace("\u2502", " ").split())


def test_a_broken_manifest_is_reported_on_its_line(tmp_path):
    path = tmp_path / "desk.yaml"
    path.write_text(yaml.safe_dump(desktop("d", "any", replicas="many")))
    result = on_cluster(CLUSTER, "plan", path)
    assert result.status == 2 and "desk.yaml:6" in result.err


@pytest.mark.parametrize(
    ("text", "requirements"),
    [
        ("a=b, c/d!=e", [("a", "In", ("b",)), ("c/d", "NotIn", ("e",))]),
        ("a==,!b,c", [("a", "In", ("",)), ("b", "DoesNotExist", ()), ("c", "Exists", ())]),
        ("a in (b, c),d notin (e)", [("a", "In", ("b", "c")), ("d", "NotIn", ("e",))]),
        ("a>8,a<20", [("a", "Gt", ("8",)), ("a", "Lt", ("20",))]),
        ("a>b", None),
        ("a=b,", None),
        ("!a=b", None),
    ],
)
def test_selectors_are_read_as_kubectl_reads_them(text, requirements):
    assert parse_label_selector(text) == (requirements and tuple(requirements))


def warnings(report):
    return [one for result in report for one in result.findings if one.severity != "note"]


def desktops(**counts):
    return [desktop(f"{of}-{n}", of) for of, count in counts.items() for n in range(count)]


def test_check_gives_the_total_shortfall_once():
    [warning] = warnings(cluster(*FLEET).check(desktops(any=7, ultra=4)))
    assert warning.rule == "not-together" and "at least 3 of their 11 new replicas" in warning.message


def test_check_warns_once_if_the_order_decides():
    report = cluster(*FLEET).check(desktops(any=4, ultra=4), strict=True)
    [warning] = warnings(report)
    assert (warning.rule, report.passed) == ("order-dependent", False)
    assert "any and ultra compete" in warning.details[0]


def test_check_is_silent_if_every_order_works():
    assert not warnings(cluster(*FLEET).check(desktops(any=3, ultra=1)))


def test_desktops_that_run_already_keep_their_seats():
    there = [*running(FLEET, "u", "ultra", *["l40s-a"] * 3), *running(FLEET, "a", "any", *["t4-b"] * 3)]
    report = cluster(*FLEET, *there).check([one for one in there if one["kind"] == "Deployment"])
    assert not {"order-dependent", "not-together"} & {one.rule for one in warnings(report)}


@pytest.mark.parametrize(("replicas", "verdict"), [(4, "may-fit"), (5, "impossible")])
def test_another_workload_can_even_out_a_spread_by_as_much_as_it_has_replicas(replicas, verdict):
    fleet = cluster(node("a", "a"), node("b", "b"), node("c", "c", taints=["spot"]))
    shared = {"labels": {"svc": "gw"}, "topologySpreadConstraints": [spread(selector={"matchLabels": {"svc": "gw"}})]}
    helper = {"nodeSelector": {ZONE: "c"}, "tolerations": [{"key": "spot", "operator": "Exists"}]}
    report = fleet.check([workload(replicas, 0, **shared), workload(1, 0, name="spot", **shared, **helper)])
    assert (report.results[0].verdict, report.passed) == (verdict, verdict == "may-fit")


def test_a_device_class_among_the_manifests_counts():
    fleet = cluster(*dra.machine("n", "L4"), {"apiVersion": dra.API, "kind": "DeviceClassList", "items": []})
    manifests = [dra.desktops(), dra.template(dra.asking())]
    assert fleet.check(manifests).results[0].verdict != "fits"
    assert fleet.check([*manifests, *dra.CLASSES]).results[0].verdict == "fits"
