"""Subclasses of the evosax 0.3.2 strategies that ignore `noise`, overflow or have a wrong update.

Each keeps the state of its base class, so stored runs resume. Importing this module imports
evosax, which is slow. As in evosax, `fitness` is a loss, or the recombination weights where the
strategy shapes it.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from evosax import algorithms
from evosax.algorithms.base import Params, State
from evosax.algorithms.distribution_based import sep_cma_es
from evosax.algorithms.distribution_based.cma_es import eigen_decomposition
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float

# Relative to the initial step size. A step size that underflows after convergence gives 0 / 0.
MIN_RELATIVE_STD = 1e-15
_MAX_STD, _MAX_COORDINATE = 1e8, 1e30
_SQUARING_COUNT = 4


def _call_unbatched[T](function: Callable[..., T], *arguments: object) -> T:
    """Call a function that decomposes a matrix, one batch element at a time on a CPU.

    jaxlib submits a batch of matrices to the thread pool that it runs on, and waits. Once every
    thread waits, the process hangs.
    """
    return jax.lax.platform_dependent(*arguments, cpu=sequential_vmap(function), default=function)


def update_eigendecomposition(state: State) -> State:
    """Recompute the eigenvectors `B` and the scales `D` of a CMA-ES state from its covariance."""
    if state.C.ndim == 1:
        covariance, scales = sep_cma_es.eigen_decomposition(state.C)
        return state.replace(C=covariance, D=scales)
    covariance, eigenvectors, scales = _call_unbatched(eigen_decomposition, state.C)
    return state.replace(C=covariance, B=eigenvectors, D=scales)


def compute_rank_weights(population: Array, fitness: Array, state: State, params: Params) -> Array:
    """Return each candidate's weight. evosax gives ties one weight, so the sum is no longer 1."""
    return params.weights[jnp.argsort(jnp.argsort(fitness))]


