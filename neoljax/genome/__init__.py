"""Padded genomes, and the operators that mutate, recombine and compare them.

Operators take a whole population: every array has the individuals on its first axis.
"""
