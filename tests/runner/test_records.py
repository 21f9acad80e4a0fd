"""`Run.population`, `Run.species_history` and `trace_lineage`."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest

import neoljax as nj
from neoljax.genome.serialization import serialize_genomes
from neoljax.results.records import collect_population
from neoljax.results.run import RunWarning
from neoljax.runner.replay import replay_chunks, should_keep_population
from neoljax.storage import result_cache
from tests.golden.fixture_files import extract_fixture

EXPERIMENT, GENERATION_COUNT = nj.Experiment("cartpole"), 20
# Each mutated offspring is its parent with one more connection, whose weight is unique.
ADDITIONS_ONLY = {
    **{f"search.{name}": 0.0 for name in ("delete_node", "delete_link", "mutate_values")},
    "search.add_node": 0.5,
    "search.add_link": 1.0,
    "search.crossover.rate": 0.0,
}


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def run(output_directory):
    return nj.evolve(EXPERIMENT, generations=GENERATION_COUNT, out=output_directory)


def get_weights(genome):
    return {gene["innovation"]: gene["weight"] for gene in genome["connections"]}


def compute_distance(first, second):
    """Equation 1 of Stanley and Miikkulainen (2002), with all coefficients and N equal to 1."""
    differences = [abs(first[key] - second[key]) for key in first.keys() & second.keys()]
    return len(first.keys() ^ second.keys()) + sum(differences) / max(len(differences), 1)


def assert_same_collection(first, second):
    np.testing.assert_equal(first.arrays, second.arrays)


def test_species_history_matches_sequential_recount(run):
    representatives, new_ids, expected_rows = {}, itertools.count(), []
    for generation, batch in enumerate(replay_chunks(run, GENERATION_COUNT, 1)):
        population = collect_population(run.cell, batch.fetch_last_generation(0), generation)
        genomes, ids = [get_weights(individual.genome) for individual in population], []
        threshold = run.history["threshold"][generation]
        for genome in genomes:
            matches = (
                x for x, y in representatives.items() if compute_distance(genome, y) < threshold
            )
            if (species := next(matches, None)) is None:
                representatives[species := next(new_ids)] = genome
            ids.append(species)
        assert population.columns["species"].tolist() == ids
        for species in sorted(set(ids)):
            fitness = population.arrays["fitness"][np.equal(ids, species)]
            expected_rows.append((generation, species, fitness.size, fitness.max(), fitness.mean()))
        # The search samples the next representatives. Each keeps the id that it had as a member.
        state = batch.fetch_states()[0].search
        sampled = serialize_genomes(state.representatives[: state.species_count], EXPERIMENT.schema)
        representatives = {ids[genomes.index(x)]: x for x in map(get_weights, sampled)}

    table = run.species_history
    assert list(table) == ["generation", "species", "size", "best", "mean"]
    np.testing.assert_allclose(table, expected_rows, rtol=1e-6)
    assert table.groupby("generation").size().tolist() == run.history["species"].tolist()
    assert table["species"].nunique() > run.history["species"].max()  # some became extinct


def test_population_reproduces_last_history_row(run):
    table = run.population.table
    assert (len(table), set(table["generation"])) == (150, {GENERATION_COUNT - 1})
    np.testing.assert_allclose(
        [table["fitness"].max(), *table[["fitness", "hidden", "links"]].mean()],
        [run.history[name][-1] for name in ("best", "mean", "hidden", "links")],
        rtol=1e-6,
    )


@pytest.mark.slow
def test_population_has_normalization_of_its_evaluation():
    run = nj.evolve(EXPERIMENT.with_settings({"genome.normalize_inputs": "all"}), generations=3)
    assert run.champion.generation == 2
    assert run.champion in run.population
    lineage = nj.trace_lineage(run)
    offsets = [individual.genome["shared"]["normalization.offset"] for individual in lineage]
    assert offsets[0] != offsets[1] != offsets[2]


def test_records_are_loaded_and_resumed(run, output_directory, tmp_path):
    nj.evolve(EXPERIMENT, generations=7, out=tmp_path)
    resumed = nj.resume(tmp_path, generations=GENERATION_COUNT)
    for other in (nj.load(output_directory), resumed, nj.load(tmp_path)):
        assert_same_collection(other.stored_population, run.population)
        pd.testing.assert_frame_equal(other.species_history, run.species_history)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "species.csv"), run.species_history, 1e-6)


def test_run_that_reaches_target_keeps_its_last_generation():
    run = nj.evolve(EXPERIMENT, target=499, seed=3)
    assert run.stopped_by == "target"
    expected = nj.evolve(EXPERIMENT, generations=run.generations, seed=3)
    assert_same_collection(run.stored_population, expected.population)


def test_unstored_population_is_recomputed_and_checked(run):
    unstored = dataclasses.replace(run, stored_population=None)
    assert_same_collection(unstored.population, run.population)
    history = run.history | {"mean": run.history["mean"] + (np.arange(GENERATION_COUNT) == 4)}
    with pytest.raises(nj.UsageError, match=r"mean=.* in generation 4, .*keep_population=True"):
        _ = dataclasses.replace(unstored, history=history).population


@pytest.mark.parametrize(
    ("requested", "population", "run_count", "expected"),
    [
        (None, 150, 100, True),
        (None, 150, 2400, False),
        (None, 1_000_000, 1, False),
        (True, 1_000_000, 1, True),
        (False, 150, 1, False),
    ],
)
def test_population_is_stored_only_if_small(requested, population, run_count, expected):
    experiment = EXPERIMENT.with_settings({"search.population": population})
    assert should_keep_population(requested, experiment, run_count) is expected


def assert_children_extend_parents(lineage):
    individuals, parent_rows = list(lineage), lineage.columns["parent"]
    assert parent_rows.tolist() == list(range(-1, len(lineage) - 1))
    assert individuals[0].generation == 0
    for parent, child in itertools.pairwise(individuals):
        inherited, weights = get_weights(parent.genome), get_weights(child.genome)
        assert inherited.items() <= weights.items()
        assert len(weights) - len(inherited) <= 3  # one split and one new connection


def test_lineage_children_extend_their_parents():
    run = nj.evolve(EXPERIMENT.with_settings(ADDITIONS_ONLY), generations=8)
    largest = run.population[int(run.population.table["links"].argmax())]
    lineage = nj.trace_lineage(run, largest)
    assert lineage[-1] == largest
    assert largest.links > lineage[0].links + 3
    assert_children_extend_parents(lineage)


def test_lineage_of_champion_has_members_of_earlier_populations(run):
    lineage = nj.trace_lineage(run)
    assert lineage[-1] == run.champion
    assert lineage.arrays["generation"].tolist() == list(range(run.champion.generation + 1))
    for generation in (0, 5):
        population = nj.evolve(EXPERIMENT, generations=generation + 1).population
        member = population[lineage.columns["index"][generation]]
        assert (member.genome, member.fitness) == (
            lineage[generation].genome,
            lineage[generation].fitness,
        )


def test_lineage_with_both_parents_explains_every_weight():
    changes = {"search.add_node": 0.0, "search.add_link": 0.0, "search.crossover.rate": 1.0}
    run = nj.evolve(EXPERIMENT.with_settings(ADDITIONS_ONLY | changes), generations=4)
    lineage = nj.trace_lineage(run, run.population[-1], both_parents=True)
    weights, table = lineage.arrays["genomes.links.traits.weight"], lineage.table
    children = table[table["other_parent"] >= 0]
    child, first, second = (
        weights[x] for x in (children.index, children.parent, children.other_parent)
    )
    assert (child != first).any()
    assert ((child == first) | (child == second) | np.isclose(child, (first + second) / 2)).all()


def test_invalid_requests_are_rejected(run):
    with pytest.raises(nj.UsageError, match="keep_population='yes' must be"):
        nj.evolve(EXPERIMENT, keep_population="yes")
    with pytest.raises(nj.UsageError, match="individual must be a network"):
        nj.trace_lineage(run, 3)
    with pytest.raises(nj.UsageError, match="generation=99, but the run has 20"):
        nj.trace_lineage(run, dataclasses.replace(run.champion, generation=99))
    with pytest.raises(nj.UsageError, match="No genome of generation 0"):
        nj.trace_lineage(run, dataclasses.replace(run.champion, generation=0))


def test_released_run_explains_missing_records(tmp_path):
    run = nj.load(extract_fixture("neat-cartpole-bcm", tmp_path / "neat") / "saved")
    with pytest.raises(nj.UsageError, match=r"Release 0\.1\.0 did not record"):
        _ = run.species_history
    run = nj.load(extract_fixture("preset-sphere", tmp_path / "sphere") / "saved")
    with pytest.raises(nj.UsageError, match=r"has no species_history\. Use search=neat"):
        _ = run.species_history
    with pytest.raises(nj.UsageError, match="does not record the parents"):
        nj.trace_lineage(run)


def test_species_plot_areas_equal_sizes(run):
    (axes,) = nj.plots.species(run).axes
    sizes = run.species_history.pivot(index="generation", columns="species", values="size")
    areas = [abs(np.trapezoid(*path.vertices.T[::-1])) for path in axes.collections[0].get_paths()]
    np.testing.assert_allclose(areas, np.trapezoid(sizes.fillna(0), axis=0))


def test_representations_name_the_experiment_and_escape_notes(run):
    assert repr(run).startswith("Run(task='cartpole', search='neat', rule='none', seed=0, gen")
    assert "&lt;script&gt;" in dataclasses.replace(run, notes=("<script>",))._repr_html_()


@pytest.mark.slow
def test_scheduled_run_is_replayed():
    run = nj.evolve(EXPERIMENT, generations=5, schedule={"task.force": "lin:10:2"})
    assert_same_collection(run.recompute_population(run), run.population)


@pytest.mark.slow
def test_resumed_released_run_has_later_species(tmp_path):
    run = nj.resume(extract_fixture("neat-cartpole-bcm", tmp_path) / "saved", generations=5)
    with pytest.warns(RunWarning, match="starts at generation 3"):
        table = run.species_history
    assert table.groupby("generation")["size"].sum().to_dict() == {
        3: len(run.population),
        4: len(run.population),
    }
    assert not table.duplicated(["generation", "species"]).any()


@pytest.mark.slow
@pytest.mark.parametrize("keep_population", [None, True])
def test_batched_sweep_has_records_of_single_runs(keep_population, tmp_path, monkeypatch):
    monkeypatch.setattr("neoljax.runner.scheduler.count_cores", lambda: 2)
    options = {"generations": 6, "target": 499, "keep_population": keep_population}
    sweep = nj.sweep(EXPERIMENT, {}, seeds=result_cache.MIN_CACHED_RUNS, out=tmp_path, **options)
    by_length = {run.generations: run.seed for run in sweep.runs}
    assert len(by_length) > 2
    for runs in (sweep.runs, nj.load(tmp_path).runs):
        for generations, seed in by_length.items():
            expected = nj.evolve(EXPERIMENT, generations=generations, seed=seed)
            assert (runs[seed].stored_population is not None) == bool(keep_population)
            assert_same_collection(runs[seed].population, expected.population)
            pd.testing.assert_frame_equal(runs[seed].species_history, expected.species_history)


@pytest.mark.slow
def test_lineage_follows_archive_of_map_elites():
    settings = {"task": "cartpole", "search": "map-elites"} | ADDITIONS_ONLY
    run = nj.evolve(nj.configure(settings), generations=12)
    largest = max(run.archive, key=lambda individual: individual.links)
    lineage = nj.trace_lineage(run, largest)
    assert lineage[-1] == largest
    assert len(lineage) > 3
    assert_children_extend_parents(lineage)


@pytest.mark.slow
def test_rtneat_species_ids_persist_until_extinction():
    run = nj.evolve(nj.configure({"task": "cartpole", "search": "rtneat"}), generations=12)
    table = run.species_history
    assert run.population is run.kept["population"]
    assert table.groupby("generation").size().tolist() == run.history["species"].tolist()
    assert set(table.groupby("generation")["size"].sum()) == {50}
    np.testing.assert_array_equal(table.groupby("generation")["best"].max(), run.history["best"])
    spans = table.groupby("species")["generation"].agg(["min", "max", "size"])
    assert (spans["max"] - spans["min"] + 1).tolist() == spans["size"].tolist()
    assert spans["min"].is_monotonic_increasing
    assert spans["size"].max() > 3 and len(spans) > run.history["species"].max()


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"task": "cartpole", "search": "es"},
        {"task": "gymnasium:CartPole-v1", "search.population": 20},
    ],
)
def test_population_of_other_searches_and_executors(settings):
    run = nj.evolve(nj.configure(settings), generations=3)
    fitness = run.stored_population.arrays["fitness"]
    np.testing.assert_allclose(fitness.mean(), run.history["mean"][-1], rtol=1e-6)
    assert_same_collection(run.recompute_population(run), run.population)
