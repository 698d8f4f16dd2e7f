"""One plugin for each of the scheduler's filters, in a module named as upstream names it."""
