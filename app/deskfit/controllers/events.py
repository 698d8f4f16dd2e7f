"""Events on a desktop's Pod. Portals show them, so they speak to the person who waits."""

import logging
import queue
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from deskfit.kube.client import Api, ApiError, Conflict
from deskfit.model.fields import Json
from deskfit.model.waiting import format_time

log = logging.getLogger(__name__)

_MOST_WAITING = 10_000
_MOST_PLACES_A_SECOND = 20
_LONGEST_NAME = 200


class PodReference(NamedTuple):
    namespace: str
    name: str
    uid: str


class Events:
    """Writes Events on a thread of its own, so that no move waits for them."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._waiting: queue.Queue[Json] = queue.Queue(_MOST_WAITING)
        self._places: dict[str, tuple[int, float]] = {}  # by uid: the place that was last told, and when
        self._places_told_at = 0.0
        threading.Thread(target=self._write, name="events", daemon=True).start()

    def say(self, pod: PodReference, reason: str, message: str, *, occasion: str = "", warning: bool = False) -> None:
        """The Event's name follows from the pod, the reason and the occasion, so a restart does not repeat it."""
        now = format_time(int(time.time()))
        name = "-".join(filter(None, (pod.name[:_LONGEST_NAME].rstrip("."), pod.uid[:8], reason.lower(), occasion)))
        event = {
            "metadata": {"namespace": pod.namespace, "name": name},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **pod._asdict()},
            "reason": reason,
            "message": message,
            "type": "Warning" if warning else "Normal",
            "source": {"component": "deskfit"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with suppress(queue.Full):
            self._waiting.put_nowait(event)

    def tell_places(self, places: dict[PodReference, int]) -> None:
        """Tells queued desktops their place when it has changed. The further back one is, the less often it is told."""
        now = time.monotonic()
        if now < self._places_told_at + 1:
            return
        self._places = {pod.uid: self._places.get(pod.uid, (0, -float("inf"))) for pod in places}
        due = [pod for pod, place in places.items() if self._is_due(pod.uid, place, now)]
        for pod in sorted(due, key=lambda pod: self._places[pod.uid][1])[:_MOST_PLACES_A_SECOND]:
            self._places[pod.uid], self._places_told_at = (places[pod], now), now
            message = (
                f"Every suitable GPU is in use. You are number {places[pod]} in the queue, and start in your turn."
            )
            self.say(pod, "Queued", message, occasion=str(places[pod]))

    def _is_due(self, uid: str, place: int, now: float) -> bool:
        told, when = self._places[uid]
        return place != told and now > when + 2 * place

    def flush(self) -> None:
        self._waiting.join()

    def _write(self) -> None:
        while event := self._waiting.get():
            try:
                with suppress(Conflict):
                    self._api.create(f"/api/v1/namespaces/{event['metadata']['namespace']}/events", event)
            except ApiError as error:
                log.warning("cannot write an Event: %s", error)
            self._waiting.task_done()
