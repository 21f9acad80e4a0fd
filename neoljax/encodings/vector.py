"""An encoding without a network, for optimizing a real vector."""

import math
from dataclasses import replace
from typing import ClassVar

from jaxtyping import Array

from neoljax.agents.base import GlobalGeneAgent
from neoljax.base.errors import UsageError
from neoljax.base.fields import subcomponent
from neoljax.base.random import Key
from neoljax.base.spaces import OutputMap
from neoljax.encodings.base import Decoder, Encoding, check_fixed_topology, transpose_global_genes
from neoljax.genome.attributes import Gene
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema, GenomeSpec
from neoljax.rules import Rule

_UNBOUNDED_OUTPUT_MAP = OutputMap(((-math.inf, math.inf),))


class ConstantAgent(GlobalGeneAgent):
    """Outputs the gene `values` for every observation."""

    def init_state(self, key: Key) -> tuple[()]:
        return ()

    def compute_outputs(self, state: tuple[()], *_: object) -> tuple[tuple[()], Array]:
        return state, self.genes["values"]


class Vector(Encoding):
    """The genome is the output vector itself, with no network."""

    reads_observations: ClassVar[bool] = False

    values: Gene = subcomponent(
        Gene(
            stdev=0.5,
            low=-1e30,
            high=1e30,
            mutate_rate=1.0,
            mutate_power=0.5,
            replace_rate=0.0,
            per="genome",
        )
    )

    def build_schema(self, schema: GenomeSchema, rule: Rule) -> GenomeSchema:
        return schema.remove_graph({"values": replace(self.values, shape=(schema.output_count,))})

    def check_compatibility(
        self, decoder: Decoder, genome_spec: GenomeSpec, *, write_back: bool
    ) -> None:
        check_fixed_topology("a vector", genome_spec, write_back=write_back)
        if decoder.rule.is_plastic:
            raise UsageError(
                f"encoding=vector has no links for the rule {type(decoder.rule).__name__} to "
                "change. Remove the rule."
            )

    def estimate_lane_size(self, decoder: Decoder, node_capacity: int) -> int:
        return 2 * decoder.actions.size

    def express_genomes(
        self, decoder: Decoder, genomes: Genome, unroll_factor: int
    ) -> tuple[ConstantAgent, None]:
        fields = decoder.get_agent_fields(_UNBOUNDED_OUTPUT_MAP)
        return ConstantAgent(*fields, transpose_global_genes(genomes)), None
