"""What the chart renders, and what a real API server and scheduler make of it."""

import json
from importlib.metadata import version

import pytest
import yaml
from pydantic import TypeAdapter

from deskfit.engine.settings import Settings, parse_settings
from testbed import chart, wait_for
from tests.support.cluster import cpu_node

CA = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
OWN_SECRET = {"certificates": {"source": "secret", "secretName": "my-tls", "caBundle": CA}}
CERT_MANAGER = {"certificates": {"source": "cert-manager"}}
OPTIONS = {
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "networkPolicy": {"enabled": True, "from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
    "image": {"tag": "1", "pullSecrets": [{"name": "registry"}]},
    "webhook": {"clientCA": CA, "clientNames": ["kube-apiserver"]},
    "alerts": {"enabled": True},
    "dashboard": {"enabled": True},
    "seatReaders": [{"kind": "Group", "name": "portals"}],
    "labelNodes": {"enabled": True, "prometheus": "https://prometheus", "tokenSecret": "token", "caSecret": "ca"},
    "hostNetwork": True,
    "priorityClassName": "system-cluster-critical",
    "nodeSelector": {"role": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "podLabels": {"team": "true"},
    "podAnnotations": {"note": "a: b"},
}
VARIANTS = {"default": {}, "own secret": OWN_SECRET, "cert-manager": CERT_MANAGER, "every option": OPTIONS}
variants = pytest.mark.parametrize("values", VARIANTS.values(), ids=VARIANTS)


def of_kind(manifests, *kinds):
    return [manifest for manifest in manifests if manifest["kind"] in kinds]


def webhooks(manifests):
    return [hook for each in of_kind(manifests, *chart.REGISTRATION_KINDS) for hook in each["webhooks"]]


def pod_spec(manifests):
    return of_kind(manifests, "Deployment")[0]["spec"]["template"]["spec"]


@variants
def test_the_same_values_give_the_same_bytes(values):
    first, second = chart.helm_template(values), chart.helm_template(values)
    assert first.returncode == 0, first.stderr
    assert first.stdout == second.stdout


@variants
@pytest.mark.parametrize("release", ["deskfit", "a." + "long" * 12], ids=["short name", "long name"])
def test_the_api_server_accepts_every_built_in_object(plane, values, release):
    if not plane.find("Namespace", chart.NAMESPACE):
        plane.add_namespace(chart.NAMESPACE)
    foreign = ("cert-manager.io", "monitoring.coreos.com")
    built_in = [each for each in chart.render(values, release) if not each["apiVersion"].startswith(foreign)]
    result = plane.kubectl("create", "--dry-run=server", "--warnings-as-errors", "-f", "-", stdin=built_in, check=False)
    assert result.returncode == 0, result.stderr


def test_the_replicas_pass_the_restricted_standard_and_land_on_different_nodes(plane, namespace):
    plane.patch("Namespace", namespace, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}})
    plane.add_nodes([cpu_node("first"), cpu_node("second")])
    drawn_to_first = {
        "weight": 100,
        "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["first"]}]},
    }
    values = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [drawn_to_first]}}}
    deployment = of_kind(chart.render(values), "Deployment")[0]
    deployment["metadata"]["namespace"] = namespace
    plane.create(deployment)

    wait_for(lambda: len(plane.list("Pod", namespace, fields="status.phase=Running")) == 2, "both replicas")

    assert {pod["spec"]["nodeName"] for pod in plane.list("Pod", namespace)} == {"first", "second"}


def test_the_service_the_budget_and_the_probes_point_at_the_pods():
    manifests = chart.render(OPTIONS | {"containerPort": 10250})
    labels = of_kind(manifests, "Deployment")[0]["spec"]["template"]["metadata"]["labels"]
    (container,) = pod_spec(manifests)["containers"]
    service, budget, policy = (
        of_kind(manifests, kind)[0]["spec"] for kind in ("Service", "PodDisruptionBudget", "NetworkPolicy")
    )

    for selector in (service["selector"], budget["selector"]["matchLabels"], policy["podSelector"]["matchLabels"]):
        assert selector and selector.items() <= labels.items()
    labeller = of_kind(manifests, "Deployment")[1]["spec"]["template"]["metadata"]["labels"]
    assert not service["selector"].items() <= labeller.items()
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    probed = [container[f"{probe}Probe"]["httpGet"]["port"] for probe in ("startup", "readiness", "liveness")]
    assert {ports[name] for name in [service["ports"][0]["targetPort"], *probed]} == {10250}
    assert "--port=10250" in container["args"]
    assert policy["ingress"][0]["ports"] == [{"port": 10250}]


def test_only_the_creation_of_a_pod_fails_closed():
    (closed,) = [hook for hook in webhooks(chart.render()) if hook["failurePolicy"] != "Ignore"]
    assert [(rule["operations"], rule["resources"]) for rule in closed["rules"]] == [(["CREATE"], ["pods"])]


