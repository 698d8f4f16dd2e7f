"""The GPUs that a pod's device claims could get. No node label or resource tells them."""

import numpy as np

from deskfit.fleet.bits import Column, Mask
from deskfit.model.device_slices import PublishedDevice
from deskfit.scheduler.devices.room import selected_by
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.plugins.dynamic_resources import DynamicResources


class ClaimedDevices:
    """Goes through a profile's choices in order, so that a device which two of them accept is one seat."""

    def __init__(self) -> None:
        self._accepted: Mask | None = None

    def seats_left(self, filtered: FilterResults, room: Column) -> Column:
        """Each free device that an earlier choice accepts too is taken to cost this one a seat."""
        if (state := filtered.state(DynamicResources)) is None:
            return room
        own = selected_by(state.view, state.needs.to_allocate) & state.free
        earlier, self._accepted = self._accepted, own if self._accepted is None else own | self._accepted
        return room if earlier is None else np.maximum(room - state.view.per_node(own & earlier), 0)


def claimed_models(filtered: FilterResults) -> dict[int, str]:
    """By the slots of the nodes. A node with several suitable models has all their names."""
    if (state := filtered.state(DynamicResources)) is None:
        return {}
    view = state.view
    names: dict[int, set[str]] = {}
    for row in np.flatnonzero(selected_by(view, state.needs.to_allocate) & view.local).tolist():
        if name := _name(view.table.devices[row]):
            names.setdefault(int(view.slots[row]), set()).add(name)
    return {slot: " + ".join(sorted(found)) for slot, found in names.items()}


def _name(device: PublishedDevice) -> str:
    """Spelt as GPU Feature Discovery would, so that a model is one row however it is allocated."""
    product, profile = (str(device.attributes.get(f"{device.driver}/{key}", "")) for key in ("productName", "profile"))
    return f"{product.replace(' ', '-')} {profile}".strip()
