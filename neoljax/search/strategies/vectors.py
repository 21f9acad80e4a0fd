"""Searches that treat a genome of fixed topology as a vector of its gene values."""

import math
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.fields import fixed
from neoljax.base.random import Key
from neoljax.genome.attributes import FloatAttribute
from neoljax.genome.genes import Genome
from neoljax.genome.initialization import count_initial_genes, create_initial_genomes
from neoljax.genome.innovation import NextIds
from neoljax.genome.spec import GenomeSchema
from neoljax.lifetime.spec import EvaluationSpec
from neoljax.search.base import AbstractSearch, SearchState

_NETWORK_ATTRIBUTES = ("weight", "bias", "response")


def _get_attribute_groups(genomes: Genome) -> dict[str, dict[str, Array]]:
    return {
        "nodes": genomes.nodes.attributes,
        "connections": genomes.links.attributes,
        "global": genomes.global_genes,
    }


def _get_base_name(gene_name: str) -> str:
    """Return the name by which `search.evolves` selects a gene: `weight` for `weight@layer`."""
    return gene_name.partition("@")[0].lower()


class VectorSearch[S: SearchState](AbstractSearch[S]):
    """The base class of searches over vectors.

    A template genome supplies the topology, and every value that is not in the vector.
    """

    evolves: tuple[str, ...] = fixed(
        ("weight", "bias", "rule"),
        "Names of the genes to evolve; `rule` means all but weight, bias and response.",
    )

    def get_evolved_attributes(self, schema: GenomeSchema) -> dict[tuple[str, str], FloatAttribute]:
        """Return the attributes in the vector, in its order, by group and name."""
        groups = {
            "global": schema.get_gene_specs("genome").items(),
            "nodes": schema.node_attributes.items() if schema.has_graph else (),
            "connections": schema.connection_attributes.items() if schema.has_graph else (),
        }

        def is_evolved(name: str) -> bool:
            return name in self.evolves or (
                "rule" in self.evolves and name not in _NETWORK_ATTRIBUTES
            )

        return {
            (group, name): attribute
            for group, attributes in groups.items()
            for name, attribute in sorted(attributes)
            if isinstance(attribute, FloatAttribute) and is_evolved(_get_base_name(name))
        }

    def count_parameters(self, schema: GenomeSchema) -> int:
        """Return the length of the vector."""
        counts = dict(zip(("nodes", "connections"), count_initial_genes(schema), strict=True))
        return sum(
            counts[group] if group in counts else math.prod(schema.gene_specs[name].shape)
            for group, name in self.get_evolved_attributes(schema)
        )

    def validate(self, spec: EvaluationSpec) -> None:
        schema = spec.decoder.schema
        known_names = ["rule", *_NETWORK_ATTRIBUTES, *map(_get_base_name, schema.gene_specs)]
        for name in (name for name in self.evolves if name not in known_names):
            raise make_unknown_name_error("gene in search.evolves", name, known_names)
        if not self.count_parameters(schema):
            raise UsageError(
                f"The genome has none of the genes in search.evolves={','.join(self.evolves)}. "
                "Name genes that it has."
            )
        if spec.lifetime.write_back:
            raise UsageError(
                "write_back=true would change the candidates that an evolution strategy sampled. "
                "Turn write_back off."
            )
        self.estimate_memory_bytes(schema)  # raises if the strategy cannot run at this size

    def sample_template_genome(
        self,
        key: Key,
        schema: GenomeSchema,
        capacity: tuple[int, int],
        *,
        max_stdev: float,
        limit_all_genes: bool = False,
    ) -> tuple[Genome, NextIds]:
        """Sample the template genome, as a batch of one, with limited standard deviations.

        A single wide sample would often saturate the outputs, where noise has no effect.
        `max_stdev` applies to the evolved weights, biases and responses, and with
        `limit_all_genes` to the other evolved genes too.
        """
        attributes: dict = {
            name: replace(attribute, stdev=jnp.minimum(attribute.stdev, max_stdev))  # type: ignore[arg-type]
            for (_, name), attribute in self.get_evolved_attributes(schema).items()
        }
        spec = replace(
            schema.spec,
            **{name: attributes.pop(name) for name in _NETWORK_ATTRIBUTES if name in attributes},
        )
        # The weights of a flax module keep the scales of its initializers.
        gene_specs = schema.gene_specs | {
            name: gene
            for name, gene in attributes.items()
            if limit_all_genes and not name.startswith("weight@")
        }
        return create_initial_genomes(
            key[None], replace(schema, spec=spec, gene_specs=gene_specs), capacity, shared_ids=True
        )

    def flatten_genomes(self, schema: GenomeSchema, genomes: Genome) -> Float[Array, "batch size"]:
        """Return the vector of each genome."""
        groups = _get_attribute_groups(genomes.resize(count_initial_genes(schema)))
        return jnp.concatenate(
            [
                groups[group][name].reshape(len(genomes.nodes.id), -1)
                for group, name in self.get_evolved_attributes(schema)
            ],
            1,
        )

    def unflatten_genomes(
        self, schema: GenomeSchema, template: Genome, vectors: Float[Array, "batch size"]
    ) -> Genome:
        """Write each vector into a copy of `template`, clipped to the bounds of each gene."""
        genomes = template.resize(count_initial_genes(schema))[np.zeros(len(vectors), int)]
        groups, offset = _get_attribute_groups(genomes), 0
        for (group, name), attribute in self.get_evolved_attributes(schema).items():
            current = groups[group][name]
            values = vectors[:, offset : offset + current[0].size].reshape(current.shape)
            is_frozen = attribute.mutate_rate + attribute.replace_rate == 0  # as under mutation
            groups[group][name] = jnp.where(
                is_frozen, current, jnp.clip(values, attribute.low, attribute.high)
            )
            offset += current[0].size
        return Genome(
            genomes.nodes.apply_mask(genomes.nodes.mask),
            genomes.links.apply_mask(genomes.links.mask),
            genomes.global_genes,
        ).resize(template.capacity)
