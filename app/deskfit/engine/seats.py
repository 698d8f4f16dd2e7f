"""How many desktops of a profile the fleet holds. A seat is room for one bare Pod that carries just the label."""

from dataclasses import replace

from deskfit.engine.engine import Engine
from deskfit.engine.preparation import prepare
from deskfit.model.fields import Json
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pods import PodShape
from deskfit.model.selectors import Requirement
from deskfit.model.workloads import parse_workload
from deskfit.placement.survey import Survey
from deskfit.placement.volumes import Ties
from deskfit.placement.world import World
from deskfit.profiles.injection import applied_profile

# No namespace can have this name, so no namespace's policies or pods apply.
_NOWHERE = "-"


def desktop(engine: Engine, name: str, namespace: str = _NOWHERE) -> PodShape:
    """The smallest Pod of a profile, whether or not the namespace may use that."""
    profile = engine.profiles[name]
    manifest = {
        "kind": "Pod",
        "metadata": {"name": "deskfit-seat", "labels": {PROFILE_LABEL: name}},
        "spec": {"containers": [{"name": "desktop"}]},
    }
    unrestricted = replace(profile, spec=profile.spec.model_copy(update={"namespace_selector": None}))
    context = replace(engine.context(), profiles={name: unrestricted})
    return prepare(context, parse_workload(manifest, namespace)).subject.pod


def profile_status(engine: Engine, name: str) -> Json:
    """What `kubectl get desktopprofiles` shows. Seats leave HA rules out: those bind within a group alone."""
    fleet, profile = engine.fleet, engine.profiles[name]
    pod = desktop(engine, name)
    pod.affinity = pod.anti_affinity = ()
    pod.spreads = ()
    world = World(fleet, passing_taints=engine.settings.passing_taints)
    survey = Survey(world, pod, Ties())
    empty = Survey(World(fleet, passing_taints=world.passing_taints, others_leave=True), pod, Ties())
    users = fleet.pods.selected((Requirement(PROFILE_LABEL, "In", (name,)),), None).tolist()
    applied = [running.applied for running in fleet.pods.each(users)]
    stale = {annotation for annotation in set(applied) if applied_profile(annotation) != (name, profile.digest)}
    return {
        "eligibleNodes": int((empty.problems()[0].room > 0).sum()),
        "freeSeats": int(survey.problems()[0].room.sum()),
        "pods": len(applied),
        "outdatedPods": sum(map(stale.__contains__, applied)),
    }
