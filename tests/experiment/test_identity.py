"""Identities: results, compiled programs and checkpoints are reused only for equivalent code."""

import functools
import importlib
import os
import random
import re
import subprocess
import sys

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.base.source_digest import digest_source
from neoljax.experiment.grid import build_cells
from neoljax.experiment.identity import compute_identities, find_changed_code, identify_component
from neoljax.experiment.plan import Cell
from tests.helpers import make_connection, make_genome_dict, make_node

SCALE = 1.0
SMALL_SETTINGS = {"search.population": 8}


def get_scale():
    return SCALE


@jax.jit
def apply_scale(value):
    return SCALE * value


def compute_scaled_fitness(network):
    return apply_scale(1 + 0 * network(jnp.ones(1))[0])


def make_constant_task(value):
    return nj.tasks.Fitness(1, 1, lambda network: value + 0 * network(jnp.ones(1))[0])


class ScaledTask(nj.tasks.Task):
    observations, actions, step_limit = nj.tasks.Box([-1], [1]), nj.tasks.Discrete(2), 1

    def reset(self, key, episode):
        return 0.0

    def observe(self, state):
        return (state,)

    def step(self, state, action, key):
        return state, get_scale() * action, state > 1


class ScaledEnv(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def step(self, action):
        return np.zeros(1, np.float32), get_scale(), True, False, {}


class ScaledRule(nj.rules.Rule):
    def update(self, synapse):
        return synapse.weight + get_scale(), synapse.trace


class ScaledSelection(nj.Search):
    def select(self, keys, fitness):
        return nj.Parents(nj.random.integer(keys, int(get_scale()) + 1))


class ScaledTell(ScaledSelection):
    def tell(self, key, schema, state, outcome):
        return super().tell(key, schema, state, outcome)


class ScaledModule(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        return get_scale() * nn.Dense(1)(inputs)


@functools.cache
def make_settings():
    nj.register_activation("scaled", lambda z: get_scale() * z)
    nj.register_descriptor("scaled", lambda network, _: get_scale() * network(jnp.ones(2))[0])
    return {
        "task": {"task": ScaledTask()},
        "damaged task": {"task": nj.tasks.Damaged(ScaledTask(), at=0)},
        "jitted helper": {"task": nj.tasks.Fitness(1, 1, compute_scaled_fitness)},
        "loss": {"task": nj.tasks.Dataset.of([0, 1], [0, 1], lambda a, b: SCALE * (a - b).sum())},
        "environment class": {"task": ScaledEnv},
        "environment object": {"task": ScaledEnv()},
        "rule": {"rule": ScaledRule()},
        "selection": {"search": ScaledSelection()},
        "search": {"search": ScaledTell()},
        "module": {"encoding": nj.encodings.Flax(ScaledModule())},
        "activation": {"genome.activations": "scaled"},
        "descriptor": {"search": "map-elites", "search.x.name": "scaled"},
    }


def get_identity(settings):
    return Cell.from_experiment(nj.configure({"task": "xor"} | settings)).identity


def test_identity_changes_with_global_for_every_component_type(monkeypatch):
    cases = make_settings()
    original = {name: get_identity(settings) for name, settings in cases.items()}
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "SCALE", 2.0)
        unchanged = [name for name, x in cases.items() if get_identity(x) == original[name]]
    assert unchanged == []
    assert {name: get_identity(settings) for name, settings in cases.items()} == original


def test_identity_of_jax_code_ignores_names_and_python_structure():
    def compute_fitness(policy):
        output = policy(jnp.ones(1))[0]
        return 3.0 + 0 * output

    expected, other = (get_identity({"task": make_constant_task(x)}) for x in (3.0, 4.0))
    assert get_identity({"task": nj.tasks.Fitness(1, 1, compute_fitness)}) == expected != other


def test_identity_of_environment_changes_with_attributes_and_wrappers():
    def make_env(gravity=9.8, gain=1):
        env = gymnasium.make("CartPole-v1")
        env.unwrapped.gravity = gravity
        return gymnasium.wrappers.TransformReward(env, lambda reward: gain * reward)

    envs = make_env(), make_env(), make_env(gravity=1.6), make_env(gain=2)
    identities = [get_identity({"task": env}) for env in envs]
    assert identities[0] == identities[1]
    assert len(set(identities)) == 3


@pytest.mark.parametrize("create_generator", [random.Random, np.random.default_rng])
def test_digest_source_changes_with_state_of_extension_types(create_generator):
    digests = [digest_source(create_generator(seed)).complete for seed in (1, 1, 2)]
    assert digests[0] == digests[1] != digests[2]


def test_identity_changes_with_jax_random_configuration():
    original = get_identity({"search": "es"})
    with jax.threefry_partitionable(False):
        assert get_identity({"search": "es"}) != original
        current = compute_identities(nj.Experiment("xor", search="es"))
    assert find_changed_code({}, current) == ["JAX configuration"]


def test_built_in_components_have_no_identity():
    for role, names in {"task": nj.tasks.TASKS, "rule": nj.rules.RULES}.items():
        for name in names:
            assert compute_identities(nj.Experiment(**{"task": "xor", role: name})) == {}


@pytest.mark.slow
def test_identity_is_equal_in_another_process():
    program = (
        "from tests.experiment.test_identity import *\n"
        "print([get_identity(x) for x in make_settings().values()])"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.strip() == str([get_identity(x) for x in make_settings().values()])


def test_identity_is_compatible_after_library_upgrade_only_for_unchanged_source():
    saved, changed = (identify_component("task", x, x) for x in map(make_constant_task, (1.0, 2.0)))
    upgraded = {"program": "traced by another JAX", "libraries": "other versions"}
    assert saved.is_compatible_with(saved._replace(**upgraded))
    assert not saved.is_compatible_with(changed._replace(**upgraded))
    assert not saved.is_compatible_with(saved._replace(program="changed"))


@pytest.fixture
def changed_task(monkeypatch, tmp_path):
    """A task that ran 2 generations into `tmp_path`, and whose global has changed since."""
    task = nj.tasks.Fitness(1, 1, compute_scaled_fitness)
    nj.evolve(nj.configure({"task": task} | SMALL_SETTINGS), generations=2, out=tmp_path)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    return task


def test_resume_rejects_changed_global_while_load_succeeds(changed_task, tmp_path):
    with pytest.raises(nj.UsageError, match="task does not compute what it did"):
        nj.resume(tmp_path, generations=3, parts=[changed_task])
    assert nj.load(tmp_path, parts=[changed_task]).generations == 2


@pytest.mark.slow
def test_resume_recompiles_and_adds_note_when_changed_code_is_allowed(changed_task, tmp_path):
    task = changed_task
    nj.resume(tmp_path, generations=3, parts=[task], allow_changed_code=True)
    run = nj.resume(tmp_path, generations=4, parts=[make_constant_task(1.0), task])
    assert run.history["mean"].tolist() == [1, 1, 5, 5]
    assert [note[:52] for note in nj.load(tmp_path).notes] == [
        "Resumed after 2 generations with changed code for th"
    ]

    manifest = tmp_path / "settings.toml"  # as release 0.1.0 wrote it
    manifest.write_text(
        re.sub(r"identities = \{.*?\},?|\[cells.identities\]\n.*", "", manifest.read_text())
    )
    with pytest.raises(nj.UsageError, match="cannot tell which"):
        nj.resume(tmp_path, generations=5, parts=[make_constant_task(1.0), task])
    assert nj.resume(tmp_path, generations=5, parts=[task]).fresh_fitness == 5


@pytest.mark.slow
def test_sweep_cells_with_different_closures_run_and_resume_separately(tmp_path):
    tasks = [make_constant_task(value) for value in (1.0, 2.0)]
    cells = [{"name": str(index), "task": task} for index, task in enumerate(tasks)]
    nj.sweep(SMALL_SETTINGS, cells, seeds=1, generations=1, out=tmp_path)
    for sweep in (nj.load(tmp_path), nj.resume(tmp_path, generations=2, parts=tasks[::-1])):
        assert sweep.table["fresh_fitness"].tolist() == [1, 2]


def test_individual_rejects_changed_rule_code(monkeypatch):
    cell = Cell.from_experiment(nj.Experiment(nj.tasks.Interface(1, 1), ScaledRule()))
    genome = make_genome_dict(1, 1, [make_node(0)], [make_connection(-1, 0, 1.0)])
    network = nj.Individual(cell, genome, 0, 0.0)
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    for create_policy in (network.start, network.as_jax):
        with pytest.raises(nj.UsageError, match="code of the rule"):
            create_policy()


@pytest.mark.slow
def test_host_workers_use_reassigned_globals_and_reloaded_modules(monkeypatch, tmp_path):
    source = (
        "import gymnasium\nREWARD = 1.0\nclass Env(gymnasium.Env):\n"
        "    observation_space = gymnasium.spaces.Box(-1, 1, (1,))\n"
        "    action_space = gymnasium.spaces.Discrete(2)\n"
        "    def reset(self, **_): return [0.0], {}\n"
        "    def step(self, action): return [0.0], REWARD, True, False, {}\n"
    )
    (path := tmp_path / "reloaded_env.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("reloaded_env")
    genome = make_genome_dict(1, 2, [make_node(0), make_node(1)], [make_connection(-1, 0, 1.0)])

    def compute_score():
        network = nj.Individual(Cell.from_experiment(nj.Experiment(module.Env)), genome, 0, 0.0)
        return set(nj.score(network, lifetimes=4).tolist())

    assert compute_score() == {1}
    module.REWARD = 2.0
    assert compute_score() == {2}
    path.write_text(source.replace("], REWARD,", "], 3 * REWARD,"))
    importlib.reload(module)
    assert compute_score() == {3}


@pytest.mark.slow
def test_population_restore_rejects_changed_rule_unless_allowed(monkeypatch, tmp_path):
    experiment = nj.configure(
        {"task": nj.tasks.Interface(1, 1), "rule": ScaledRule()} | SMALL_SETTINGS
    )
    nj.Population(experiment).save(path := tmp_path / "checkpoint")
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    with pytest.raises(nj.UsageError, match="code or data of the rule differs"):
        nj.Population(experiment).restore(path)
    assert nj.Population(experiment).restore(path, allow_changed_code=True).generation == 0


def test_nested_built_in_task_has_identity_and_is_kept_by_build_cells():
    tasks = [
        nj.tasks.ShiftingCartPole(base)
        for base in (nj.tasks.CartPole(), nj.tasks.CartPoleNoVelocity())
    ]
    assert get_identity({"task": tasks[0]}) != get_identity({"task": tasks[1]})
    (cell,) = build_cells(nj.Experiment(tasks[1]), {"search.add_node": [0.1]})
    assert cell.require_experiment().task.observations.size == 2


def test_stored_source_digests_match_pinned_values():
    """A changed digest would block the resumption of stored runs after an upgrade."""
    tasks = nj.tasks.Dataset.of([0, 1], [0, 1]), nj.tasks.create_task("gymnasium:CartPole-v1")
    assert [identify_component("task", x, x).source for x in tasks] == [
        "bc07bd4c6405a703",
        "e3b0c44298fc1c14",
    ]
