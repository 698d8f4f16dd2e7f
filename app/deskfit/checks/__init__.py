"""Verdicts, findings and fixes."""
