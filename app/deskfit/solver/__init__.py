"""Placement as numbers alone: counting problems, their bounds, searches and simulation."""
