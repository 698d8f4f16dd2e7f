"""Merges a plan's rules into a Pod's own. Node rules only ever narrow."""

from deskfit.model.fields import MAX_RULES, InvalidObject, Json, each_map, get_list, get_map
from deskfit.model.names import REQUIRED
from deskfit.model.selectors import parse_node_term
from deskfit.profiles.containers import ProfileConflict
from deskfit.profiles.plans import InjectionPlan, Voucher
from deskfit.profiles.pod_edit import PodEdit
from deskfit.profiles.record import LISTS, rule_count

_LARGEST = 1_500_000  # characters; etcd stores no larger object
_LARGEST_VOUCHED = 200_000  # larger node rules are joined again, which is harmless and takes less time


class Merger:
    __slots__ = ("_affinity", "_draft", "_new_affinity", "_spec", "own")

    def __init__(self, draft: PodEdit, spec: Json) -> None:
        self._draft, self._spec = draft, spec
        self._affinity = get_map(spec, "affinity", ("spec",))
        self._new_affinity: Json = {}  # for a Pod that has none; `finish` adds it in one piece
        self.own: dict[str, int] = {}  # how much the Pod brought, of each list that was added to

    def entries(self, name: str) -> list[Json]:
        """Returns one of the Pod's own lists, by its name in LISTS."""
        parent, key = LISTS[name]
        holder = self._spec if len(parent) == 1 else self._affinity
        for depth in range(2, len(parent)) if holder else ():
            holder = get_map(holder, parent[depth], parent[:depth])
        if key not in holder:
            return []
        entries = get_list(holder, key, parent)
        for entry in entries:
            if not isinstance(entry, dict):
                return [entry for entry, _ in each_map(holder, key, parent)]
        return entries

    def extend(self, name: str, wanted: list[Json]) -> None:
        if not wanted:
            return
        parent, key = LISTS[name]
        if not self._affinity and len(parent) > 1:
            self._new_affinity.setdefault(parent[2], {})[key] = wanted
        elif not (own := self.entries(name)):
            self._draft.set(parent, key, wanted)
        elif missing := [entry for entry in wanted if entry not in own]:
            self.own[name] = len(own)
            self._draft.set(parent, key, own + missing)

    def finish(self, *, first_pass: bool) -> None:
        if self._new_affinity:
            self._draft.set(("spec",), "affinity", self._new_affinity)
        if not first_pass:
            return
        # A later withdrawal must know what the Pod brought of these lists, even if nothing was added to them.
        for name in ("requiredNodes", "preferredNodes", "tolerations") if self._affinity else ("tolerations",):
            if name not in self.own and (entries := self.entries(name)):
                self.own[name] = rule_count(entries) if name == "requiredNodes" else len(entries)

    def narrow(self, plan: InjectionPlan, profile: str, *, seen_before: bool) -> bool:
        """Joins each of the Pod's node selector terms with each of the plan's. Returns whether anything was added."""
        parent, key = LISTS["requiredNodes"]
        if not self._affinity:
            if plan.terms:
                self._new_affinity["nodeAffinity"] = {REQUIRED: {key: plan.terms}}
            return bool(plan.terms)
        own = self.entries("requiredNodes")
        if not plan.terms or own == plan.terms:
            return False
        if not own:
            if get_map(self._affinity, "nodeAffinity", parent[:2]).get(REQUIRED) is not None:
                raise InvalidObject((*parent, key), "needs at least one term")
            self._draft.set(parent, key, plan.terms)
            return True
        if len(own) > MAX_RULES:
            raise InvalidObject((*parent, key), f"has {len(own)} node selector terms; the limit is {MAX_RULES}")
        vouching = plan.voucher() if seen_before and len(repr(own)) <= _LARGEST_VOUCHED else None
        settled = [_is_settled(term, (*parent, key, index), plan, vouching) for index, term in enumerate(own)]
        if all(settled):
            return False
        self._check_room([term for term, done in zip(own, settled, strict=True) if not done], len(own), plan, profile)
        terms: list[Json] = []
        for term, done in zip(own, settled, strict=True):
            terms += [term] if done else [_joined(term, other) for other in plan.terms]
        self.own["requiredNodes"] = rule_count(own)
        self._draft.set(parent, key, terms)
        return True

    def _check_room(self, joined: list[Json], own: int, plan: InjectionPlan, profile: str) -> None:
        """Raises ProfileConflict if repeating `joined` for each of the plan's terms makes the Pod too large."""
        parent, key = LISTS["requiredNodes"]
        times = len(plan.terms)
        count = own + len(joined) * (times - 1)
        room = MAX_RULES - len(self.entries("preferredNodes")) - len(plan.preferred_nodes)
        if count > room:
            product = f"the pod's {own} node selector terms times the {times} of profile {profile}"
            advice = "merge the pod's terms, or name the schemes in use in the settings"
            raise ProfileConflict((*parent, key), f"{product} make {count}, and the limit is {max(room, 0)}; {advice}")
        if len(repr(joined)) * times > _LARGEST:
            message = f"the pod's node rules are too large to repeat for the {times} terms of profile {profile}"
            raise ProfileConflict((*parent, key), message)


def _is_settled(term: Json, at: tuple[str | int, ...], plan: InjectionPlan, vouches_for: Voucher | None) -> bool:
    """Whether a term needs nothing added: it has the plan's rules, or those for another state of the fleet.

    The annotation alone proves nothing, so `vouches_for` checks the second case.
    """
    labels, names = parse_node_term(term, at)
    rules = set(labels)
    if any(map(rules.issuperset, plan.selectors)):
        return True
    # An empty term matches no node, and would begin to match if anything were added to it.
    return not (labels or names) or bool(vouches_for and len(labels) <= MAX_RULES and vouches_for(labels))


def _joined(term: Json, other: Json) -> Json:
    own = term.get("matchExpressions") or []
    return {**term, "matchExpressions": own + [rule for rule in other["matchExpressions"] if rule not in own]}
