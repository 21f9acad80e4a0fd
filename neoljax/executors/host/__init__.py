"""The executor for Python environments, which run in worker processes."""
