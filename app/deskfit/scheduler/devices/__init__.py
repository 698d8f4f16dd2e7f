"""Which devices a pod's claims select, and how many such pods each node can serve."""
