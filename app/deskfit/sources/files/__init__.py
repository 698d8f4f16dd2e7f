"""Manifests, profiles, settings and clusters from files, read as kubectl reads them."""
