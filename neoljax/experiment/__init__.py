"""Experiment configuration and validation, and the pure functions that advance a run."""
