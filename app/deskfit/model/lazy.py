"""Properties and methods whose results are kept in their object."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, TypeVar, cast

_Value = TypeVar("_Value")
_Method = TypeVar("_Method", bound=Callable[..., object])


class lazy(Generic[_Value]):
    """A property that is computed once.

    Python 3.11's functools.cached_property takes one lock for all instances, so a long search on the worker thread
    would stop every other judgement until it ends.
    """

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, _owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


def memoized(most: int) -> Callable[[_Method], _Method]:
    """Keeps a method's results by their positional arguments, and starts afresh when it has `most` of them.

    With lru_cache around a bound method the object would be in a cycle, which the webhook collects only once an hour.
    """

    def decorate(compute: _Method) -> _Method:
        name = f"{compute.__name__} results"

        @wraps(compute)
        def method(self: object, *arguments: object) -> object:
            results = self.__dict__.setdefault(name, {})
            if (result := results.get(arguments)) is None:
                if len(results) >= most:
                    results.clear()
                result = results[arguments] = compute(self, *arguments)
            return result

        return cast("_Method", method)

    return decorate
