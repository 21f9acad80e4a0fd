"""Applies a rule to a dense layer: an array of shape `(sources, targets, lanes)`.

The rule's per-connection and per-node genes are stored as global arrays named `gene@layer`.
"""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from neoljax.agents.base import GeneArrays
from neoljax.agents.network_agent import sample_initial_weight_noise
from neoljax.base.random import Key
from neoljax.genome.attributes import Gene
from neoljax.rules import Rule, Synapse

type LayerState = dict[str, Array]  # `weight`, and `trace` if the rule keeps one


def expand_layer_genes(
    gene_specs: dict[str, Gene], layer_shapes: dict[str, tuple[int, ...]]
) -> dict[str, Gene]:
    """Replace each per-connection or per-node gene by one global array for each layer."""
    expanded = {name: gene for name, gene in gene_specs.items() if gene.per == "genome"}
    for name in gene_specs.keys() - expanded.keys():
        for layer_name, shape in layer_shapes.items():
            expanded[f"{name}@{layer_name}"] = replace(
                gene_specs[name],
                per="genome",
                shape=shape if gene_specs[name].per == "link" else shape[1:],
            )
    return expanded


def _decode_layer_genes(
    rule: Rule, genes: GeneArrays, layer_name: str, shape: tuple[int, ...]
) -> GeneArrays:
    return {
        name: jnp.broadcast_to(
            gene.decode_value(genes[name if gene.per == "genome" else f"{name}@{layer_name}"]),
            shape,
        )
        for name, gene in rule.gene_specs.items()
    }


def reset_layer_state(rule: Rule, weight: Float[Array, "sources targets lanes"]) -> LayerState:
    """Return the state at the start of an episode: `weight`, and a zero trace if there is one."""
    return {"weight": weight} | ({"trace": jnp.zeros_like(weight)} if rule.keeps_trace else {})


def init_layer_state(
    rule: Rule,
    weight: Float[Array, "sources targets lanes"],
    genes: GeneArrays,
    layer_name: str,
    key: Key,
) -> LayerState:
    """Return the state at the start of a lifetime, given the inherited `weight`."""
    if rule.draws_weights:
        slots = np.arange(weight[..., 0].size, dtype=np.int32).reshape(*weight.shape[:-1], 1)
        noise = sample_initial_weight_noise(jnp.broadcast_to(key, weight.shape), slots)
        weight = rule.newborn(
            weight, noise, _decode_layer_genes(rule, genes, layer_name, weight.shape)
        )
    return reset_layer_state(rule, weight)


def update_layer_state(
    rule: Rule,
    state: LayerState,
    genes: GeneArrays,
    layer_name: str,
    pre: ArrayLike,
    post: ArrayLike,
    reward: ArrayLike,
    mask: ArrayLike,
) -> LayerState:
    """Apply `rule` where `mask` is True. The last four arguments broadcast against the weights."""
    weight = state["weight"]
    pre, post, reward, mask = (jnp.broadcast_to(x, weight.shape) for x in (pre, post, reward, mask))
    trace = state.get("trace", jnp.zeros_like(weight))
    layer_genes = _decode_layer_genes(rule, genes, layer_name, weight.shape)
    weight, trace = rule.update(Synapse(weight, trace, pre, post, reward, layer_genes))
    updated = {"weight": weight, "trace": trace}
    return {name: jnp.where(mask, updated[name], previous) for name, previous in state.items()}
