"""A cluster read from its API server: once for a command, or followed by watches for the webhook."""
