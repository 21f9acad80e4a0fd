"""Runs an agent in a task: steps, episodes and lifetimes. Every executor builds on this."""
