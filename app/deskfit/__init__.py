"""Places GPU cloud desktops on Kubernetes, and rejects workloads that can never be placed."""

__version__ = "0.1.0"
