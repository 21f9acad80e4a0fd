"""cgNEAT, with scripted players and through `nj.Content`."""

import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.search.cgneat import ItemUsage
from tests.helpers import assert_same_run

WEAPONS = nj.configure({"task": "weapons"}, preset="cgneat")
NO_VARIATION_SETTINGS = {
    f"search.{name}": 0
    for name in (
        *("add_node", "add_link", "delete_node", "delete_link", "mutate_values"),
        *("crossover.rate", "pool_share", "random_share"),
    )
}


def compute_final_bred_mean(settings, seeds):
    runs = nj.sweep(WEAPONS, [settings], seeds=seeds).runs
    return np.array([run.history["bred_mean"][90:].mean() for run in runs])


@pytest.mark.parametrize("red", [1, -1])
@pytest.mark.slow
def test_offspring_converge_to_scripted_player_preference(red):
    assert (compute_final_bred_mean({"task.red": red, "task.blue": -red}, 5) >= 0.5).sum() >= 4


@pytest.mark.slow
def test_offspring_show_no_preference_with_random_players():
    assert abs(compute_final_bred_mean({"search.whim": 1}, 20).mean()) <= 0.3


def test_select_parents_samples_in_proportion_to_fitness():
    can_reproduce = np.array([[True, False], [False, True]])
    usage = ItemUsage(np.int32([[9, 500], [0, 1]]), can_reproduce, ~can_reproduce)
    search, keys = nj.CGNEAT(2, slots=2), nj.random.fold(np.uint32(0), np.arange(10_000))
    search = search.replace(crossover=search.crossover.replace(rate=0.0))
    counts = np.bincount(jax.jit(nj.CGNEAT.select_parents)(search, keys, usage).primary_parent)
    assert counts[1] == counts[2] == 0
    assert counts[0] == pytest.approx(9000, abs=200)


def test_spawn_uses_only_held_items_as_parents():
    content = nj.Content(WEAPONS.with_settings(NO_VARIATION_SETTINGS))
    content.use(0, *content.held(0), times=900)
    items = [content.spawn() for _ in range(20)]
    assert {item.origin for item in items} == {"pool"} and not content.archive
    second_item = next(item for item in items if item.network.genome != items[0].network.genome)
    content.pick_up(3, items[0])
    assert all(content.spawn().network.genome == items[0].network.genome for _ in range(20))
    content.drop(3, items[0])
    content.pick_up(3, second_item.id)
    assert all(content.spawn().network.genome == second_item.network.genome for _ in range(20))


def test_use_clips_fitness_and_archives_item_once(tmp_path):
    content = nj.Content(WEAPONS)
    first_item, second_item, third_item = (content.spawn() for _ in range(3))
    content.pick_up(1, first_item)
    content.pick_up(1, second_item)
    for item, use_count, expected in [
        (first_item, 10, [1, 11, 1]),
        (second_item, 4, [1, 7, 5]),
        (first_item, 2000, [1, 1000, 1]),
    ]:
        content.use(1, item, use_count)
        assert list(content.held(1).values()) == expected
    content.use(1, first_item)
    content.discard(content.spawn())
    for invalid_call, message in [
        (lambda: content.pick_up(1, third_item), "no free slot"),
        (lambda: content.pick_up(2, first_item), "does not lie"),
        (lambda: content.use(2, first_item), "does not hold"),
        (lambda: content.held(16), "between 0 and 15"),
    ]:
        with pytest.raises(nj.UsageError, match=message):
            invalid_call()
    content.save(tmp_path / "game")
    restored = nj.Content(WEAPONS).restore(tmp_path / "game")
    assert (restored.archive, restored.lying, restored.held(1)) == (
        [first_item],
        [third_item],
        content.held(1),
    )
    assert restored.spawn().network.genome == content.spawn().network.genome


@pytest.mark.slow
def test_resumed_run_provides_spawn_pool_and_trails_match_score(tmp_path):
    experiment = WEAPONS.with_settings({"search.archive_from": 20})
    nj.evolve(experiment, generations=4, out=tmp_path / "run")
    run = nj.resume(tmp_path / "run", generations=12)
    assert_same_run(run, nj.evolve(experiment, generations=12))
    assert len(run.kept["archive"]) == run.history["archived"][-1] > 0
    pool = run.kept["held"].best(16)
    item = nj.Content(WEAPONS.with_settings({"search.random_share": 0}), pool=pool).spawn()
    assert item.network.genome in [individual.genome for individual in pool]
    x, z, red, _, blue = nj.shots.trails(item).T
    assert (red - blue).mean() == pytest.approx(nj.score(item.network, lifetimes=1)[0], abs=1e-4)
    assert np.abs(np.diff([x, z], axis=1)).max() <= 0.05 + 1e-6
    assert len(nj.figures(run)["weapons"].axes) == 16
