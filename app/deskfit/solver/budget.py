"""A fixed allowance of work for searches. It counts steps, not time, so a verdict never depends on the machine."""

from deskfit.model.fields import InvalidObject

# A step is one node looked at in one state of a search: a few microseconds.
QUICK_STEPS = 1_000
FULL_STEPS = 600_000
STEPS_PER_SEARCH = 250_000


class OutOfBudget(Exception):
    """Raised by an impatient budget, whose caller would rather try again elsewhere than get wider bounds."""


class TooMuchWork(InvalidObject):
    """A look-up cannot be cut short as a search can: half of a selection would be wrong."""

    def __init__(self) -> None:
        super().__init__((), "its rules select too many pods to be evaluated")


class StepBudget:
    def __init__(self, steps: int = FULL_STEPS, *, impatient: bool = False) -> None:
        self._left = steps
        self._left_for_lookups = max(steps, QUICK_STEPS)
        self._impatient = impatient
        self._in_this_search = STEPS_PER_SEARCH

    def begin(self) -> None:
        """Starts a search. No single one may use up what the others need."""
        self._in_this_search = STEPS_PER_SEARCH

    def charge(self, steps: int) -> None:
        """For a look-up in an index. These have an allowance of their own, which no search can use up."""
        self._left_for_lookups -= steps
        if self._left_for_lookups < 0:
            raise OutOfBudget if self._impatient else TooMuchWork

    def spend(self, steps: int) -> bool:
        """False when the search must stop."""
        if steps > self._in_this_search:
            return False
        if steps > self._left:
            if self._impatient:
                raise OutOfBudget
            return False
        self._left -= steps
        self._in_this_search -= steps
        return True
