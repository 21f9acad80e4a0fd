"""Shared foundations: errors, settings, spaces, random numbers and reproducible sums."""
