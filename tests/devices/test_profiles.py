"""Which devices the template of a profile with `allocation: dra` selects, and what the commands make of it."""

import pytest
import yaml

from deskfit import Cluster
from deskfit.model.device_claims import parse_claim_template
from deskfit.model.device_slices import parse_slice
from deskfit.model.names import PROFILE_LABEL
from deskfit.profiles.claims import claim_template
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.hardware import Hardware
from deskfit.scheduler.devices.cel import Match, compiled
from tests.devices.builders import (
    CLASSES,
    FLEET,
    FLEET_FILE,
    NIC,
    asking,
    engine_of,
    gpu,
    holder,
    machine,
    resource_slice,
    template,
    uses,
)
from tests.support import engine as build
from tests.support.files import objects, run

CATALOGUE = Hardware().catalogue


def mig(product, profile, memory, encoders=0):
    device = gpu((product, memory), attributes={"type": {"string": "mig"}, "profile": {"string": profile}})
    return device | {"capacity": device["capacity"] | {"encoders": {"value": str(encoders)}}}


WHOLE = {
    "T4": gpu("T4"),
    "L4": gpu("L4"),
    "old L4": gpu("L4", attributes={"driverVersion": {"version": "535.1.0"}}),
    "L40S": gpu("L40S"),
    "A100": gpu(("NVIDIA A100-SXM4-40GB", "40Gi")),
    "H100 NVL": gpu(("NVIDIA H100 NVL", "95830Mi")),
    "PRO 6000": gpu(("NVIDIA RTX PRO 6000 Blackwell Server Edition", "97887Mi")),
    "new": gpu(("NVIDIA Z9 PCIe", "30000Mi")),
    "bare": {},
}
SLICES = {
    "5": mig("NVIDIA A100-SXM4-40GB", "1g.5gb", "4864Mi"),
    "20": mig("NVIDIA A100-SXM4-40GB", "3g.20gb", "20096Mi"),
    "24gfx": mig("NVIDIA RTX PRO 6000 Blackwell Server Edition", "1g.24gb+gfx", "24192Mi", 1),
    "bare": {},
}


def ranked(section, devices, driver="gpu.nvidia.com"):
    """The devices that the template takes, each with the first alternative that selects it. No selector may fail."""
    made = claim_template(Gpu.model_validate({"allocation": "dra", **section}), CATALOGUE, "default")
    [request] = parse_claim_template(made).requests
    found = {}
    for name, device in zip(devices, parse_slice(resource_slice("n", devices.values(), driver)).devices, strict=True):
        for rank, alternative in enumerate(request):
            outcomes = {compiled(expression).evaluate(device) for expression in alternative.selectors}
            assert Match.FAILS not in outcomes
            if Match.NO not in outcomes:
                found.setdefault(name, rank)
    return found


SECTIONS = [
    ({}, set(WHOLE)),
    ({"models": ["l4"]}, {"L4", "old L4"}),
    ({"models": ["A100", "Z9"]}, {"A100", "new"}),
    ({"minMemory": "24Gi"}, set(WHOLE) - {"T4", "bare"}),
    ({"minMemory": "17Gi"}, set(WHOLE) - {"T4", "bare"}),
    ({"minMemory": "96Gi"}, {"PRO 6000"}),
    ({"minMemory": "40Gi", "graphics": True}, {"L40S", "PRO 6000"}),
    ({"models": ["L4"], "minDriver": 550}, {"L4"}),
    ({"sharing": "mig", "minMemory": "20Gi"}, {"20", "24gfx"}),
    ({"sharing": "mig", "migProfile": "1g.5gb"}, {"5"}),
    ({"sharing": "mig", "migProfile": "1g.24gb+gfx"}, {"24gfx"}),
    ({"sharing": "mig", "graphics": True}, {"24gfx"}),
    ({"sharing": "mig", "encoder": True}, {"24gfx"}),
]


@pytest.mark.parametrize(("section", "expected"), SECTIONS, ids=str)
def test_the_fields_become_guarded_selectors(section, expected):
    assert ranked(section, SLICES if "sharing" in section else WHOLE).keys() == expected


def test_amd_cards_are_taken_whole():
    def card(kind):
        return gpu(("AMD_Instinct_MI300X_OAM", "196592Mi"), attributes={"type": {"string": kind}})

    devices = {"whole": card("amdgpu"), "part": card("amdgpu-partition")}
    assert ranked({"vendor": "amd", "models": ["MI300X"]}, devices, "gpu.amd.com").keys() == {"whole"}
    assert not ranked({"vendor": "amd", "graphics": True}, devices, "gpu.amd.com")


def test_the_smallest_card_comes_first_unless_another_is_preferred():
    ranks = ranked({}, WHOLE)
    assert ranks["T4"] < ranks["L4"] < ranks["L40S"]
    ranks = ranked({"preferredModels": ["L40S", "T4"]}, WHOLE)
    assert ranks["L40S"] < ranks["T4"] < ranks["L4"]


