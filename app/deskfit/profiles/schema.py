"""The DesktopProfile. A section's `rules` repeat its validator in CEL, for the CRD."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from deskfit.model.fields import Json
from deskfit.model.names import HOSTNAME, REGION, ZONE
from deskfit.model.resources import parse_milli
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.networks import NETWORKS_ANNOTATION, Network
from deskfit.profiles.scheduling_fields import NamespaceSelector, Nodes, TolerationSpec
from deskfit.profiles.values import (
    Contradiction,
    LabelKey,
    LabelValue,
    NamespaceName,
    ObjectName,
    Quantity,
    Section,
    read_object,
)

Level = Literal["host", "zone", "region"]
_LEVELS = {"host": HOSTNAME, "zone": ZONE, "region": REGION}
# What `deskfit label-nodes` sets on a node while a state holds.
LOAD_LABELS = {state: f"deskfit.io/gpu-{state}" for state in ("hot", "busy", "memory-full")}
_LEVEL_SET = "has(self.level) && self.level != 'none'"


class Fallback(Section):
    """What a desktop gets when no device that meets `gpu` is free."""

    gpus: list[Gpu] = Field(default=[], max_length=4, description="Each a whole gpu section, tried in order.")
    cpu: bool = Field(default=False, description="Last of all, run with no GPU.")
    when_can_preempt: Literal["next-tier", "preempt"] = Field(
        default="next-tier",
        description="Whether a desktop takes a free fallback, or evicts a pod of a lower priority for a better GPU.",
    )


class Ha(Section):
    """How the replicas of a group are kept apart."""

    level: Literal["none", Level] = Field(default="none", description="The failure domain.")
    topology_key: LabelKey | None = Field(
        default=None, description="A node label in place of level, for racks and the like."
    )
    mode: Literal["required", "preferred", "balanced"] = Field(
        default="required", description="One replica a domain, a wish for that, or equal numbers in all domains."
    )
    group_by: Literal["workload", "profile"] = Field(
        default="workload",
        description="Who is kept apart: a workload's replicas, or all of this profile's in a namespace.",
    )
    group_by_label: LabelKey | None = Field(
        default=None, description="Keeps apart the pods that have the same value of this label. Others follow groupBy."
    )
    across_revisions: Literal["preferred", "required"] = Field(
        default="preferred", description="Whether hard rules also bind between a Deployment's old and new pods."
    )
    preferred_level: Level | None = Field(default=None, description="A second failure domain, which never blocks.")
    preferred_topology_key: LabelKey | None = Field(
        default=None, description="A node label in place of preferredLevel."
    )

    rules = (
        (f"!({_LEVEL_SET} && has(self.topologyKey))", "topologyKey", "cannot be given together with level"),
        (
            "!(has(self.preferredLevel) && has(self.preferredTopologyKey))",
            "preferredTopologyKey",
            "cannot be given together with preferredLevel",
        ),
        (
            "!(has(self.acrossRevisions) && self.acrossRevisions == 'required'"
            " && has(self.mode) && self.mode == 'preferred')",
            "acrossRevisions",
            "cannot be required when mode is preferred",
        ),
    )

    @cached_property
    def key(self) -> str | None:
        return self.topology_key or _LEVELS.get(self.level)

    @cached_property
    def spreads(self) -> bool:
        return bool(self.key) and self.mode == "balanced"

    @cached_property
    def preferred_key(self) -> str | None:
        return self.preferred_topology_key or _LEVELS.get(self.preferred_level or "")

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        self.refuse(
            self.level != "none" and self.topology_key,
            self.preferred_level and self.preferred_topology_key,
            self.across_revisions == "required" and self.mode == "preferred",
        )
        return self


class Near(Section):
    """Pods to stay near, such as a licence server or a cache."""

    match_labels: dict[LabelKey, LabelValue] = Field(min_length=1, max_length=16, description="The pods' labels.")
    namespaces: list[NamespaceName] = Field(default=[], max_length=16, description="By default the desktop's own.")
    level: Level | None = Field(default=None, description="How near; by default the same zone.")
    topology_key: LabelKey | None = Field(default=None, description="A node label in place of level.")
    mode: Literal["preferred", "required"] = Field(default="preferred", description="Whether it can block a desktop.")

    rules = (("!(has(self.level) && has(self.topologyKey))", "topologyKey", "cannot be given together with level"),)

    @property
    def key(self) -> str:
        return self.topology_key or _LEVELS[self.level or "zone"]

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        self.refuse(self.level and self.topology_key)
        return self


class Amounts(Section):
    cpu: Quantity | None = Field(default=None, description="Such as 4 or 500m.")
    memory: Quantity | None = Field(default=None, description="Such as 16Gi.")


def _within_limit(name: str) -> tuple[str, str, str]:
    request, limit = f"self.requests.{name}", f"self.limits.{name}"
    both = f"has(self.requests) && has(self.limits) && has({request}) && has({limit})"
    return (
        f"!({both}) || !quantity(string({request})).isGreaterThan(quantity(string({limit})))",
        "requests",
        f"{name} is above its limit",
    )


class Resources(Section):
    """Defaults for a desktop container that gives neither a request nor a limit."""

    requests: Amounts = Field(default_factory=Amounts, description="What is reserved.")
    limits: Amounts = Field(default_factory=Amounts, description="The most that it may use.")

    rules = (_within_limit("cpu"), _within_limit("memory"))

    @cached_property
    def amounts(self) -> tuple[tuple[str, str, str], ...]:
        """The resource, side (requests or limits) and quantity of each amount that is set."""
        given = (
            (name, side, getattr(getattr(self, side), name))
            for name in ("cpu", "memory")
            for side in ("requests", "limits")
        )
        return tuple(each for each in given if each[2])

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        pairs = (self.requests.cpu, self.limits.cpu), (self.requests.memory, self.limits.memory)
        self.refuse(*(request and limit and parse_milli(request) > parse_milli(limit) for request, limit in pairs))
        return self


class ProfileSpec(Section):
    """What a Pod gets by the label deskfit.io/profile."""

    gpu: Gpu | None = None
    fallback: Fallback = Field(default_factory=Fallback)
    when_full: Literal["wait", "deny", "queue"] = Field(
        default="wait",
        description="With no free seat, whether a Pod is left Pending, refused at once, or queued in order.",
    )
    do_not_disrupt: bool = Field(
        default=False, description="Keeps Karpenter, Cluster Autoscaler and the descheduler from evicting a desktop."
    )
    avoid: list[Literal["hot", "busy", "memory-full"]] = Field(
        default=[], max_length=3, description="Prefer nodes that `deskfit label-nodes` has not marked so."
    )
    ha: Ha = Field(default_factory=Ha)
    nodes: Nodes = Field(default_factory=Nodes)
    tolerations: list[TolerationSpec] = Field(default=[], max_length=32, description="Added to the Pod's own.")
    near: list[Near] = Field(default=[], max_length=8, description="Pods to stay near.")
    networks: list[Network] = Field(
        default=[], max_length=16, description="Multus networks, merged with the Pod's own."
    )
    resources: Resources = Field(default_factory=Resources)
    annotations: dict[LabelKey, Annotated[str, Field(max_length=4096)]] = Field(
        default={}, max_length=32, description="Added where the Pod lacks them."
    )
    runtime_class_name: ObjectName | None = Field(default=None, description="For a Pod that names none.")
    priority_class_name: ObjectName | None = Field(default=None, description="For a Pod that names none.")
    namespace_selector: NamespaceSelector | None = None

    rules = (
        (
            f"!has(self.annotations) || !('{NETWORKS_ANNOTATION}' in self.annotations)",
            "annotations",
            f"cannot set {NETWORKS_ANNOTATION}; use networks, which merges with the Pod's own",
        ),
        (
            "!has(self.annotations) || !self.annotations.exists(key, key.startsWith('deskfit.io/'))",
            "annotations",
            "cannot set deskfit's own annotations",
        ),
        (
            "has(self.gpu) || !has(self.fallback) || !((has(self.fallback.gpus) && size(self.fallback.gpus) > 0)"
            " || (has(self.fallback.cpu) && self.fallback.cpu))",
            "fallback",
            "needs a gpu section to fall back from",
        ),
    )

    @cached_property
    def tiers(self) -> tuple[Gpu | None, ...]:
        """The GPU sections in the order in which they are tried. None stands for no GPU."""
        return (self.gpu, *self.fallback.gpus, *([None] if self.fallback.cpu else []))

    @cached_property
    def resource_names(self) -> frozenset[str]:
        """The GPU resources that the tiers name."""
        return frozenset(gpu.resource_name for gpu in self.tiers if gpu and gpu.resource_name)

    @cached_property
    def device_names(self) -> frozenset[str]:
        return self.resource_names | frozenset(self.network_resources)

    @cached_property
    def network_resources(self) -> dict[str, int]:
        return Counter(network.resource_name for network in self.networks if network.resource_name)

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        own = any(key.startswith("deskfit.io/") for key in self.annotations)
        self.refuse(NETWORKS_ANNOTATION in self.annotations, own, self.gpu is None and len(self.tiers) > 1)
        for index, network in enumerate(self.networks):
            for earlier in self.networks[:index]:
                same = (earlier.name, earlier.namespace) == (network.name, network.namespace)
                if earlier.interface == network.interface and (same or network.interface):
                    raise Contradiction(
                        ("networks", index), "repeats an earlier entry; give it an interface of its own"
                    )
        return self


@dataclass(frozen=True, slots=True)
class DesktopProfile:
    name: str
    digest: str  # of the spec; a default that is written out does not change it
    spec: ProfileSpec = field(compare=False)  # the digest stands for it, so a profile can be a cache key
    # The digests that it has under other rules for waiting, which change nothing about a Pod.
    equivalents: frozenset[str] = field(default=frozenset(), compare=False)

    def made(self, digest: str) -> bool:
        """Tells whether a Pod with this digest has what the profile gives today."""
        return digest == self.digest or digest in self.equivalents


def parse_profile(obj: Json) -> DesktopProfile:
    """Parses a DesktopProfile manifest, and computes the digest of its spec. Raises InvalidObject."""
    name, spec = read_object(ProfileSpec, obj, "DesktopProfile")
    fallbacks = [spec.fallback.model_copy(update={"when_can_preempt": one}) for one in ("next-tier", "preempt")]
    others = product(("wait", "deny", "queue"), fallbacks)
    equivalents = (spec.model_copy(update={"when_full": when_full, "fallback": one}) for when_full, one in others)
    return DesktopProfile(name, _digest(spec), spec, frozenset(map(_digest, equivalents)))


def _digest(spec: ProfileSpec) -> str:
    canonical = json.dumps(spec.model_dump(by_alias=True, exclude_defaults=True), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()[:12]
