"""Background compilation of the next capacity."""

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.experiment.plan import Budget
from neoljax.experiment.prefetch import predict_next_capacity
from neoljax.genome.capacity import choose_capacity
from neoljax.runner import prefetch
from neoljax.runner.tracker import RunTracker

EXPERIMENT = nj.Experiment("xor")
CAPACITY = choose_capacity(EXPERIMENT.schema, (1, 2), (0, 0))
NEXT_CAPACITY = choose_capacity(EXPERIMENT.schema, (CAPACITY[0], 2), CAPACITY)
HALF_FULL = (CAPACITY[0] // 2 + 1, 2)


@pytest.mark.parametrize(
    ("gene_counts", "spent_fraction", "expected"),
    [
        ((2, 4), 0, None),
        (HALF_FULL, 0, NEXT_CAPACITY),
        ((1, CAPACITY[1] // 2), 0.1, NEXT_CAPACITY),
        (HALF_FULL, 0.9, None),
    ],
)
def test_next_capacity_is_predicted_if_growth_outpaces_budget(
    gene_counts, spent_fraction, expected
):
    assert (
        predict_next_capacity(EXPERIMENT.schema, CAPACITY, gene_counts, spent_fraction) == expected
    )


def test_no_capacity_is_predicted_at_the_caps():
    schema = nj.configure({"task": "xor", "genome.max_nodes": 8, "genome.max_links": 8}).schema
    assert predict_next_capacity(schema, schema.max_capacity, schema.max_capacity) is None


@pytest.mark.parametrize(("chunk_length", "expected_count"), [(1, 1), (64, 0)])
def test_batch_prefetches_once_and_only_if_the_run_is_long(
    chunk_length, expected_count, monkeypatch
):
    requests = []
    monkeypatch.setattr(prefetch, "start_prefetch", requests.append)
    prefetcher = prefetch.CapacityPrefetcher(EXPERIMENT, None)
    tracker = RunTracker(0, None, 0, Budget(100), generations=10)
    for _ in range(2):
        prefetcher.observe_chunk([tracker], CAPACITY, np.array([HALF_FULL]), chunk_length)
    assert len(requests) == expected_count
    prefetcher.cancel_requests()
    for request in requests:
        request()  # it would raise without a placement, unless it is cancelled


def step_population(population):
    population.tell([len(candidate.weights) for candidate in population.ask()])


def step_team(team):
    team.act(np.ones((50, 2)))
    team.reward(jax.device_get(nj.ask(team._state)).nodes.count)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run_class", "search", "step_run"),
    [(nj.Population, "neat", step_population), (nj.Team, "rtneat", step_team)],
)
def test_interactive_run_compiles_nothing_when_it_grows(run_class, search, step_run):
    settings = {"task": "xor", "search": search, "search.population": 50, "search.add_node": 0.9}
    settings |= {"search.maturity": 20} if search == "rtneat" else {}
    run = run_class(nj.configure(settings))
    capacity, compiled = nj.ask(run._state).capacity, []

    def step_until(predicate):
        while not predicate():
            assert run.generation < 300
            step_run(run)

    step_until(lambda: run._prefetch_future)
    run._prefetch_future.result()
    run._prefetch_next_capacity = lambda: None

    def record_compilation(event, duration, **details):
        if "backend_compile" in event:
            compiled.append(details)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    try:
        step_until(lambda: nj.ask(run._state).capacity != capacity)
        generation = run.generation
        step_until(lambda: run.generation > generation)
    finally:
        jax.monitoring.unregister_event_duration_listener(record_compilation)
    assert compiled == []
