"""Limits on input, far above real use. docs/cli.md states them."""

from typing import NamedTuple

MIB = 2**20


class InputLimits(NamedTuple):
    """The limits for one file."""

    size: int
    aliased: int  # values that aliases may add


MANIFESTS = InputLimits(size=32 * MIB, aliased=1_000_000)
# kubectl prints about 15 KiB of JSON for a pod, so 150,000 pods take a little over 2 GiB.
CLUSTER = InputLimits(size=8192 * MIB, aliased=50_000_000)

# The API server stores no object above 1.5 MiB, but indentation can multiply that.
OBJECT_SIZE = 32 * MIB
ALIASED_IN_OBJECT = 100_000
# The schemas of large CRDs nest about 40 deep.
NESTING = 100
TOO_DEEP = f"is nested more than {NESTING} levels deep, which is the limit"
