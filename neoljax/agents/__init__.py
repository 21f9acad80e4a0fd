"""Agents: batches of expressed genomes that act and learn within a lifetime."""
