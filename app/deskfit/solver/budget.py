"""A fixed allowance of work for searches. It counts steps, not time, so a verdict never depends on the machine."""

from deskfit.model.fields import InvalidObject

# A step is one node looked at in one state of a search: a few microseconds.
QUICK_STEPS = 1_000
FULL_STEPS = 600_000
STEPS_PER_SEARCH = 250_000


class OutOfBudget(Exception):
    """Raised when an impatient budget runs out. Its caller would rather retry elsewhere than get wider bounds."""


class TooMuchWork(InvalidObject):
    """Raised when look-ups exceed the budget. Unlike a search, a selection of pods is wrong if it is cut short."""

    def __init__(self) -> None:
        super().__init__((), "its rules select too many pods to be evaluated")


class StepBudget:
    def __init__(self, steps: int = FULL_STEPS, *, impatient: bool = False) -> None:
        self._left = steps
        self._left_for_lookups = max(steps, QUICK_STEPS)
        self._impatient = impatient
        self._in_this_search = STEPS_PER_SEARCH

    def begin(self) -> None:
        """Starts a search with a fresh limit of its own, so that no single search uses up what the others need."""
        self._in_this_search = STEPS_PER_SEARCH

    def charge(self, steps: int) -> None:
        """Charges for a look-up in an index. Look-ups have their own allowance, which no search can use up."""
        self._left_for_lookups -= steps
        if self._left_for_lookups < 0:
            raise OutOfBudget if self._impatient else TooMuchWork

    def spend(self, steps: int) -> bool:
        """Takes steps for the current search. Returns False if too few are left, and the search must stop."""
        if steps > self._in_this_search:
            return False
        if steps > self._left:
            if self._impatient:
                raise OutOfBudget
            return False
        self._left -= steps
        self._in_this_search -= steps
        return True
