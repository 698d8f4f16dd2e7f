"""Manifests, profiles, settings and clusters in files, read as kubectl reads them."""