def _exponentiate_matrix(matrix: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """Approximate the matrix exponential by scaling and squaring, without a decomposition."""
    step = matrix / 2**_SQUARING_COUNT
    result = jnp.eye(len(matrix)) + step + step @ step / 2
    for _ in range(_SQUARING_COUNT):
        result = result @ result
    return result


class XNES(algorithms.xNES):
    """evosax applies `std_init` twice, and exponentiates elementwise, which keeps B diagonal."""

    def _init(self, key: Array, params: Params) -> State:
        return super()._init(key, params).replace(B=jnp.eye(self.num_dims))

    def _ask(self, key: Array, state: State, params: Params) -> tuple[Array, State]:
        z = jax.random.normal(key, (self.population_size, self.num_dims))
        return state.mean + state.std * z @ state.B.T, state.replace(z=z)

    def _tell(
        self, key: Array, population: Array, fitness: Array, state: State, params: Params
    ) -> State:
        moment = (state.z.T * fitness) @ state.z
        gradient = moment - jnp.trace(moment) / self.num_dims * jnp.eye(self.num_dims)
        shape_matrix = state.B @ _exponentiate_matrix(params.lr_B / 2 * gradient)
        return super()._tell(key, population, fitness, state, params).replace(B=shape_matrix)


class MAES(algorithms.MA_ES):
    """evosax updates M with the weights in candidate order, which ignores the fitness."""

    def _tell(
        self, key: Array, population: Array, fitness: Array, state: State, params: Params
    ) -> State:
        return super()._tell(key, population, fitness, state, params.replace(weights=fitness))


class LMMAES(MAES, algorithms.LM_MA_ES):
    """As `MAES`. The paper's rates also assume a dimension well above the population size."""

    @property
    def _default_params(self) -> Params:
        params = super()._default_params
        # The paper's c_c is population_size / num_dims, and above 2 the update takes a root of
        # a negative number. Smaller problems use the rates of this dimension.
        ratio = min(1.0, self.num_dims / (2 * self.population_size))
        return params.replace(c_c=params.c_c * ratio, c_d=params.c_d * ratio)


class RmES(algorithms.Rm_ES):
    """evosax applies the success rule to the weights, and draws one `r` for all candidates."""

    def __init__(self, population_size: int, solution: Array) -> None:
        super().__init__(population_size, solution, fitness_shaping_fn=lambda _, loss, *__: loss)

    def _ask(self, key: Array, state: State, params: Params) -> tuple[Array, State]:
        z = jax.random.normal(key, (self.population_size, self.num_dims + 1))
        steps = jnp.sqrt(1 - params.c_1) * z[:, 1:] + jnp.sqrt(params.c_1) * z[:, :1] * state.P
        return state.mean + state.std * steps, state

    def _tell(
        self, key: Array, population: Array, fitness: Array, state: State, params: Params
    ) -> State:
        count, weights = self.num_elites, compute_rank_weights(population, fitness, state, params)
        elite_losses = jnp.sort(fitness)[:count]
        losses = jnp.concatenate([state.fitness_elites_sorted, elite_losses])
        ranks = jax.scipy.stats.rankdata(losses)
        success = params.weights[:count] @ (ranks[:count] - ranks[count:]) / count
        # The first generation and a plateau give no evidence about the step size.
        has_evidence = (state.generation_counter > 0) & (losses.min() < losses.max())
        excess = jnp.where(has_evidence, success - params.q_star, 0.0)
        rate = (1 - params.c_std) * state.cumulative_rank_rate + params.c_std * excess
        std = self.update_std(state.std, rate, params.replace(std_min=1e-3 * params.std_init))
        state = super()._tell(key, population, weights, state, params)
        return state.replace(std=std, cumulative_rank_rate=rate, fitness_elites_sorted=elite_losses)


class CRFMNES(algorithms.CR_FM_NES):
    """evosax bounds neither the step size nor the shape, which become NaN in a long run."""

    def _tell(
        self, key: Array, population: Array, fitness: Array, state: State, params: Params
    ) -> State:
        updated = super()._tell(key, population, fitness, state, params)
        scales = jnp.append(updated.D, jnp.linalg.norm(updated.v))
        is_valid = ((scales > 1e-6) & (scales < 1e6)).all()
        return updated.replace(
            std=jnp.clip(updated.std, MIN_RELATIVE_STD * params.std_init, _MAX_STD),
            v=jnp.where(is_valid, updated.v, state.v),
            D=jnp.where(is_valid, updated.D, state.D),
        )


class DifferentialEvolution(algorithms.DifferentialEvolution):
    """On a plateau every trial is accepted, and the population expands until it overflows."""

    def _ask(self, key: Array, state: State, params: Params) -> tuple[Array, State]:
        population, state = super()._ask(key, state, params)
        return jnp.clip(population, -_MAX_COORDINATE, _MAX_COORDINATE), state


class PSO(algorithms.PSO):
    """evosax draws one factor for all coordinates, so a swarm stays in the span of its start.

    The coefficients are Clerc and Kennedy's, which are stable with a factor for each coordinate.
    """

    def _ask(self, key: Array, state: State, params: Params) -> tuple[Array, State]:
        swarm_best = state.population_best[jnp.argmin(state.fitness_best)]
        cognitive, social = 1.49618 * jax.random.uniform(key, (2, *state.population.shape))
        velocity = (
            0.7298 * state.velocity
            + cognitive * (state.population_best - state.population)
            + social * (swarm_best - state.population)
        )
        return state.population + velocity, state.replace(velocity=velocity)


class ASEBO(algorithms.ASEBO):
    """evosax takes `std` as the length of a perturbation, and not as that of each coordinate."""

    def _ask(self, key: Array, state: State, params: Params) -> tuple[Array, State]:
        scaled = state.replace(std=state.std * self.num_dims**0.5)
        population, scaled = _call_unbatched(super()._ask, key, scaled, params)
        return population, scaled.replace(std=state.std)


class GradientlessDescent(algorithms.GradientlessDescent):
    """Scales evosax's radii, from 0.001 to 0.2, to a root mean square of `radius_max`."""

    def _ask(self, key: Array, state: State, params: Params) -> tuple[Array, State]:
        radii = 0.005 + 0.995 * jnp.exp2(-jnp.arange(self.population_size) / params.radius_decay)
        radii *= params.radius_max / jnp.sqrt(jnp.mean(radii**2))
        z = jax.random.normal(key, (self.population_size, self.num_dims))
        return state.mean + radii[:, None] * z, state


def _compute_cholesky(covariance: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """Return the lower factor, with enough added to the diagonal to keep it finite in float32."""
    jitter = 1e-6 * jnp.trace(covariance) + 1e-30
    return jnp.linalg.cholesky(covariance + jitter * jnp.eye(len(covariance)))


class _AMaLGaMSampling(algorithms.iAMaLGaM_Full):
    """Samples from N(mean, c_mult * C), with C starting at `std` squared.

    evosax starts C at 1, adds `std` to it in every generation and leaves out `c_mult`.
    """

    def _apply_root(self, covariance: Array, z: Array) -> Array:
        raise NotImplementedError

    def _init(self, key: Array, params: Params) -> State:
        state = super()._init(key, params)
        return state.replace(C=state.C * state.std**2)

    def _ask(self, key: Array, state: State, params: Params) -> tuple[Array, State]:
        sample_key, shift_key = jax.random.split(key)
        z = jax.random.normal(sample_key, (self.population_size, self.num_dims))
        population = state.mean + self._apply_root(state.c_mult * state.C, z)
        arguments = state.c_mult, state.mean_shift, params
        return self.anticipated_mean_shift(shift_key, population, *arguments), state


class AMaLGaMFull(_AMaLGaMSampling):
    """iAMaLGaM with a full covariance matrix."""

    def _apply_root(self, covariance: Array, z: Array) -> Array:
        return z @ _call_unbatched(_compute_cholesky, covariance).T

    def standard_deviation_ratio(
        self, is_improved: Array, elites: Array, covariance: Array, mean: Array
    ) -> Array:
        def whiten_step(covariance: Array, step: Array) -> Array:
            factor = _compute_cholesky(covariance)
            return jax.scipy.linalg.solve_triangular(factor, step, lower=True)

        step = is_improved @ (elites - mean) / jnp.maximum(is_improved.sum(), 1)
        return jnp.abs(_call_unbatched(whiten_step, covariance, step)).max()


class AMaLGaMUnivariate(_AMaLGaMSampling, algorithms.iAMaLGaM_Univariate):
    """iAMaLGaM with a diagonal covariance. evosax divides by the variance instead of its root."""

    def _apply_root(self, covariance: Array, z: Array) -> Array:
        return z * jnp.sqrt(covariance)

    def standard_deviation_ratio(
        self, is_improved: Array, elites: Array, covariance: Array, mean: Array
    ) -> Array:
        step = is_improved @ (elites - mean) / jnp.maximum(is_improved.sum(), 1)
        return jnp.abs(step / jnp.sqrt(covariance + 1e-30)).max()


CORRECTED_STRATEGIES: dict[str, type] = {
    "ASEBO": ASEBO,
    "CR_FM_NES": CRFMNES,
    "DifferentialEvolution": DifferentialEvolution,
    "GradientlessDescent": GradientlessDescent,
    "iAMaLGaM_Full": AMaLGaMFull,
    "iAMaLGaM_Univariate": AMaLGaMUnivariate,
    "LM_MA_ES": LMMAES,
    "MA_ES": MAES,
    "PSO": PSO,
    "Rm_ES": RmES,
    "xNES": XNES,
}
