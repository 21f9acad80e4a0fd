"""Wirings from glomeruli through Kenyon cells to output neurons, and their randomized controls."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Wiring(NamedTuple):
    """Synapse counts. If only each cell's total is known, `outputs` has one column."""

    inputs: Float[np.ndarray, "glomeruli cells"]
    outputs: Float[np.ndarray, "cells outputs"]


def shuffle_inputs(wiring: Wiring, rng: np.random.Generator) -> Wiring:
    """Permute each cell's inputs over the glomeruli. This keeps fan-ins, but not fan-outs."""
    return wiring._replace(inputs=rng.permuted(wiring.inputs, axis=0))


def sample_sparse_inputs(wiring: Wiring, rng: np.random.Generator) -> Wiring:
    """Replace each cell's inputs by one synapse from each of six random glomeruli."""
    inputs = np.zeros_like(wiring.inputs)
    inputs[:6] = 1
    return shuffle_inputs(wiring._replace(inputs=inputs), rng)


def sample_synthetic_wiring(rng: np.random.Generator) -> Wiring:
    """Sample a wiring with about the edge count and median fan-out published for the MaleCNS."""
    glomerulus_count, cell_count = 65, 2045  # the size of the MaleCNS circuit
    degrees = np.where(rng.random(cell_count) < 0.07, 0, rng.binomial(16, 0.355, cell_count))
    # The smallest exponential variates, divided by weights, are a sample without replacement.
    weights = np.linspace(2, 326, glomerulus_count)[:, None]
    sort_keys = rng.exponential(size=(glomerulus_count, cell_count)) / weights
    counts = np.clip(np.round(rng.gamma(3, 6, sort_keys.shape)), 1, 89)
    is_connected = sort_keys.argsort(0).argsort(0) < degrees[None]
    return Wiring(counts * is_connected, np.ones((cell_count, 1)))
