"""Jointed rigid bodies on a height-field terrain, with the behavior of Box2D.

The method and its constants are those of Erin Catto's Box2D 2.3.
docs/results/fidelity.md compares them.

The leading axes of an array index bodies, points or constraints. Any lane axes come last.
"""
