"""Default weight scales decrease with fan-in."""

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.grid import build_cells

SCALED_KEYS = "genome.weight.stdev", "genome.weight.mutate_power", "search.noise"


def get_scales(settings):
    return [settings[key] for key in SCALED_KEYS]


def test_fan_in_scales_defaults_but_not_explicit_values():
    narrow, wide = (nj.tasks.Interface(count, 2) for count in (25, 250))
    experiment = nj.Experiment(narrow, search="es")
    assert get_scales(experiment.settings) == [1, 0.3, 0.3]
    assert get_scales(experiment.with_settings({"task": wide}).settings) == [0.1, 0.03, 0.03]
    explicit = nj.Experiment(wide, search=nj.ES(noise=0.3)).with_settings({SCALED_KEYS[0]: 1})
    assert get_scales(explicit.settings) == [1, 0.03, 0.3]
    grid = [{"name": "narrow", "task": narrow}, {"name": "wide"}]
    assert [get_scales(x.settings) for x in build_cells(explicit, grid)] == [
        [1, 0.3, 0.3],
        [1, 0.03, 0.3],
    ]


@pytest.mark.slow
def test_initial_weights_have_scaled_deviation_under_jit():
    experiment = nj.configure(
        {
            "task": nj.tasks.Interface(250, 2),
            "search.population": 4,
            "genome.initial_connection": "full_direct",
        }
    )
    connections = nj.ask(jax.jit(nj.init)(experiment)).links
    assert np.std(connections.attributes["weight"][connections.mask]) == pytest.approx(0.1, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("input_count", [300, 784])
def test_default_strategy_learns_a_wide_classifier(input_count):
    rng = np.random.default_rng(1)
    prototypes, labels = rng.random((10, input_count)) < 0.25, rng.integers(10, size=1500)
    inputs = np.clip(0.6 * prototypes[labels] + 0.3 * rng.normal(size=(1500, input_count)), 0, 1)
    task = nj.tasks.Dataset.of(inputs[:1000], labels[:1000], "cross_entropy", batch=64)
    run = nj.evolve(nj.Experiment(task, search=nj.ES(population=64)), generations=40)
    held_out = nj.tasks.Dataset.of(inputs[1000:], labels[1000:], "error_rate")
    assert -nj.score(run, held_out, lifetimes=1)[0] < 0.1
