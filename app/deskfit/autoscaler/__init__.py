"""The nodes that pools can still add."""
