"""Indirect encodings: a CPPN generates a network from the coordinates of its nodes."""
