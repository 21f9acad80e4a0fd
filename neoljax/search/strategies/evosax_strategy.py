"""Adapts evosax's strategies to a traced step size and noise, and to invalid fitness values."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Iterator
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PyTree

from neoljax.base import random
from neoljax.base.errors import UsageError
from neoljax.base.random import Key
from neoljax.base.registry import get_registry_entry
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream

# Their gradients are already scaled, so the default optimizer is SGD with a step size of 1.
_NATURAL_GRADIENT_STRATEGIES = ("snes", "xnes", "simplees", "des")
# Strategies that no new run may use, with the reason. A stored run of one still opens and resumes.
UNLISTED_STRATEGIES = {
    "DiffusionEvolution": "it ignores search.noise, and its schedule is fixed at 128 generations",
    "GESMR_GA": "with evosax's single group, its mutation rate is a random walk",
    "GuidedES": "it needs a surrogate gradient, which a task does not provide",
    **dict.fromkeys(("NoiseReuseES", "PersistentES"), "it needs the fitness of partial episodes"),
    **dict.fromkeys(("SV_CMA_ES", "SV_Open_ES"), "it needs several populations"),
}
# No release has run these, so they are rejected in stored runs too.
_NEVER_LISTED = ("NoiseReuseES", "PersistentES", "SV_CMA_ES", "SV_Open_ES")
# Distribution-based strategies whose update depends on the best fitness of earlier generations.
_RECORD_KEEPING_STRATEGIES = (
    *("RandomSearch", "HillClimbing", "SimulatedAnnealing", "GradientlessDescent"),
    *("iAMaLGaM_Full", "iAMaLGaM_Univariate", "LES", "CMAAnchoredLES", "EvoTF_ES"),
)
_MAX_CONDITION_NUMBER = 1e7  # the limit of float32
_STREAM_BY_METHOD = {
    "init": Stream.STRATEGY_INIT,
    "ask": Stream.STRATEGY_ASK,
    "tell": Stream.STRATEGY_TELL,
}


def _normalize_name(name: str) -> str:
    """Drop case and punctuation, so that `cma-es` matches `CMA_ES`."""
    return "".join(filter(str.isalnum, name)).lower().replace("openaies", "openes")


@functools.cache
def _import_strategies() -> dict[str, type]:
    # evosax is slow to import, and creates arrays on import that must not join a caller's trace.
    with jax.ensure_compile_time_eval():
        from evosax.algorithms import algorithms

        from neoljax.search.strategies.evosax_corrections import CORRECTED_STRATEGIES

    return algorithms | CORRECTED_STRATEGIES


def list_strategies() -> dict[str, type]:
    """Return the classes that a new run can use, by evosax's names."""
    return {
        name: strategy_class
        for name, strategy_class in _import_strategies().items()
        if name not in UNLISTED_STRATEGIES
    }


def _resolve_name(name: str) -> str:
    """Return evosax's spelling of `name`, or `name` itself if no strategy matches."""
    return {_normalize_name(x): x for x in _import_strategies()}.get(_normalize_name(name), name)


def check_strategy_listed(name: str) -> None:
    """Raise `UsageError` with the reason if the strategy `name` is unlisted."""
    if reason := UNLISTED_STRATEGIES.get(_resolve_name(name)):
        raise UsageError(
            f"search.strategy={name} is not available: {reason}. "
            "Choose one from `neoljax list strategies`."
        )


def _get_strategy_class(name: str) -> type:
    name = _resolve_name(name)
    if name in _NEVER_LISTED:
        check_strategy_listed(name)
    if name in UNLISTED_STRATEGIES:
        return _import_strategies()[name]
    return get_registry_entry("strategy", name, list_strategies())


def is_distribution_based(name: str) -> bool:
    """Return whether the strategy `name` updates a distribution, as opposed to a population."""
    return hasattr(_get_strategy_class(name), "get_mean")


def is_cma_es(name: str) -> bool:
    """Return whether the strategy `name` is CMA-ES, with a full or a diagonal covariance."""
    return _get_strategy_class(name).__name__ in ("CMA_ES", "Sep_CMA_ES")


def is_well_conditioned(state: PyTree) -> Bool[Array, ""]:
    """Return whether float32 resolves the eigenvalues of a CMA-ES state's last decomposition."""
    return state.D.max() ** 2 <= _MAX_CONDITION_NUMBER * state.D.min() ** 2


