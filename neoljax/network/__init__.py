"""Activations, aggregations and the expressed network, each written once and elementwise."""
