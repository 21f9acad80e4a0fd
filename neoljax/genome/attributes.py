"""The types of gene attribute, each with its initial distribution and its mutation."""

import math
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number, positive, probability
from neoljax.base.random import Key
from neoljax.base.streams import Stream

_DISTRIBUTIONS = ("gaussian", "uniform")


@struct.dataclass
class FloatAttribute:
    """A real value, such as a weight. One sample decides between perturbing and replacing it."""

    mean: float = number(0.0, "Mean of a new value.")
    stdev: float = number(1.0, "Standard deviation of a new value.", low=0)
    low: float = number(-30.0, "Smallest value.")
    high: float = number(30.0, "Largest value.")
    mutate_rate: float = probability(0.5, "Probability of adding noise.")
    mutate_power: float = number(0.3, "Scale of the mutation noise.", low=0)
    replace_rate: float = probability(0.02, "Probability of sampling a new value instead.")
    init: str = fixed(
        "gaussian", "New values; uniform spans mean ± 2 stdev.", choices=_DISTRIBUTIONS
    )
    noise: str = fixed(
        "gaussian",
        "Uniform draws both noise and replacements from ± power.",
        choices=_DISTRIBUTIONS,
    )

    def sample_values(self, key: Key) -> Array:
        """Sample one initial value for each key, within [`low`, `high`]."""
        if self.init == "uniform":
            low = jnp.maximum(self.low, self.mean - 2 * self.stdev)
            return random.uniform(key, low, jnp.minimum(self.high, self.mean + 2 * self.stdev))
        return jnp.clip(self.mean + self.stdev * random.normal(key), self.low, self.high)

    def mutate_values(self, key: Key, value: Array) -> Array:
        """Perturb, replace or keep each element of `value`, using the matching element of `key`."""
        if self.noise == "uniform":
            noise = replacement = random.uniform(key, -self.mutate_power, self.mutate_power)
        else:
            noise, replacement = self.mutate_power * random.normal(key), self.sample_values(key)
        choice = random.uniform(random.fold(key, Stream.VALUE_MUTATION_CHOICE))
        mutated = jnp.where(choice < self.mutate_rate, value + noise, replacement)
        is_mutated = choice < self.mutate_rate + self.replace_rate
        return jnp.where(is_mutated, jnp.clip(mutated, self.low, self.high), value)


@struct.dataclass
class Gene(FloatAttribute):
    """An evolvable real value that a rule or an encoding adds to the genome.

    Declare it as a field of a `Rule`, and read it from `synapse.genes` by the field's name. It
    mutates, crosses over and counts in the compatibility distance as a weight does.

    Attributes:
        mean: The mean of the initial values.
        stdev: The standard deviation of the initial values.
        low: The lower bound.
        high: The upper bound.
        mutate_rate: The probability that mutation adds noise.
        mutate_power: The scale of that noise.
        replace_rate: The probability that mutation samples a new value instead.
        init: The distribution of initial values: `gaussian` or `uniform`.
        noise: The distribution of the mutation noise: `gaussian` or `uniform`.
        per: The scope of one value: `link`, `node` or `genome`. With `node`, a connection reads
            the value of its target node.
        split_value: The value for the first half of a split connection. None copies the old one.
        shape: The shape of the value, if `per` is `genome`.
    """

    per: str = struct.field(pytree_node=False, default="link")
    split_value: float | None = struct.field(pytree_node=False, default=None)
    shape: tuple[int, ...] = struct.field(pytree_node=False, default=())

    def decode_value(self, value: Array) -> Array:
        """Convert stored values to the values that a rule or an encoding uses, elementwise."""
        return value

    def encode_value(self, decoded: float) -> float:
        """Invert `decode_value` for one number."""
        return decoded

    def to_unit_interval(self, value: Array | np.ndarray) -> Array:
        """Map stored values from the gene's range to [0, 1], elementwise."""
        return jnp.clip((value - self.low) / (self.high - self.low), 0, 1)

    def from_unit_interval(self, fraction: Array | np.ndarray) -> Array | np.ndarray:
        """Invert `to_unit_interval`."""
        return self.low + fraction * (self.high - self.low)

    def derive_keys(self, keys: Key, name: str) -> Key:
        """Derive keys of shape `(genomes, *shape)` for the global gene `name` from genome keys."""
        value_keys = random.fold(
            keys[:, None], Stream.GLOBAL_GENES, name, jnp.arange(math.prod(self.shape))[None]
        )
        return value_keys.reshape(keys.size, *self.shape)


