"""Schedules garbage collection. A collection stops every request, so it must seldom have to scan the whole view."""

import asyncio
import gc
import itertools

# The first is above what a page and a full queue of raw objects hold, so that those are freed before anything looks.
# The last leaves full collections to the timer.
_THRESHOLDS = (50_000, 1, 2**30)
_STEP_SECONDS = 2
_STEPS_PER_FULL_COLLECTION = 1800


def freeze_survivors() -> None:
    """Keeps all that exists now out of later collections."""
    gc.collect()
    gc.freeze()


def start_afresh() -> None:
    """Unfreezes, collects and freezes again. A replaced view that holds a cycle would otherwise stay for ever."""
    gc.unfreeze()
    freeze_survivors()


async def collect_in_small_steps() -> None:
    """Collects garbage on a timer.

    Python collects by growth. Pods that replace others add none, and would pile up for one long collection.
    """
    gc.set_threshold(*_THRESHOLDS)
    for step in itertools.count(1):
        await asyncio.sleep(_STEP_SECONDS)
        gc.collect(1 if step % _STEPS_PER_FULL_COLLECTION else 2)