def has_fixed_noise(name: str) -> bool:
    """Return whether the strategy `name` samples each generation with the `noise` it is given."""
    return "std_schedule" in inspect.signature(_get_strategy_class(name)).parameters


def keeps_fitness_records(name: str) -> bool:
    """Return whether the strategy `name` compares candidates with those of earlier generations."""
    return _resolve_name(name) in _RECORD_KEEPING_STRATEGIES or not is_distribution_based(name)


@stored_keys(evosax_state="state", candidates="candidates", update_count="told")
@struct.dataclass
class StrategyState:
    """evosax's state, the unclipped candidates that it sampled, and the number of updates."""

    evosax_state: PyTree
    candidates: Float[Array, "population size"]
    update_count: Int[Array, ""]


@contextlib.contextmanager
def _use_evosax_config() -> Iterator[None]:
    with jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
        yield


def _convert_to_loss(fitness: Float[Array, "population"]) -> Float[Array, "population"]:
    """Negate `fitness`, and replace each non-finite value with a finite one that ranks last."""
    is_valid = jnp.isfinite(fitness)
    worst, best = (
        reduce(jnp.where(is_valid, fitness, jnp.nan)) for reduce in (jnp.nanmin, jnp.nanmax)
    )
    invalid_fitness = jnp.nan_to_num(worst - jnp.maximum(best - worst, 1e-3 * (1 + jnp.abs(worst))))
    return -jnp.where(is_valid, fitness, invalid_fitness)


