"""Searches driven by the caller's own loop, and loading and evaluation of single networks."""
