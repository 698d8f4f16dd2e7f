"""Judges a set of manifests that will be applied together."""

from collections.abc import Callable, Sequence

from deskfit.checks.judging import judge
from deskfit.checks.scaling import judge_autoscaler
from deskfit.context import Context
from deskfit.model.fields import InvalidObject, Json, get_str, identity
from deskfit.model.findings import Judgement
from deskfit.model.workloads import (
    holds_pod_template,
    is_autoscaler,
    parse_autoscaler,
)

Judged = Judgement | InvalidObject | None
_Key = tuple[str, str, str]


def judge_each(
    context: Context,
    manifests: Sequence[Json],
    *,
    namespace: str = "default",
    base: Sequence[Json] = (),
    progress: Callable[[], object] | None = None,
) -> list[Judged]:
    """One outcome for each manifest; None if it is not judged."""
    current, earlier = _by_key(manifests, namespace), _by_key(base, namespace)
    outcomes: list[Judged] = []
    for manifest in manifests:
        try:
            outcomes.append(_judge(context.with_new_budget(), manifest, namespace, current, earlier))
        except InvalidObject as error:
            outcomes.append(error)
        if progress:
            progress()
    return outcomes


def _key(manifest: Json, namespace: str) -> _Key:
    return get_str(manifest, "kind", ()), *identity(manifest, namespace)


def _by_key(manifests: Sequence[Json], namespace: str) -> dict[_Key, Json]:
    found = {}
    for manifest in manifests:
        try:
            found[_key(manifest, namespace)] = manifest
        except InvalidObject:
            continue
    return found


def _judge(
    context: Context, manifest: Json, namespace: str, current: dict[_Key, Json], earlier: dict[_Key, Json]
) -> Judged:
    if is_autoscaler(manifest):
        scaler = parse_autoscaler(manifest, namespace)
        target = current.get((scaler.target_kind, scaler.namespace, scaler.target_name))
        return judge_autoscaler(
            context, manifest, target, namespace=namespace, old=earlier.get(_key(manifest, namespace))
        )
    if holds_pod_template(manifest) or (
        manifest.get("kind") == "Rollout" and "argoproj" in str(manifest.get("apiVersion"))
    ):
        return judge(context, manifest, namespace, earlier.get(_key(manifest, namespace)))
    return None
