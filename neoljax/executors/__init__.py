"""Executors, which evaluate the lifetimes of a population on a CPU, a GPU or worker processes."""