@struct.dataclass
class LogisticGene(Gene):
    """A gene that the logistic function decodes to a value between `least` and `most`."""

    least: float = positive(1.0, "Decoded value at the lower limit.")
    most: float = positive(1.0, "Decoded value at the upper limit.")
    is_logarithmic: bool = struct.field(pytree_node=False, default=False)

    def decode_value(self, value: Array) -> Array:
        if self.is_logarithmic:
            return self.least * jnp.exp(
                self.to_unit_interval(value) * jnp.log(self.most / self.least)
            )
        return self.least + self.to_unit_interval(value) * (self.most - self.least)

    def to_unit_interval(self, value: Array | np.ndarray) -> Array:
        return jax.lax.logistic(value)

    def from_unit_interval(self, fraction: Array | np.ndarray) -> Array:
        return jnp.log(fraction / (1 - fraction))

    def encode_value(self, decoded: float) -> float:
        if not min(self.least, self.most) < decoded < max(self.least, self.most):
            raise UsageError(
                f"The value {decoded} must lie between least={self.least:g} and most={self.most:g}."
            )
        transform: Callable[[float], float] = math.log if self.is_logarithmic else float
        return math.log(
            (transform(decoded) - transform(self.least))
            / (transform(self.most) - transform(decoded))
        )

    @classmethod
    def from_initial_value(
        cls, initial_value: float, minimum: float, maximum: float, *, is_logarithmic: bool = False
    ) -> "LogisticGene":
        """Create a global gene that initially decodes to `initial_value`."""
        gene = cls(
            stdev=0.0,
            replace_rate=0.0,
            per="genome",
            least=minimum,
            most=maximum,
            is_logarithmic=is_logarithmic,
        )
        return replace(gene, mean=round(gene.encode_value(initial_value), 5))


@struct.dataclass
class BoolAttribute:
    """A flag: whether a connection is enabled, or whether a node is modulatory."""

    initial: float = probability(1.0, "Probability that a new link is enabled.")
    enable_rate: float = probability(0.005, "Probability that a disabled link is enabled.")
    disable_rate: float = probability(0.005, "Probability that an enabled link is disabled.")

    def sample_values(self, key: Key) -> Array:
        """Sample one initial flag for each key."""
        return random.bernoulli(key, self.initial)

    def mutate_values(self, key: Key, value: Array) -> Array:
        """Flip each flag with probability `disable_rate` if it is set, or else `enable_rate`."""
        return value ^ random.bernoulli(key, jnp.where(value, self.disable_rate, self.enable_rate))


@struct.dataclass
class ChoiceAttribute:
    """An index into a list of functions. It starts at `initial_index`, or at random if None."""

    mutate_rate: float
    option_count: int = struct.field(pytree_node=False)
    initial_index: int | None = struct.field(pytree_node=False)

    def sample_values(self, key: Key) -> Array:
        """Sample one initial index for each key."""
        if self.initial_index is None:
            return random.integer(key, self.option_count)
        return jnp.full(key.shape, self.initial_index, jnp.int32)

    def mutate_values(self, key: Key, value: Array) -> Array:
        """Resample each index with probability `mutate_rate`. The new index may equal the old."""
        is_resampled = random.bernoulli(
            random.fold(key, Stream.VALUE_MUTATION_CHOICE), self.mutate_rate
        )
        return jnp.where(is_resampled, random.integer(key, self.option_count), value)


Attribute = FloatAttribute | BoolAttribute | ChoiceAttribute


def sample_attributes(key: Key, attributes: dict[str, Attribute]) -> dict[str, Array]:
    """Sample every attribute of one new gene for each key."""
    return {
        name: attribute.sample_values(random.fold(key, name))
        for name, attribute in attributes.items()
    }
