"""How many of a workload's replicas get a node, and how its rollout ends."""
