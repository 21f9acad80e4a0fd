"""The command line interface.

Each command is a module with `add_arguments` and `run_command`. Its docstring is its help text.
"""
