"""NEAT's dynamic limit on genome size."""

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.search.neat.size_limit import apply_size_limit

INF = np.inf


@pytest.mark.parametrize(
    ("limit", "headroom", "best_fitness", "expected_limit", "expected_fitness"),
    [
        pytest.param(10, 4, 7, 10, [1, 2, -INF, -INF, -INF, -INF], id="tie with best"),
        pytest.param(10, 4, 6, 16, [1, 2, 7, 7, -INF, -INF], id="smallest new best raises limit"),
        pytest.param(30, 4, 6, 30, [1, 2, 7, 7, 3, -INF], id="limit never falls"),
        pytest.param(2, 4, 7, 2, [1, -INF, -INF, -INF, -INF, -INF], id="all exceed limit"),
        pytest.param(0, 2**31 - 1, 6, 2**31 - 1, [1, 2, 7, 7, 3, -INF], id="no overflow"),
    ],
)
def test_apply_size_limit_excludes_genomes_above_limit(
    limit, headroom, best_fitness, expected_limit, expected_fitness
):
    gene_counts, fitness = np.int32([5, 10, 14, 12, 17, 1]), np.float32([1, 2, 7, 7, 3, INF])
    new_limit, new_fitness = jax.jit(apply_size_limit)(
        np.int32(limit), np.int32(headroom), gene_counts, fitness, np.float32(best_fitness)
    )
    assert (new_limit, new_fitness.tolist()) == (expected_limit, expected_fitness)


def count_genes(state):
    genomes = jax.device_get(nj.ask(state))
    return genomes.nodes.count + genomes.links.count


def test_tell_bounds_gene_count_unless_fitness_improves():
    experiment = nj.Experiment("xor", search=nj.NEAT(add_node=0.3, size_headroom=5))
    state = nj.init(experiment)
    limit = count_genes(state).max() + 5
    for _ in range(40):
        state, stats = nj.tell(experiment, state, np.ones(150))
        assert stats.invalid == 0
        assert count_genes(state).max() <= limit + 4  # one offspring adds at most 4 genes
    for _ in range(10):
        state, _ = nj.tell(experiment, state, count_genes(state))
    assert count_genes(state).min() > limit + 4


@pytest.mark.parametrize("preset", ["neat-2002", "neat-python", "neol"])
def test_faithful_preset_has_no_size_limit(preset):
    assert nj.configure({"task": "xor"}, preset=preset).search.limit_size is False


@pytest.mark.slow
def test_rtneat_bounds_gene_count_under_constant_reward():
    search = nj.RTNEAT(maturity=25, add_node=0.9, add_link=0.9, survival=1, size_headroom=3)
    team = nj.Team(nj.Experiment(nj.tasks.Interface(inputs=3, outputs=2), search=search))
    limit = count_genes(team._state).max() + 3
    for _ in range(600):
        team.act(np.ones((50, 3)))
        team.reward(np.ones(50))
    assert limit < count_genes(team._state).max() <= limit + 4
