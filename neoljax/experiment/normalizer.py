"""The running mean and variance of a run's observations, and the normalization that they define."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from neoljax.agents.normalization import (
    Normalization,
    attach_normalization,
    read_ancestor_normalization,
)
from neoljax.agents.recording_agent import InputSums
from neoljax.base.spaces import Box
from neoljax.base.stored_keys import stored_keys
from neoljax.base.sums import compute_finite_mean
from neoljax.genome.genes import Genome, select_rows
from neoljax.genome.spec import GenomeSpec
from neoljax.search.quality_diversity.archive import ArchiveState

INPUT_LIMIT = 10.0  # in standard deviations
# An input is constant up to rounding if its standard deviation is at most the first, or at most
# the second times its mean.
_MIN_STDEV, _MIN_RELATIVE_STDEV = 1e-6, 2.0**-22
_OUTLIER_EXPONENT = 13  # of a ratio of mean squares: about 90 times the magnitude


class NormalizerSpec(NamedTuple):
    """The task's observation space, and the indices of the inputs that have running statistics."""

    observations: Box
    indices: tuple[int, ...]


@stored_keys(sample_count="count", mean="mean", variance="variance")
class Moments(NamedTuple):
    """The statistics of each input. `sample_count` is a float, so that it cannot overflow."""

    sample_count: Float[Array, "*inputs"]
    mean: Float[Array, "*inputs"]
    variance: Float[Array, "*inputs"]


def _multiply_unfused(left: Array, right: Array) -> Array:
    """Return a rounded product, or NaN if it is not finite.

    XLA fuses a bare product with a following addition in some programs and not in others, so the
    statistics would depend on the device count. The selection prevents that.
    """
    product = left * right
    return jnp.where(jnp.isfinite(product), product, jnp.nan)


def _square_unfused(values: Array) -> Array:
    return _multiply_unfused(values, values)


def _find_outliers(
    mean_square: Float[Array, "lanes"], is_valid: Bool[Array, "lanes"]
) -> Bool[Array, "lanes"]:
    """Return the lanes far above the geometric mean of those that are valid and not near zero."""
    is_counted = is_valid & (mean_square > _MIN_STDEV**2)
    exponent = jnp.where(is_counted, jax.lax.bitcast_convert_type(mean_square, jnp.int32) >> 23, 0)
    return exponent > exponent.sum() // jnp.maximum(is_counted.sum(), 1) + _OUTLIER_EXPONENT


def _pool_lifetimes(
    sums: InputSums, is_valid: Bool[Array, "lanes"], is_clipped: Bool[Array, ""]
) -> Moments:
    """Return the moments of one input over the steps of all valid lanes, by integer sums.

    Unless the input `is_clipped`, lanes in which it diverged are excluded.
    """
    step_count = sums.step_count.astype(jnp.float32)
    reciprocal = 1 / step_count  # XLA would rewrite a division as this product, and fuse it
    shifted_mean = _multiply_unfused(sums.total, reciprocal)
    mean = sums.shift + shifted_mean
    shifted_square = _multiply_unfused(sums.squared_total, reciprocal)
    variance = jnp.maximum(shifted_square - _square_unfused(shifted_mean), 0)
    mean_square = _square_unfused(mean) + variance
    is_valid &= jnp.isfinite(mean_square)
    is_valid &= is_clipped | ~_find_outliers(mean_square, is_valid)
    reference = jnp.where(is_valid, mean, -jnp.inf).max()
    deviation, weight = mean - reference, jnp.where(is_valid, step_count, jnp.nan)
    terms = jnp.stack(
        [weight, weight * deviation, weight * (variance + _square_unfused(deviation))]
    )
    mean_weight, first, second = jnp.unstack(jax.vmap(compute_finite_mean)(terms))
    first, second = first / mean_weight, second / mean_weight
    return Moments(
        mean_weight * is_valid.sum(),
        reference + first,
        jnp.maximum(second - _square_unfused(first), 0),
    )


def _merge_moments(previous: Moments, new: Moments) -> Moments:
    """Pool two samples (Chan et al., 1979). Keep `previous` where the result is not finite."""
    sample_count = previous.sample_count + new.sample_count
    fraction, difference = new.sample_count / sample_count, new.mean - previous.mean
    mean_change = _multiply_unfused(fraction, difference)
    variance = previous.variance + _multiply_unfused(mean_change, difference)
    variance = _multiply_unfused(1 - fraction, variance) + _multiply_unfused(fraction, new.variance)
    merged = Moments(sample_count, previous.mean + mean_change, variance)
    return select_rows(jnp.isfinite(merged.variance), merged, previous)


