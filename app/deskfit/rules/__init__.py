"""A placement and a manifest in, findings and candidate fixes out."""
