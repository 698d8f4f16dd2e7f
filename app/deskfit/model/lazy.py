"""A property that is computed once.

Python 3.11's functools.cached_property takes one lock for all instances, so a long search on the worker thread would
stop every other judgement until it ends.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class lazy(Generic[_Value]):
    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, _owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value
