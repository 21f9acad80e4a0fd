"""The checks and timings for a GPU: `python -m benchmarks.gpu`."""
