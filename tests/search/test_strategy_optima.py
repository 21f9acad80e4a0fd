"""Every listed strategy against known optima, and the strategies that are unlisted."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.cli.main import main
from neoljax.search.quality_diversity.archive import STATUS_IMPROVED, STATUS_REJECTED
from neoljax.search.quality_diversity.cma_me import ImprovementEmitter
from neoljax.search.strategies import evosax_strategy
from neoljax.search.strategies.evosax_strategy import (
    UNLISTED_STRATEGIES,
    EvosaxStrategy,
    list_strategies,
)

KEY, NOISE, POPULATION = np.uint32(0), 0.3, nj.ES().population
CONSTANT_NOISE = (
    *("ARS", "ASEBO", "ESMC", "GradientlessDescent", "HillClimbing", "Open_ES"),
    *("SimpleGA", "SimulatedAnnealing"),
)
DEFAULT_CASES = {("LM_MA_ES", 16)}
CASES = [
    pytest.param(name, size, marks=() if (name, size) in DEFAULT_CASES else pytest.mark.slow)
    for name in list_strategies()
    for size in ((1, 16) if name == "EvoTF_ES" else (1, 16, 128))
]


def run_strategy(name, size, compute_loss, generation_count, population=POPULATION):
    """Return the first and the last candidates, and the last state."""

    @jax.jit
    def run_generations(noise):
        strategy = EvosaxStrategy(name, population, jnp.zeros(size), noise=noise)

        def run_generation(index, state):
            fitness = -compute_loss(state.candidates)
            return strategy.step(nj.random.fold(KEY, index), state, fitness)

        first = strategy.init(KEY)
        last = jax.lax.fori_loop(0, generation_count, run_generation, first)
        return first.candidates, last.candidates, last.evosax_state

    return jax.device_get(run_generations(NOISE))


@pytest.mark.parametrize(("name", "size"), CASES)
def test_strategy_starts_at_noise_and_approaches_optimum(name, size):
    optimum = 3 * np.cos(1 + np.arange(size, dtype=np.float32))[None]

    def compute_loss(candidates):
        return ((candidates - optimum) ** 2).sum(1)

    generation_count = 120 if name == "EvoTF_ES" else 400
    first, last, state = run_strategy(name, size, compute_loss, generation_count)
    # In one dimension there are few samples, and CR_FM_NES stretches the only direction.
    assert np.sqrt(np.mean(first**2)) == pytest.approx(NOISE, rel=0.4 if size == 1 else 0.1)
    assert np.isfinite(last).all()
    initial_loss = (optimum**2).sum()
    if name == "RandomSearch":
        assert compute_loss(state.mean[None])[0] <= compute_loss(first).min() < initial_loss
    elif name == "SimpleGA":
        # Truncation at one half moves the mean by less than `NOISE` per generation.
        assert compute_loss(last).min() < max(0.1, size / 200) * initial_loss
    elif name in CONSTANT_NOISE:
        assert compute_loss(last).min() < 0.1 * initial_loss
    else:
        assert compute_loss(last).min() < (0.2 if size == 128 else 1e-3) * initial_loss


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CMA_ES", "MA_ES", "xNES", "iAMaLGaM_Full"])
def test_full_covariance_strategy_solves_rotated_ellipsoid(name):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0]
    transform = np.float32(rotation * np.logspace(0, 2, 8))

    def compute_loss(candidates):
        return (((candidates - 1) @ transform) ** 2).sum(1)

    state = run_strategy(name, 8, compute_loss, 400)[2]
    np.testing.assert_allclose(state.mean, 1, atol=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "Sep_CMA_ES",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("CMA_ES", "CR_FM_NES", "DifferentialEvolution", "PSO")
        ),
    ],
)
def test_strategy_stays_finite_after_convergence(name):
    last = run_strategy(name, 1, lambda x: (x[:, 0] - 1.1) ** 2, 2000, population=6)[1]
    np.testing.assert_allclose(last, 1.1, atol=1e-3)


@pytest.mark.slow
def test_differential_evolution_stays_finite_on_plateau():
    last = run_strategy("DifferentialEvolution", 4, lambda x: jnp.zeros(len(x)), 1000)[1]
    assert np.isfinite(last).all()


@pytest.mark.slow
@pytest.mark.parametrize(("batch_size", "size"), [(2, 4), (20, 1), (20, 16), (200, 4), (20, 64)])
def test_emitter_starts_at_noise_and_fills_one_cell_with_optimum(batch_size, size):
    @jax.jit
    def run_generations(noise):
        emitter = ImprovementEmitter(batch_size, jnp.zeros(size), noise)

        def run_generation(index, carry):
            state, elite, elite_loss = carry
            loss = ((state.candidates - 1) ** 2).sum(1)
            status = jnp.where(loss < elite_loss, STATUS_IMPROVED, STATUS_REJECTED)
            elite = jnp.where(loss.min() < elite_loss, state.candidates[loss.argmin()], elite)
            key = nj.random.fold(KEY, index)
            state = emitter.step_from_insertions(key, state, status, elite_loss - loss, elite)
            return state, elite, jnp.minimum(elite_loss, loss.min())

        carry = emitter.init(KEY), jnp.zeros(size), jnp.float32(size)
        first = jax.vmap(emitter.init)(nj.random.fold(KEY, jnp.arange(64))).candidates
        return first.std(), jax.lax.fori_loop(0, 1000, run_generation, carry)[2]

    deviation, loss = run_generations(0.1)
    assert deviation == pytest.approx(0.1, rel=0.1)
    assert loss < 0.02 * size


@pytest.mark.parametrize("name", UNLISTED_STRATEGIES)
def test_unlisted_strategy_is_rejected_with_reason(name, capsys, tmp_path):
    experiment = nj.Experiment("xor", search=nj.ES(strategy=name.lower()))
    for start_run in (nj.init, lambda experiment: nj.evolve(experiment, out=tmp_path / "run")):
        with pytest.raises(nj.UsageError, match=UNLISTED_STRATEGIES[name]):
            start_run(experiment)
    assert not (tmp_path / "run").exists()
    main(["list", "strategies"])
    listed, unavailable = capsys.readouterr().out.split("unavailable")
    assert name not in listed
    assert f"{name}: {UNLISTED_STRATEGIES[name]}" in unavailable


@pytest.mark.slow
def test_stored_run_of_unlisted_strategy_opens_and_resumes(tmp_path, monkeypatch):
    experiment = nj.Experiment("xor", search=nj.ES(population=8, strategy="GuidedES"))
    with monkeypatch.context() as patch:
        patch.setattr(evosax_strategy, "UNLISTED_STRATEGIES", {})
        run = nj.evolve(experiment, generations=2, out=tmp_path / "run")
    assert nj.load(tmp_path / "run").champion.genome == run.champion.genome
    assert nj.load_network(tmp_path / "run" / "champion.json").genome == run.champion.genome
    assert nj.resume(tmp_path / "run", generations=3).generations == 3