def test_only_the_creation_of_a_pod_has_side_effects():
    effects = {hook["name"]: hook["sideEffects"] for hook in webhooks(chart.render()) if hook["sideEffects"] != "None"}
    assert effects == {"mutate.deskfit.io": "NoneOnDryRun"}


def test_cert_manager_issues_the_mounted_secret_for_the_service_and_injects_its_ca():
    manifests = chart.render(CERT_MANAGER)
    (leaf,) = [each for each in of_kind(manifests, "Certificate") if not each["spec"].get("isCA")]
    issuers = {issuer["metadata"]["name"] for issuer in of_kind(manifests, "Issuer")}

    assert leaf["spec"]["dnsNames"] == ["deskfit.deskfit-system.svc"]
    assert leaf["spec"]["secretName"] == pod_spec(manifests)["volumes"][0]["secret"]["secretName"]
    assert {each["spec"]["issuerRef"]["name"] for each in of_kind(manifests, "Certificate")} == issuers
    for registration in of_kind(manifests, *chart.REGISTRATION_KINDS):
        source = registration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
        assert source == f"{chart.NAMESPACE}/{leaf['metadata']['name']}"


@pytest.mark.parametrize("values", [OWN_SECRET, CERT_MANAGER], ids=["own secret", "cert-manager"])
def test_deskfit_may_touch_no_secret_or_registration_unless_it_keeps_the_certificates(values):
    granted = json.dumps([role["rules"] for role in of_kind(chart.render(values), "Role", "ClusterRole")])
    assert "secrets" not in granted
    assert "webhookconfigurations" not in granted


def test_outside_its_namespace_the_webhook_may_write_only_profile_status_and_its_own_registrations():
    rules = [
        rule for role in of_kind(chart.render({"reseat": {"enabled": False}}), "ClusterRole") for rule in role["rules"]
    ]
    writes = [rule for rule in rules if set(rule["verbs"]) - {"get", "list", "watch"}]
    assert [rule.get("resourceNames", rule["resources"]) for rule in writes] == [
        ["desktopprofiles/status"],
        ["deskfit"],
    ]


def test_the_settings_value_becomes_the_settings_file_and_restarts_the_replicas():
    settings = {"mode": "warn", "namespaces": {"on": "audit"}, "vanishedNodeHours": 0.5}
    manifests = chart.render({"settings": settings})
    (text,) = [each["data"]["settings.yaml"] for each in of_kind(manifests, "ConfigMap") if "data" in each]

    assert parse_settings(yaml.safe_load(text)) == parse_settings(settings) != Settings()
    assert of_kind(manifests, "Deployment") != of_kind(chart.render(), "Deployment")


def test_the_values_schema_and_the_operations_page_know_every_setting():
    schema = json.loads((chart.CHART / "values.schema.json").read_text())
    in_model = TypeAdapter(Settings).json_schema()["properties"]
    assert schema["properties"]["settings"]["properties"].keys() == in_model.keys()
    page = (chart.ROOT / "docs" / "operations.md").read_text()
    assert [name for name in in_model if f" `{name}`" not in page] == []


def test_the_chart_deploys_this_version():
    assert yaml.safe_load((chart.CHART / "Chart.yaml").read_text())["appVersion"] == version("deskfit")


BAD_VALUES = {
    "a misspelt key": ({"replicaCount": 3}, "replicaCount"),
    "a misspelt setting": ({"settings": {"mood": "warn"}}, "mood"),
    "an unknown mode": ({"settings": {"mode": "strict"}}, "mode"),
    "a client's name with no CA": ({"webhook": {"clientNames": ["a"]}}, "clientCA"),
    "a labeller with no Prometheus": ({"labelNodes": {"enabled": True}}, "labelNodes.prometheus"),
    "a misspelt alert": ({"alerts": {"enabled": True, "disabled": ["DeskfitDwn"]}}, "DeskfitDwn"),
    "no replicas": ({"replicas": 0}, "replicas"),
    "a lifetime with no unit": ({"certificates": {"leafLifetime": "90"}}, "leafLifetime"),
    "an own Secret with no name": ({"certificates": {"source": "secret", "caBundle": CA}}, "secretName"),
    "an own Secret with no CA": ({"certificates": {"source": "secret", "secretName": "my-tls"}}, "caBundle"),
    "a CA that is already base64": ({"certificates": OWN_SECRET["certificates"] | {"caBundle": "LS0t"}}, "caBundle"),
}


@pytest.mark.parametrize(("values", "named"), BAD_VALUES.values(), ids=BAD_VALUES)
def test_bad_values_are_refused_by_name(values, named):
    result = chart.helm_template(values)
    assert result.returncode != 0
    assert named in result.stderr
