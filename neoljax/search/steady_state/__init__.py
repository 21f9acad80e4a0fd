"""Steady-state searches, which replace one individual at a time while all are being evaluated."""
