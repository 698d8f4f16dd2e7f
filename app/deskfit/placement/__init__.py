"""The scheduler's rules, counting and rollouts."""
