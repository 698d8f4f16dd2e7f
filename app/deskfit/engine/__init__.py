"""Inject, judge, try the fixes, decide."""
