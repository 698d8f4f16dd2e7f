"""The CRDs on a real API server, with no webhook."""

import json
from pathlib import Path

import pytest
import yaml

from deskfit.profiles.pools import parse_pool
from deskfit.profiles.schema import parse_profile
from testbed import Refused, chart
from tests.support import bad_profiles as bad
from tests.support import cluster
from tests.support.injecting import pool_manifest

ROOT = Path(__file__).parent.parent.parent


@pytest.fixture(scope="module", autouse=True)
def crds(plane):
    chart.install_crds(plane)


def stored(plane, kind):
    listing = plane.kubectl("get", kind, "-o", "yaml", "--show-managed-fields").stdout
    return {item["metadata"]["name"]: item for item in yaml.safe_load(listing)["items"]}


def test_the_starter_profiles_apply_and_read_back_the_same(plane):
    plane.kubectl("apply", "-f", ROOT / "policies")
    figures = {"eligibleNodes": 5, "freeSeats": 17, "pods": 3, "pendingPods": 2, "queuedPods": 0, "outdatedPods": 1}
    status = json.dumps({"status": figures})
    plane.kubectl("patch", "desktopprofile", "cad", "--subresource=status", "--type=merge", "-p", status)
    written = [parse_profile(yaml.safe_load(path.read_text())) for path in (ROOT / "policies").iterdir()]
    read_back = map(parse_profile, stored(plane, "desktopprofiles").values())
    assert {each.name: each.digest for each in read_back} == {each.name: each.digest for each in written}
    heading, row = plane.kubectl("get", "desktopprofile", "cad").stdout.splitlines()
    assert " ".join(heading.split()) == "NAME ELIGIBLE NODES FREE SEATS PODS PENDING QUEUED OUTDATED AGE"
    assert row.split()[:7] == ["cad", "5", "17", "3", "2", "0", "1"]


@pytest.mark.parametrize("page", ["profiles", "pools"])
def test_the_manuals_examples_lose_no_field_in_the_cluster(plane, page):
    blocks = [part.partition("```")[0] for part in (ROOT / "docs" / f"{page}.md").read_text().split("```yaml\n")[1:]]
    examples = [example for example in map(yaml.safe_load, blocks) if "kind" in example]
    assert examples
    for example in examples:
        example["metadata"]["name"] = "example"
        parse = parse_pool if example["kind"] == "DesktopPool" else parse_profile
        assert parse(plane.create(example, dry_run=True)) == parse(example)


@pytest.mark.parametrize(
    ("manifest", "field", "words"),
    [(cluster.profile("bad", **spec), *rest) for spec, *rest in bad.CONTRADICTIONS]
    + [(pool_manifest(**spec), *rest) for spec, *rest in bad.POOLS],
    ids=bad.case_id,
)
def test_a_contradiction_is_refused_with_the_field_and_the_reason(plane, manifest, field, words):
    with pytest.raises(Refused) as raised:
        plane.create(manifest, dry_run=True)
    assert f"{field}:" in str(raised.value)
    assert words in str(raised.value)


def test_kubectl_names_the_field_of_each_malformed_profile(plane):
    manifests = [cluster.profile(f"bad-{index}", **spec) for index, (spec, _, _) in enumerate(bad.MALFORMED)]
    result = plane.kubectl("apply", "-f", "-", stdin=manifests, check=False)
    assert result.stdout == ""
    assert [field for _, field, _ in bad.MALFORMED if field not in result.stderr] == []


@pytest.mark.parametrize(
    "spec",
    [
        {"gpu": {"sharing": "mig", "migProfile": "1g.24gb+gfx", "minMemory": "24576Mi", "graphics": True}},
        {"gpu": {"sharing": "mps", "count": 1, "resourceName": "nvidia.com/gpu.shared", "minMemory": "1.5GB"}},
        {"ha": {"level": "none", "topologyKey": "example.com/rack"}},
        {"resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}, "limits": {"cpu": "500m", "memory": "1Gi"}}},
        {"tolerations": [{"operator": "Exists"}], "gpu": None},
    ],
    ids=str,
)
def test_a_profile_at_the_edge_of_a_rule_is_accepted_by_both(plane, spec):
    manifest = cluster.profile("edge", **spec)
    assert parse_profile(plane.create(manifest, dry_run=True)) == parse_profile(manifest)
