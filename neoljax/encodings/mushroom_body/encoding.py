"""The mushroom body as an encoding: a fixed circuit with a few global genes."""

import functools
import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from flax import struct
from jaxtyping import Float, Int

from neoljax.agents.fly import OUTPUT_LAYER, FlyAgent
from neoljax.agents.kenyon import ODOR_COUNT, quantize_synapse_counts
from neoljax.agents.layers import expand_layer_genes
from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.fields import fixed, number, subcomponent
from neoljax.base.spaces import Box, OutputMap
from neoljax.encodings.base import Decoder, Encoding, check_fixed_topology, transpose_global_genes
from neoljax.encodings.mushroom_body import wirings
from neoljax.genome.attributes import LogisticGene
from neoljax.genome.genes import Genome
from neoljax.genome.spec import GenomeSchema, GenomeSpec
from neoljax.rules import Rule

HEMIBRAIN_PATH = Path(__file__).with_name("hemibrain_pn_kc.csv")
_BUILT_IN_WIRINGS = ("hemibrain", "synthetic")
_CONTROLS = {"shuffled": wirings.shuffle_inputs, "random": wirings.sample_sparse_inputs}
_DIGEST_SEPARATOR = "#sha256="
_GENE_NAMES = ("forgetting", "sparsity", "steering")


@functools.lru_cache(maxsize=8)
def _read_cached_wiring(path: Path, file_version: object = None) -> wirings.Wiring:
    """Read `path`. `file_version` is only a part of the cache key."""
    from neoljax.encodings.mushroom_body.tables import read_wiring  # pandas is slow to import

    return read_wiring(path)


def _read_custom_wiring(name: str) -> tuple[wirings.Wiring, str]:
    """Read `PATH[#sha256=DIGEST]`, and return the wiring and its absolute path with its digest."""
    path_text, _, expected_digest = name.partition(_DIGEST_SEPARATOR)
    path = Path(path_text).expanduser().resolve()
    if not path.is_file():
        raise UsageError(
            f"There is no file {path}. "
            f"{make_unknown_name_error('wiring', path_text, _BUILT_IN_WIRINGS)}"
        )
    wiring = _read_cached_wiring(path, (path.stat().st_mtime_ns, path.stat().st_size))
    digest = hashlib.sha256(b"".join(x.tobytes() for x in wiring)).hexdigest()[:16]
    if expected_digest not in ("", digest):
        raise UsageError(
            f"The wiring in {path} has changed: its digest is {digest}, but encoding.wiring "
            f"records {expected_digest}. Restore the file."
        )
    return wiring, f"{path}{_DIGEST_SEPARATOR}{digest}"


@functools.lru_cache(maxsize=64)
def _load_weights(name: str, control: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    if name == "synthetic":
        wiring = wirings.sample_synthetic_wiring(rng)
    else:
        is_built_in = name == "hemibrain"
        wiring = (
            _read_cached_wiring(HEMIBRAIN_PATH) if is_built_in else _read_custom_wiring(name)[0]
        )
    wiring = _CONTROLS[control](wiring, rng) if control in _CONTROLS else wiring
    return quantize_synapse_counts(wiring.inputs), wiring.outputs.astype(np.float32)


class MushroomBody(Encoding):
    """The fly's olfactory learning circuit, for the task `forager`."""

    wiring: str = fixed("hemibrain", "`hemibrain`, `synthetic`, or the path of your own table.")
    control: str = fixed(
        "none", "Resamples each Kenyon cell's inputs.", choices=("none", *_CONTROLS)
    )
    draw: int = fixed(0, "The seed of a synthetic wiring or a control.", low=0)
    full: bool = fixed(False, "Store a weight for every synapse, instead of the equivalent 63.")
    forgetting_period: int = number(25, "Steps between applications of weight decay.", low=1)
    forgetting: LogisticGene = subcomponent(
        LogisticGene.from_initial_value(10**-3.25, 1e-5, 10**-1.5, is_logarithmic=True)
    )
    sparsity: LogisticGene = subcomponent(LogisticGene.from_initial_value(0.05, 0.01, 0.25))
    steering: LogisticGene = subcomponent(LogisticGene.from_initial_value(2.0, 0.5, 5.0))

    def pin_data_files(self) -> "MushroomBody":
        name = self.wiring.lower()
        return replace(
            self, wiring=name if name in _BUILT_IN_WIRINGS else _read_custom_wiring(self.wiring)[1]
        )

    def load_data(self) -> "LoadedMushroomBody":
        weights = _load_weights(self.pin_data_files().wiring, self.control, self.draw)
        return LoadedMushroomBody(*weights, self.forgetting_period, self.full)

    def build_schema(self, schema: GenomeSchema, rule: Rule) -> GenomeSchema:
        for name in schema.gene_specs.keys() & _GENE_NAMES:
            raise UsageError(
                f"The rule has a gene called {name!r}, and so has the mushroom body. Rename the "
                "rule's gene."
            )
        gene_specs = expand_layer_genes(
            schema.gene_specs, {OUTPUT_LAYER: self.load_data().output_weights.shape}
        )
        return schema.remove_graph(gene_specs | {name: getattr(self, name) for name in _GENE_NAMES})

    def check_compatibility(
        self, decoder: Decoder, genome_spec: GenomeSpec, *, write_back: bool
    ) -> None:
        check_fixed_topology("the mushroom body", genome_spec, write_back=write_back)
        if decoder.observations.size != 3 * ODOR_COUNT or decoder.actions != Box((-1.0,), (1.0,)):
            raise UsageError(
                f"encoding=mushroom-body needs {3 * ODOR_COUNT} observations and one action in "
                f"[-1, 1], but the task has {decoder.observations.size} and the actions "
                f"{decoder.actions}. Use the task forager."
            )
        rule = decoder.rule
        if not self.full and (
            rule.draws_weights or any(gene.per != "genome" for gene in rule.gene_specs.values())
        ):
            raise UsageError(
                f"The rule {type(rule).__name__} differs between synapses, so the 63 weights of "
                "encoding.full=false cannot represent them. Set encoding.full=true."
            )
        for name, gene in (("sparsity", self.sparsity), ("forgetting", self.forgetting)):
            if max(gene.least, gene.most) > 1:
                raise UsageError(
                    f"encoding.{name} is a fraction, but has least={gene.least} and "
                    f"most={gene.most}. Set both to at most 1."
                )


class LoadedMushroomBody(Encoding):
    """Holds the wiring as traced arrays, so that wirings of one size share a compiled program."""

    input_weights: Int[np.ndarray, "glomeruli cells"]
    output_weights: Float[np.ndarray, "cells outputs"]
    forgetting_period: int = struct.field()
    has_full_circuit: bool = struct.field(pytree_node=False)

    def estimate_lane_size(self, decoder: Decoder, node_capacity: int) -> int:
        weights = self.output_weights
        return 8 * ODOR_COUNT * (len(weights) + self.has_full_circuit * weights.size)

    def express_genomes(
        self, decoder: Decoder, genomes: Genome, unroll_factor: int
    ) -> tuple[FlyAgent, None]:
        genes = transpose_global_genes(genomes)
        for name in _GENE_NAMES:
            genes[name] = decoder.schema.gene_specs[name].decode_value(genes[name])
        return FlyAgent(*decoder.get_agent_fields(OutputMap()), genes, *vars(self).values()), None
