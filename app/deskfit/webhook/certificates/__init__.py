"""The webhook's TLS certificates: making them, sharing them between replicas, and reloading them."""
