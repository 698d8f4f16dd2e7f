"""Where a fleet and manifests come from: files and the API server."""