def _compute_normalization(moments: Moments) -> Normalization:
    """Map to zero mean and unit variance. A constant input is centered, and not amplified."""
    stdev, magnitude = jnp.sqrt(moments.variance), jnp.abs(moments.mean)
    is_constant = stdev <= jnp.maximum(_MIN_STDEV, _MIN_RELATIVE_STDEV * magnitude)
    gain = 1 / jnp.where(is_constant, jnp.maximum(magnitude, 1), stdev)
    return Normalization(moments.mean, gain, jnp.full_like(gain, INPUT_LIMIT))


def _repeat_rows(normalization: Normalization, row_count: int) -> Normalization:
    """Insert an axis of `row_count` before the inputs. The arrays may be abstract."""

    def repeat_array(array: Array) -> Array:
        shape = (*array.shape[:-1], row_count, array.shape[-1])
        if isinstance(array, jax.ShapeDtypeStruct):
            return array.update(shape=shape)
        return array.__array_namespace__().broadcast_to(array[..., None, :], shape)

    return jax.tree.map(repeat_array, normalization)


@stored_keys(moments="moments", normalization="current", elite_normalization="elites")
@struct.dataclass
class Normalizer:
    """The statistics that a population shares. They are constant within a generation.

    Attributes:
        moments: Of the observations at `NormalizerSpec.indices`, in all completed generations.
        normalization: What the current generation is evaluated with, for every input.
        elite_normalization: What each row of the archive or novelty archive was evaluated with, or
            None if the search has neither.
    """

    moments: Moments
    normalization: Normalization
    elite_normalization: Normalization | None

    @classmethod
    def init(
        cls, spec: NormalizerSpec, genome_spec: GenomeSpec, archive_size: int | None
    ) -> "Normalizer":
        """Return the state before any observation: the ancestor's map, or that of the bounds."""
        normalization = read_ancestor_normalization(
            genome_spec.ancestor, spec.observations.size
        ) or Normalization.from_bounds(
            spec.observations, scale_inputs=bool(genome_spec.scale_inputs)
        )
        normalization, zeros = jax.tree.map(
            jnp.asarray, (normalization, np.zeros(len(spec.indices), np.float32))
        )
        elite_normalization = _repeat_rows(normalization, archive_size) if archive_size else None
        return cls(Moments(zeros, zeros, zeros), normalization, elite_normalization)

    def attach_to_genomes(self, genomes: Genome) -> Genome:
        """Return a batch of genomes with the current normalization."""
        row_count = genomes.nodes.id.shape[-2]
        return attach_normalization(genomes, _repeat_rows(self.normalization, row_count))

    def attach_to_rows(self, genomes: Genome) -> Genome:
        """Return all rows of an archive with the normalization that each was evaluated with."""
        return attach_normalization(genomes, self.elite_normalization)

    def attach_to_archive(self, archive: ArchiveState) -> ArchiveState:
        """Return `archive` with the normalization that each elite was evaluated with."""
        return replace(archive, genomes=self.attach_to_rows(archive.genomes))

    def attach_to_elites(
        self, genomes: Genome, generation: Int[Array, "elites"], archive: ArchiveState
    ) -> Genome:
        """Return some of `archive`'s genomes with their normalization, by their `generation`."""
        cells = (generation[:, None] == archive.generation[None]).argmax(1)
        normalization = jax.tree.map(lambda x: x[cells], self.elite_normalization)
        return attach_normalization(genomes, normalization)

    def record_elites(self, is_new: Bool[Array, "rows"]) -> "Normalizer":
        """Store the current normalization for the archive's rows where `is_new` is true."""
        current = _repeat_rows(self.normalization, is_new.size)
        return replace(
            self, elite_normalization=select_rows(is_new, current, self.elite_normalization)
        )

    def add_generation(
        self, spec: NormalizerSpec, sums: InputSums, fitness: Float[Array, "population"]
    ) -> "Normalizer":
        """Update the statistics with the lifetimes that have a finite `fitness`."""
        indices = np.array(spec.indices)
        previous = jax.tree.map(lambda x: x[indices], self.normalization)
        inputs = jax.vmap(_pool_lifetimes, (InputSums(None, 1, 1, 1), None, 0))(  # type: ignore[arg-type]
            sums, jnp.isfinite(fitness), self.moments.sample_count > 0
        )
        observations = inputs._replace(
            mean=previous.offset + inputs.mean / previous.gain,
            variance=inputs.variance / previous.gain**2,
        )
        moments = _merge_moments(self.moments, observations)
        updated = select_rows(moments.sample_count > 0, _compute_normalization(moments), previous)
        normalization = jax.tree.map(lambda x, y: x.at[indices].set(y), self.normalization, updated)
        return replace(self, moments=moments, normalization=normalization)