class EvosaxStrategy:
    """An evosax strategy that maximizes fitness.

    It may hold tracers, so construct it inside the traced function that uses it.

    Args:
        name: evosax's name of the strategy. Case and punctuation are ignored.
        population: The number of candidates in each generation.
        initial_mean: The mean of the first candidates, of shape `(size,)`.
        noise: Their standard deviation.
        step_size: The learning rate of the mean. By default, `noise / 2`, or 1 for a natural
            gradient, in a strategy that has an optimizer, and otherwise evosax's default.
        optimizer: The name of an optax optimizer.

    Raises:
        UsageError: If `name` is unknown, or the strategy lacks a `step_size` or `optimizer` that
            was passed.
    """

    def __init__(
        self,
        name: str,
        population: int,
        initial_mean: Float[Array, "size"],
        *,
        noise: float,
        step_size: float | None = None,
        optimizer: str | None = None,
    ) -> None:
        import optax  # slow to import

        # This imports evosax outside any trace, so it must precede the import below.
        strategy_class = _get_strategy_class(name)
        from neoljax.search.strategies.evosax_corrections import (
            MIN_RELATIVE_STD,
            compute_rank_weights,
        )

        self._is_distribution_based = is_distribution_based(name)
        self._initial_mean, self._noise = initial_mean, noise
        parameters, options = inspect.signature(strategy_class).parameters, {}
        if "optimizer" in parameters:
            is_natural = _normalize_name(name) in _NATURAL_GRADIENT_STRATEGIES
            rate = (1.0 if is_natural else noise / 2) if step_size is None else step_size
            options["optimizer"] = getattr(optax, optimizer or ("sgd" if is_natural else "adam"))(
                rate
            )
        if "std_schedule" in parameters:
            options["std_schedule"] = lambda _: jnp.float32(noise)
        if "sampling_fn" in parameters:
            options["sampling_fn"] = lambda key: (
                initial_mean + noise * jax.random.normal(key, initial_mean.shape)
            )
        shaping = parameters.get("fitness_shaping_fn")
        if shaping and shaping.default.__name__.startswith("weights"):
            options["fitness_shaping_fn"] = compute_rank_weights
        # Some constructors compute array sizes with JAX, which must be concrete.
        with _use_evosax_config(), jax.ensure_compile_time_eval():
            self._algorithm = strategy_class(population, jnp.zeros(initial_mean.shape), **options)
            params = self._algorithm.default_params
        overrides = {
            field: jnp.float32(value)
            for field, value in (
                ("std_init", noise),
                ("radius_max", noise),
                ("c_mean", step_size),
                ("std_min", MIN_RELATIVE_STD * noise),
            )
            if hasattr(params, field) and value is not None
        }
        self._overrides, self._params = overrides, params.replace(**overrides)
        if "optimizer" not in parameters and (
            optimizer or not (step_size is None or "c_mean" in overrides)
        ):
            setting = "optimiser" if optimizer else "step_size"
            raise UsageError(
                f"search.strategy={name} has no {setting}. Remove search.{setting}, or choose "
                "another strategy."
            )

    def with_population(self, population: int) -> Self:
        """Return the same CMA-ES with the weights and the learning rates of `population`."""
        strategy = copy.copy(self)
        strategy._algorithm = copy.copy(self._algorithm)
        strategy._algorithm.population_size = population
        with _use_evosax_config():
            strategy._params = strategy._algorithm.default_params.replace(**self._overrides)
        return strategy

    def _call_evosax(
        self, method_name: str, key: Key, *arguments: PyTree, params: PyTree = None
    ) -> PyTree:
        # Bypass evosax's jit, whose cache would keep this object and its tracers alive.
        method = getattr(type(self._algorithm), method_name).__wrapped__
        with _use_evosax_config():
            jax_key = random.for_jax(random.fold(key, _STREAM_BY_METHOD[method_name]))
            result = method(self._algorithm, jax_key, *arguments, params or self._params)
            # Remove weak types, because the types of a loop's carry must not change.
            return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), result)

    def _sample_normal(self, key: Key) -> Float[Array, "population size"]:
        index = jnp.arange(self._algorithm.population_size)[:, None]
        return random.normal(random.fold(key, index, jnp.arange(self._initial_mean.size)[None]))

    @property
    def _has_full_covariance(self) -> bool:
        return type(self._algorithm).__name__ == "CMA_ES"

    def decompose_covariance(self, state: PyTree) -> PyTree:
        """Return a CMA-ES state with the decomposition that `sample_candidates` reads."""
        from neoljax.search.strategies.evosax_corrections import update_eigendecomposition

        with _use_evosax_config():
            return update_eigendecomposition(state)

    def sample_candidates(self, key: Key, state: PyTree) -> Float[Array, "population size"]:
        """Sample from a CMA-ES state that `decompose_covariance` returned."""
        if not self._has_full_covariance:
            return self._call_evosax("ask", key, state)[0]
        # evosax samples along the eigenvectors, which a rounding error rotates if eigenvalues are
        # equal, so a run would depend on its sweep. The symmetric root has the same distribution.
        with _use_evosax_config():
            steps = (self._sample_normal(key) @ state.B * state.D) @ state.B.T
            return state.mean + state.std * steps

    def _sample_generation(
        self, key: Key, state: PyTree
    ) -> tuple[Float[Array, "population size"], PyTree]:
        if not self._has_full_covariance:
            return self._call_evosax("ask", key, state)
        state = self.decompose_covariance(state)
        return self.sample_candidates(key, state), state

    def init_distribution(self, key: Key, mean: Float[Array, "size"]) -> PyTree:
        """Return evosax's initial state of a distribution-based strategy, centered on `mean`."""
        return self._call_evosax("init", key, mean)

    def update_distribution(
        self,
        key: Key,
        state: PyTree,
        candidates: Float[Array, "population size"],
        fitness: Float[Array, "population"],
    ) -> PyTree:
        """Return evosax's state after an update. A non-finite `fitness` ranks last."""
        return self._call_evosax("tell", key, candidates, _convert_to_loss(fitness), state)[0]

    def init(self, key: Key) -> StrategyState:
        """Sample the first candidates."""
        if self._is_distribution_based:
            candidates, state = self._sample_generation(
                key, self.init_distribution(key, self._initial_mean)
            )
        else:
            candidates = self._initial_mean[None] + self._noise * self._sample_normal(key)
            state = self._call_evosax("init", key, candidates, jnp.zeros(len(candidates)))
        return StrategyState(state, candidates, jnp.int32(0))

    def step(
        self, key: Key, state: StrategyState, fitness: Float[Array, "population"]
    ) -> StrategyState:
        """Update from the candidates' `fitness` and sample again. A non-finite value ranks last."""
        evosax_state = self.update_distribution(key, state.evosax_state, state.candidates, fitness)
        if not self._is_distribution_based:  # its first state needs an evaluated population
            evosax_state = jax.tree.map(
                lambda initial, updated: jnp.where(state.update_count == 0, initial, updated),
                self._call_evosax("init", key, state.candidates, _convert_to_loss(fitness)),
                evosax_state,
            )
        candidates, evosax_state = self._sample_generation(key, evosax_state)
        evosax_state = jax.tree.map(
            lambda new, old: new.astype(old.dtype), evosax_state, state.evosax_state
        )
        return StrategyState(evosax_state, candidates, state.update_count + 1)
