"""Import and export of single networks."""
