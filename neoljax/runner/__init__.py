"""Execution of runs and sweeps: devices, compilation, scheduling and champion selection."""
