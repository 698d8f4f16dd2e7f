"""The indexed view of a cluster, updated one object at a time."""
