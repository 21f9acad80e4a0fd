"""Run directories, config files and network files. Reading one never executes code.

docs/reference/file-formats.md describes the format of a run directory.
"""
