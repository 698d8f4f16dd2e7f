"""Node rules that every term shares: those that exclude other sharing modes, and the minimum driver version."""

from collections.abc import Iterable, Iterator

from deskfit.model.fields import Json
from deskfit.model.selectors import Requirement, Selector
from deskfit.profiles.gpu import naming
from deskfit.profiles.gpu.data import GFD, Scheme
from deskfit.profiles.gpu.naming import REPLICATED, SLICE_PREFIX
from deskfit.profiles.gpu.platforms import Platforms
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.hardware import Hardware

# Old labels show sharing only by the number of replicas. Lt would demand the label, which a future node lacks,
# so the usual numbers are listed; the fleet adds any other.
_USUAL_REPLICAS = ("2", "3", "4", "5", "6", "7", "8", "10", "12", "16")


def one_of(key: str, values: Iterable[str]) -> Requirement:
    """Builds an In requirement, or Exists if no value is given."""
    listed = tuple(dict.fromkeys(values))
    return Requirement(key, "In" if listed else "Exists", listed)


def none_of(key: str, values: Iterable[str]) -> Requirement:
    listed = tuple(dict.fromkeys(values))
    return Requirement(key, "NotIn" if listed else "DoesNotExist", listed)


def exactly(key: str, value: str) -> Requirement:
    """Builds a requirement for one value. For a value that Karpenter made up, it matches all such values."""
    return at_least(key, 10 ** (len(value) - 1)) if value == naming.INVENTED else one_of(key, [value])


def at_least(key: str, least: int) -> Requirement:
    return Requirement(key, "Gt", (str(max(least, 1) - 1),))


def at_most(key: str, most: int) -> Requirement:
    return Requirement(key, "Lt", (str(most + 1),))


def guards(platforms: Platforms, gpu: Gpu, resource: str, scheme: Scheme | None = None) -> Selector:
    """Returns the rules that exclude other sharing modes. None requires a label, so none blocks a scale-up."""
    if profile := naming.slice_of(resource):
        name = SLICE_PREFIX + profile
        return none_of(f"{name}.sharing-strategy", REPLICATED), none_of(f"{name}.replicas", _USUAL_REPLICAS)
    sources = [other for other in platforms.marking if gpu.vendor in other.vendors and _matters(other, scheme, gpu)]
    return tidy(rule for source in sources for rule in _other_modes(source, gpu.sharing))


def _matters(other: Scheme, scheme: Scheme | None, gpu: Gpu) -> bool:
    """Whether one scheme's term needs another's marks."""
    if scheme is None or other is scheme or not other.cloud:
        return True
    if scheme.name == GFD:
        # A cloud that shares cards with a device plugin of its own leaves them looking whole.
        return gpu.sharing == "exclusive" and bool(other.replicas)
    return not scheme.cloud


def _other_modes(scheme: Scheme, sharing: str) -> Iterator[Requirement]:
    for mode, marks in scheme.marks.items():
        # Cards that a cloud partitions look merely "partitioned" to GPU Feature Discovery.
        if mode != sharing and (mode != "partitioned" or sharing == "exclusive"):
            yield from (none_of(key, values) for key, values in marks.items())
    if scheme.replicas and sharing not in REPLICATED and (scheme.name == GFD or "time-slicing" not in scheme.marks):
        yield none_of(scheme.replicas, _USUAL_REPLICAS)


def driver_rule(hardware: Hardware, gpu: Gpu, key: str | None) -> Selector:
    """Requires `minDriver` of the label `key`; with no key, matches the nodes that publish no driver version."""
    if not gpu.min_driver:
        return ()
    return (at_least(key, gpu.min_driver) if key else none_of(hardware.gfd.driver[0], ()),)


def tidy(rules: Iterable[Requirement]) -> Selector:
    """Simplifies rules to one NotIn for each key, and drops those that an In already implies."""
    rules = list(dict.fromkeys(rules))
    kept: dict[tuple[str, ...], Requirement] = {}
    for rule in rules:
        allowed = [other for other in rules if other.key == rule.key and other.operator == "In"]
        if rule.operator != "In" and any(all(map(rule.accepts, other.values)) for other in allowed):
            continue
        if rule.operator != "NotIn":
            kept[(rule.key, rule.operator, *rule.values)] = rule
        else:
            earlier = kept.get((rule.key,))
            kept[(rule.key,)] = none_of(rule.key, (*earlier.values, *rule.values)) if earlier else rule
    return tuple(kept.values())


def implies(term: Selector, wanted: Selector) -> bool:
    """Whether every node that meets the term meets `wanted`, as far as single rules show it."""
    return all(any(_narrows(rule, other) for rule in term if rule.key == other.key) for other in wanted)


def _narrows(rule: Requirement, other: Requirement) -> bool:
    if rule.operator == "In":
        return all(map(other.accepts, rule.values))
    if other.operator == "NotIn":
        return (
            set(other.values) <= set(rule.values)
            if rule.operator == "NotIn"
            else not any(map(rule.accepts, other.values))
        )
    return rule == other


def expressions(term: Selector) -> list[Json]:
    return [{"key": key, "operator": op, **({"values": list(values)} if values else {})} for key, op, values in term]
