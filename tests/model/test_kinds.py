"""The table of kinds agrees with the chart and with a real API server, and each row drives what it should."""

import pytest

from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.workloads import is_workload
from testbed import chart

READING = ("get", "list", "watch")


def granted():
    """Each group, resource, verb and name that the webhook's ClusterRole may read by default."""
    roles = [one for one in chart.render() if one["kind"] == "ClusterRole" and one["metadata"]["name"] == "deskfit"]
    return {
        (group, resource, verb, name)
        for rule in roles[0]["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
        for name in rule.get("resourceNames", [None])
        if verb in READING and group != "admissionregistration.k8s.io"
    }


def test_the_chart_lets_deskfit_read_exactly_what_the_table_says():
    needed = {
        (kind.group, kind.plural, verb, kind.only and kind.only[1])
        for kind in kinds.ALL
        for verb in ("list", "watch") * kind.watched + ("get",) * kind.fetched
    }
    assert granted() == needed


def test_plurals_scopes_and_short_names_are_those_of_the_api_server(plane):
    chart.install_crds(plane)
    checked = set()
    for kind in kinds.ALL:
        answer = plane.http.get(f"/apis/{kind.api_version}" if kind.group else "/api/v1")
        resources = [] if answer.status_code == 404 else answer.json()["resources"]
        if not (
            served := next((one for one in resources if one["kind"] == kind.name and "/" not in one["name"]), None)
        ):
            continue  # another project's, or newer than this Kubernetes
        assert (served["name"], served["namespaced"]) == (kind.plural, kind.namespaced)
        assert set(kind.short_names) <= set(served.get("shortNames", ()))
        checked.add(kind)
    assert checked >= {kind for kind in kinds.ALL if "." not in kind.group} | {kinds.PROFILE, kinds.STORAGE_CLASS}


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("cj", "batch/v1"),
        ("CronJob", "batch/v1"),
        ("cronjobs.v1.batch", "batch/v1"),
        ("sts", "apps/v1"),
        ("statefulsets.apps.kruise.io", "apps.kruise.io/v1beta1"),
        ("cj.apps", None),
        ("manifests", None),
    ],
)
def test_a_kind_is_spelt_as_for_kubectl(word, expected):
    assert getattr(kinds.kind_spelt(word), "api_version", None) == expected


def manifest(kind, name, **rest):
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}, **rest}


def test_manifests_are_laid_over_a_copy_and_keep_what_the_cluster_knows():
    fleet = Fleet()
    fleet.put(manifest(kinds.QUOTA, "seats", spec={"hard": {"pods": 4}}, status={"used": {"pods": 3}}))
    fleet.put(manifest(kinds.VOLUME_CLAIM, "bound", spec={"volumeName": "disk"}))
    laid, faults = fleet.with_manifests(
        [
            manifest(kinds.QUOTA, "seats", spec={"hard": {"pods": 9}}),
            manifest(kinds.VOLUME_CLAIM, "bound"),
            manifest(kinds.VOLUME_CLAIM, "new"),
            manifest(kinds.DEVICE_CLASS, "gpu"),
            manifest(kinds.NODE, "not-by-kubectl-apply"),
            manifest(kinds.PRIORITY_CLASS, "broken", value="high"),
        ],
        "default",
    )
    quota, claims = laid.store(kinds.QUOTA, "default")["seats"], laid.store(kinds.VOLUME_CLAIM, "default")
    assert (quota.hard, quota.used) == ({"pods": 9}, {"pods": 3})
    assert (claims["bound"].volume, claims["bound"].planned, claims["new"].planned) == ("disk", False, True)
    assert list(laid.store(kinds.DEVICE_CLASS)) == ["gpu"] and not laid.nodes.known and list(faults) == [5]
    assert fleet.quotas["default"]["seats"].hard == {"pods": 4} and not fleet.store(kinds.DEVICE_CLASS)
    assert laid.revision(kinds.QUOTA) != fleet.revision(kinds.QUOTA)


def test_workload_ref_hides_the_template_of_a_rollout_and_not_of_a_pod():
    spec = {"workloadRef": {"name": "gang", "podGroup": "workers"}}
    assert is_workload(manifest(kinds.POD, "member", spec=spec))
    assert not is_workload(manifest(kinds.KINDS["Rollout"], "borrower", spec=spec))
