"""Shares the event loop and the worker between tenants, so that one's costly reviews delay mainly its own."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from time import thread_time
from typing import TypeVar

from deskfit.kube.cache_lock import Busy

T = TypeVar("T")

LONGEST_QUEUE = 1000
_COSTLY_SECONDS = 0.005  # an ordinary review takes about a fifth of this


class FairQueue:
    """Runs jobs with the same key one at a time, in order; other keys never wait for them.

    Use it only on the event loop. A job that would wait longer than its `patience`, or behind `longest` others, raises
    Busy.
    """

    def __init__(self) -> None:
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}  # a key is here while its turn is taken

    def __len__(self) -> int:
        return len(self._waiting)

    async def compute(self, key: Hashable, work: Callable[[], T], patience: float) -> T:
        """Runs `work` on the loop. After a costly job its key rests as long again, leaving others half the time."""
        await self._take_turn(key, patience, LONGEST_QUEUE)
        started = thread_time()
        try:
            return work()
        finally:
            if (cost := thread_time() - started) > _COSTLY_SECONDS:
                asyncio.get_running_loop().call_later(cost, self._pass_turn, key)
            else:
                self._pass_turn(key)

    async def wait_for(
        self, key: Hashable, job: Callable[[], Awaitable[T]], patience: float, longest: int = LONGEST_QUEUE
    ) -> T:
        """Awaits `job` in its key's turn, so that each key has one place in any shared queue that the job joins."""
        await self._take_turn(key, patience, longest)
        try:
            return await job()
        finally:
            self._pass_turn(key)

    async def _take_turn(self, key: Hashable, patience: float, longest: int) -> None:
        waiting = self._waiting.get(key)
        if waiting is None:
            self._waiting[key] = deque()
            return
        if len(waiting) >= longest:
            raise Busy
        turn = asyncio.get_running_loop().create_future()
        waiting.append(turn)
        try:
            await asyncio.wait([turn], timeout=patience)
        except asyncio.CancelledError:
            if turn.done():
                self._pass_turn(key)
            else:
                waiting.remove(turn)
            raise
        if not turn.done():
            waiting.remove(turn)
            raise Busy

    def _pass_turn(self, key: Hashable) -> None:
        if waiting := self._waiting[key]:
            waiting.popleft().set_result(None)
        else:
            del self._waiting[key]
