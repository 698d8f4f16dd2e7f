"""The API server's client, and the cache that follows a cluster."""
