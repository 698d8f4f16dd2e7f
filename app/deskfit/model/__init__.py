"""Small typed values read from Kubernetes objects."""