def desks(profile, replicas=1, **more):
    return build.workload(replicas, 0, labels={PROFILE_LABEL: profile}, **more)


PRO = build.profile("pro", gpu={"allocation": "dra", "minMemory": "24Gi", "graphics": True})
LARGE = build.profile("large", gpu={"allocation": "dra", "models": ["L40S"]})
EITHER = build.profile("either", gpu=LARGE["spec"]["gpu"], fallback={"gpus": [{"allocation": "dra", "models": ["T4"]}]})


@pytest.mark.parametrize(("profile", "seats"), [(PRO, 10), (LARGE, 5), (EITHER, 8)], ids=["pro", "large", "fallback"])
def test_a_workload_is_judged_before_its_template_exists(profile, seats):
    engine, name = engine_of(*FLEET, profile), profile["metadata"]["name"]
    assert engine.judge(desks(name, seats - 1)).verdict == "fits"
    assert engine.judge(desks(name, seats)).placed.at_most == seats
    assert engine.judge(desks(name, seats + 1)).unplaceable == 1


@pytest.fixture
def deskfit(tmp_path):
    """Runs a command on the fleet and its profiles. An argument that is a list becomes a file of manifests."""

    def running(*arguments):
        profiles, manifests = tmp_path / "profiles.yaml", tmp_path / "manifests.yaml"
        profiles.write_text(yaml.safe_dump_all([PRO, LARGE]))
        for argument in arguments:
            if isinstance(argument, list):
                manifests.write_text(yaml.safe_dump_all(argument))
        written = [manifests if isinstance(argument, list) else argument for argument in arguments]
        return run(*written, "--cluster", FLEET_FILE, "--profiles", profiles)

    return running


def test_render_prints_the_template_before_the_pod(deskfit):
    made, pod = objects(deskfit("render", [desks("pro")]).out)
    assert (made["kind"], pod["kind"]) == ("ResourceClaimTemplate", "Pod")
    assert pod["spec"]["resourceClaims"] == [
        {"name": "deskfit-gpu", "resourceClaimTemplateName": made["metadata"]["name"]}
    ]
    assert pod["spec"]["containers"][0]["resources"] == {"claims": [{"name": "deskfit-gpu"}]}


@pytest.mark.parametrize(("device_class", "entries"), [("gpu.nvidia.com", ["gpu"]), (NIC, ["gpu", "deskfit-gpu"])])
def test_a_pod_with_a_gpu_claim_of_its_own_gets_no_second(deskfit, device_class, entries):
    manifests = [template(asking(device_class=device_class)), desks("pro", resourceClaims=uses())]
    pod = objects(deskfit("render", manifests).out)[-1]
    assert [entry["name"] for entry in pod["spec"]["resourceClaims"]] == entries


def test_explain_accounts_for_each_node_once(deskfit):
    explained = deskfit("explain", [desks("large", 6)]).out
    for line in (
        "3 have no free device of class gpu.nvidia.com that will do",
        "3 have no device that the selectors accept (NVIDIA L4 with 23034Mi, Tesla T4 with 15360Mi)",
        "1 has no device of class gpu.nvidia.com",
    ):
        assert line in explained


def test_capacity_counts_devices(deskfit):
    shown = deskfit("capacity").out
    assert "large: 5 of 5 seats free" in shown and "each takes 1 gpu.nvidia.com" in shown


def test_init_drafts_a_profile_for_each_kind_of_device(tmp_path):
    assert run("init", "-o", tmp_path, "--cluster", FLEET_FILE).status == 0
    shown = run("capacity", "--profiles", tmp_path, "--cluster", FLEET_FILE).out
    assert "l4-dra: 5 of 5 seats free" in shown and "a100-40gb-mig-3g-20gb-dra: 3 of 3 seats free" in shown


@pytest.mark.parametrize(
    ("question", "verdict"),
    [
        ({"want": {"pro": 3, "large": 2}}, "fits"),
        ({"want": {"pro": 6, "large": 4}}, "may-fit"),
        ({"want": {"large": 7}}, "falls-short"),
        ({"want": {"large": 7}, "add": {"node/l40s-c": 1}}, "fits"),
        ({"want": {"large": 4}, "lose": "node/l40s-c"}, "falls-short"),
    ],
    ids=str,
)
def test_a_plan_counts_devices(question, verdict):
    assert Cluster.from_objects([*FLEET, PRO, LARGE]).plan(**question).verdict == verdict


def test_a_displaced_pod_needs_a_free_device():
    def outcome(*others):
        objects = [*CLASSES, *machine("a", "L4"), *machine("b", "L4"), template(), *holder("desk", "a", 0), *others]
        [displaced] = Cluster.from_objects(objects).plan(drain="node/a").displaced
        return displaced.outcome

    assert (outcome(), outcome(*holder("other", "b", 0))) == ("moves", "stranded")
