"""Prints a figure beside its target."""

import math


def target(what: str, value: float, *, at_least: float = -math.inf, at_most: float = math.inf) -> None:
    bound = f"at most {at_most:g}" if at_most < math.inf else f"at least {at_least:g}"
    print(f"  {'met   ' if at_least <= value <= at_most else 'MISSED'} {what}: {value:.2f} ({bound})")
