"""The engine and its settings."""
