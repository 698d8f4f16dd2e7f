"""The data of the map on the pages of `capacity` and `plan`: each node with its GPUs, and its seats by profile."""

from deskfit.context import Context
from deskfit.fleet.bits import slots
from deskfit.model.fields import Json
from deskfit.model.names import ZONE
from deskfit.model.wording import saying
from deskfit.profiles.gpu.naming import format_size
from deskfit.reports.capacity import Capacity, NodeSurvey, count_seats, model_name


def fleet_map(context: Context, survey: NodeSurvey, found: list[Capacity]) -> Json:
    order = sorted(survey.nodes, key=lambda slot: survey.nodes[slot].name)
    return {
        "nodes": [_node(context, survey, slot) for slot in order],
        "profiles": [_profile(one, order) for one in found],
    }


def map_of_all_profiles(context: Context, namespace: str | None) -> Json:
    survey = NodeSurvey(context)
    found = [count_seats(context, survey, name, namespace, losses=False) for name in sorted(context.profiles)]
    return fleet_map(context, survey, found)


def _node(context: Context, survey: NodeSurvey, slot: int) -> Json:
    node = survey.nodes[slot]
    gpus = [
        {
            "model": model_name(device) or device.resource,
            "memory": format_size(device.memory) if device.memory else None,
            "sharing": device.sharing,
            "count": device.count,
            "used": int(context.fleet.pods.used(device.resource)[slot]),
        }
        for device in survey.devices[slot]
    ]
    return {"name": node.name, "zone": node.labels.get(ZONE), "cordoned": node.cordoned, "gpus": gpus}


def _profile(found: Capacity, order: list[int]) -> Json:
    """The columns follow the order of the nodes. `why` points into `reasons`, or is -1."""
    why = {slot: index for index, (_, bits) in enumerate(found.why_not) for slot in slots(bits)}
    return {
        **found.to_json(),
        "totalOn": found.total_room[order].tolist(),
        "freeOn": found.free_room[order].tolist(),
        "reasons": [saying(1, predicate).removeprefix("1 ") for predicate, _ in found.why_not],
        "why": [why.get(slot, -1) for slot in order],
    }
