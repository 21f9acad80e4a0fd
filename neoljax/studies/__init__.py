"""Reproductions of published experiments, one module each, built from the public components."""
