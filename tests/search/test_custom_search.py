"""A search that is defined outside the package, with its own state."""

from dataclasses import replace

import jax
import jax.numpy as jnp

import neoljax as nj
from neoljax.cli.main import main
from neoljax.genome.genes import Genome
from tests.helpers import (
    assert_same_run,
)


class HillClimberState(nj.SearchState):
    champion: Genome
    best_fitness: jax.Array


class HillClimber(nj.Search):
    def init(self, key, schema, capacity):
        initial_state = super().init(key, schema, capacity)
        return HillClimberState(
            initial_state.genomes,
            initial_state.next_ids,
            initial_state.genomes[:1],
            jnp.float32(-jnp.inf),
        )

    def tell(self, key, schema, state, outcome):
        best_index, is_improved = (
            outcome.fitness.argmax(),
            outcome.fitness.max() >= state.best_fitness,
        )
        champion = jax.tree.map(
            lambda new, old: jnp.where(is_improved, new, old),
            state.genomes[best_index[None]],
            state.champion,
        )
        state = replace(
            state,
            champion=champion,
            best_fitness=jnp.maximum(state.best_fitness, outcome.fitness.max()),
        )
        offspring_index = jnp.arange(self.population)
        return self.offspring(
            nj.random.fold(key, offspring_index),
            schema,
            state,
            champion,
            nj.Parents(0 * offspring_index),
        )


def test_custom_search_resumes_identically_and_only_with_its_class(tmp_path, capsys):
    experiment = nj.Experiment("cartpole", "bcm", HillClimber())
    nj.evolve(experiment, generations=3, out=tmp_path)
    assert main(["resume", str(tmp_path), "--generations", "6"]) == 2
    assert "HillClimber" in capsys.readouterr().err
    resumed = nj.resume(tmp_path, generations=6, parts=[HillClimber()])
    assert_same_run(resumed, nj.evolve(experiment, generations=6))
    assert resumed.history["mean"][-1] > 3 * resumed.history["mean"][0]
