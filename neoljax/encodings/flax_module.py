"""Encodings whose genes are the parameters of a flax module, and the rule's genes per layer."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct, traverse_util
from jaxtyping import Array, PyTree

from neoljax.agents.flax_agent import FlaxAgent, capture_dense_layers
from neoljax.agents.layers import expand_layer_genes
from neoljax.base.code_caches import register_cache
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed
from neoljax.base.precision import with_single_precision
from neoljax.base.registry import get_stored_class_name
from neoljax.base.spaces import OutputMap
from neoljax.base.tracing import wrap_user_errors
from neoljax.encodings.base import Decoder, Encoding, check_fixed_topology, transpose_global_genes
from neoljax.genome.attributes import Gene
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema, GenomeSpec
from neoljax.rules import Rule

MAX_PARAMETERS = 2**20


class _ModuleInfo(NamedTuple):
    parameters: dict[str, np.ndarray]  # by path, from the module's own initializers
    kernel_paths: tuple[str, ...]
    supports_rules: bool  # it has dense layers, and each is called once, on one vector


@register_cache
@functools.lru_cache(maxsize=64)
@with_single_precision
def _inspect_module(module: Any, input_count: int, output_count: int) -> _ModuleInfo:
    def init_module() -> tuple[Array, PyTree]:
        return module.init_with_output(jax.random.key(0), jnp.zeros(input_count))

    with (
        wrap_user_errors(f"Calling the flax module on {input_count} inputs"),
        jax.numpy_rank_promotion("allow"),
    ):
        result, variables = jax.eval_shape(init_module)
        if getattr(result, "shape", None) != (output_count,) or set(variables) != {"params"}:
            raise UsageError(
                f"The flax module must map {input_count} inputs to {output_count} outputs, with "
                f"`params` as its only variables, but returns {result} and has {list(variables)}."
            )
        if (size := sum(x.size for x in jax.tree.leaves(variables))) > MAX_PARAMETERS:
            raise UsageError(f"The module has {size:,} parameters. Use at most {MAX_PARAMETERS:,}.")
        with jax.ensure_compile_time_eval():
            (_, variables), layers = capture_dense_layers(init_module)
    kernel_paths = tuple(dict.fromkeys(path for path, _, _ in layers))
    return _ModuleInfo(
        traverse_util.flatten_dict(jax.device_get(variables["params"]), sep="/"),
        kernel_paths,
        0 < len(kernel_paths) == len(layers) and all(pre.ndim == 1 for _, pre, _ in layers),
    )


class FixedTopologyEncoding(Encoding):
    """Evolves a flax module's parameters, starting at the scale of its own initializers."""

    def get_module(self, output_count: int) -> tuple[Any, Callable[[Array], Array]]:
        """Return the `flax.linen.Module`, and the activation that follows its dense layers."""
        raise NotImplementedError

    def _get_module_info(self, schema: GenomeSchema) -> _ModuleInfo:
        return _inspect_module(
            self.get_module(schema.output_count)[0], schema.observation_count, schema.output_count
        )

    def build_schema(self, schema: GenomeSchema, rule: Rule) -> GenomeSchema:
        info = self._get_module_info(schema)
        gene_specs = expand_layer_genes(
            schema.gene_specs, {path: info.parameters[path].shape for path in info.kernel_paths}
        )
        for path, initial_values in info.parameters.items():
            name = "bias" if path.endswith("bias") else "weight"
            attribute = getattr(schema.spec, name)
            gene = Gene(**{x.name: getattr(attribute, x.name) for x in fields(attribute)})
            offset = float(initial_values.flat[0]) if np.ptp(initial_values) == 0 else 0.0
            scale = float(np.sqrt(np.mean(np.square(initial_values - offset))))
            gene_specs[f"{name}@{path}"] = replace(
                gene,
                per="genome",
                shape=initial_values.shape,
                mean=offset + gene.mean,
                stdev=scale * gene.stdev,
            )
        return schema.remove_graph(gene_specs)

    def check_compatibility(
        self, decoder: Decoder, genome_spec: GenomeSpec, *, write_back: bool
    ) -> None:
        check_fixed_topology("a flax module", genome_spec, write_back=write_back)
        if decoder.rule.is_plastic and not self._get_module_info(decoder.schema).supports_rules:
            raise UsageError(
                f"The rule {type(decoder.rule).__name__} needs a module with nn.Dense layers, "
                "each used once and on one vector. Change the module, or remove the rule."
            )

    def estimate_lane_size(self, decoder: Decoder, node_capacity: int) -> int:
        return decoder.schema.global_value_count + 6 * sum(
            x.size for x in self._get_module_info(decoder.schema).parameters.values()
        )

    def express_genomes(
        self, decoder: Decoder, genomes: Genome, unroll_factor: int
    ) -> tuple[FlaxAgent, None]:
        output_map = OutputMap(mapping=self.get_action_mapping(decoder.schema.spec))
        return FlaxAgent(
            *decoder.get_agent_fields(output_map),
            transpose_global_genes(genomes),
            *self.get_module(decoder.actions.size),
            self._get_module_info(decoder.schema).kernel_paths,
        ), None

    def get_action_mapping(self, spec: GenomeSpec) -> str:
        """Return the mapping for outputs in [-1, 1]."""
        return spec.action_mapping

    def count_fan_in(self, input_count: int, genome_spec: GenomeSpec) -> float:
        return input_count


class Flax(FixedTopologyEncoding):
    """Your own `flax.linen` module, from one observation to outputs between -1 and 1.

    Args:
        module: Maps an array of shape `(observations,)` to one of shape `(outputs,)`. `params`
            must be its only variable collection, with at most `MAX_PARAMETERS` values. A rule
            changes the kernels of its `nn.Dense` layers; each must be called once, on one vector.
        activation: Applied to the output of a dense layer to get the rule's `post`.
    """

    module: Any = struct.field(pytree_node=False)
    activation: Callable[[Array], Array] = struct.field(pytree_node=False, default=jnp.tanh)

    def get_module(self, output_count: int) -> tuple[Any, Callable[[Array], Array]]:
        return self.module, self.activation

    def get_action_mapping(self, spec: GenomeSpec) -> str:
        """Never expand outputs: a module with a linear last layer reaches unbounded actions."""
        return "bounded" if spec.action_mapping == "full" else spec.action_mapping


@get_stored_class_name.register
def _get_flax_name(encoding: Flax, registry: Mapping[str, type]) -> str:
    """Include the module, so that encodings with different modules have different names."""
    return " ".join(f"flax {encoding.module!r} {encoding.activation.__name__}".split())


@functools.cache
def _create_mlp(*widths: int) -> Any:
    import flax.linen as nn  # slow to import

    return nn.Sequential(tuple(layer for width in widths for layer in (nn.Dense(width), jnp.tanh)))


class MLP(FixedTopologyEncoding):
    """A flax network of dense tanh layers."""

    layers: int = fixed(1, "Hidden layers.", low=0, high=64)
    width: int = fixed(16, "Nodes in each hidden layer.", low=1)

    def get_module(self, output_count: int) -> tuple[Any, Callable[[Array], Array]]:
        return _create_mlp(*[self.width] * self.layers, output_count), jnp.tanh
