"""Run, open and resume each kind of golden case, through the public API only.

The fixture generator runs this module against the reference release, and the tests run it
against the working tree. Each operation returns a summary that JSON can hold.
"""

import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import neoljax as nj

CHECKPOINT_NAME = "checkpoint.safetensors"
SEED = 7
_RUN_ATTRIBUTES = (
    *("seed", "settings", "generations", "env_steps", "stopped_by", "error", "executor"),
    *("best_fitness", "validation_fitness", "fresh_fitness"),
)
_AUDIT_ATTRIBUTES = (
    *("parameter", "start", "end", "reach", "stuck"),
    *("best", "gain", "low", "high", "missed"),
)


def _get_attributes(instance, names):
    return {name: getattr(instance, name) for name in names}


def _summarize_individual(individual):
    return _get_attributes(individual, ("genome", "generation", "fitness", "hidden", "links"))


def _summarize_collection(collection):
    return [_summarize_individual(individual) for individual in collection.best()]


def _summarize_history(history):
    return {name: column.tolist() for name, column in history.items()}


def _summarize_run(run):
    return _get_attributes(run, _RUN_ATTRIBUTES) | {
        "history": _summarize_history(run.history),
        "champion": _summarize_individual(run.champion),
        "record_holder": _summarize_individual(run.record_holder),
        "audit": [_get_attributes(finding, _AUDIT_ATTRIBUTES) for finding in run.audit],
        "archive": None if run.archive is None else _summarize_collection(run.archive),
        "kept": {name: _summarize_collection(group) for name, group in run.kept.items()},
    }


def _summarize_runs(result):
    return {"runs": [_summarize_run(run) for run in getattr(result, "runs", [result])]}


def _make_observations(step_index, *shape):
    """Return multiples of 1/8 in [-1, 1], which are the same on every platform."""
    indices = np.arange(np.prod(shape)).reshape(shape)
    return ((5 * indices + 3 * step_index) % 17 - 8) / 8


@dataclasses.dataclass(frozen=True)
class Case:
    """An experiment that is saved at one generation and continued to a later one.

    Attributes:
        settings: The settings for `nj.configure`.
        make_components: Returns the component objects that have no name, by setting key.
        required_module: An optional dependency without which the case is skipped.
    """

    name: str
    settings: dict
    _: dataclasses.KW_ONLY
    preset: str | None = None
    make_components: Callable[[], dict] = dict
    saved_generation: int = 3
    final_generation: int = 6
    required_module: str | None = None

    def make_experiment(self):
        return nj.configure(self.settings | self.make_components(), preset=self.preset)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunCase(Case):
    """A call of `nj.evolve`, or of `nj.sweep` if it has a `grid`.

    Attributes:
        exports_network: Whether the fixture also holds the champion as network JSON.
    """

    executor: str = "cpu"
    grid: dict | None = None
    exports_network: bool = False

    def get_parts(self):
        return list(self.make_components().values())

    def run_experiment(self, directory, generations):
        options = {"generations": generations, "seed": SEED, "out": directory}
        options |= {"executor": self.executor, "device": "cpu"}
        if self.grid:
            return _summarize_runs(nj.sweep(self.make_experiment(), self.grid, seeds=2, **options))
        return _summarize_runs(nj.evolve(self.make_experiment(), **options))

    def open_saved(self, directory):
        return _summarize_runs(nj.load(directory, parts=self.get_parts()))

    def resume_saved(self, directory):
        options = {"generations": self.final_generation, "device": "cpu"}
        return _summarize_runs(nj.resume(directory, parts=self.get_parts(), **options))

    def open_network(self, path):
        return _summarize_individual(nj.load_network(path, parts=self.get_parts()))

    def evaluate_network(self, path):
        """Return the network's outputs for fixed observations, and its scores on its task."""
        network = nj.load_network(path, parts=self.get_parts())
        policy, outputs = network.start(), []
        observation_size = self.make_experiment().task.observations.size
        for step_index in range(4):
            policy.act(_make_observations(step_index, observation_size), 0.5)
            outputs.append(policy.outputs.tolist())
        return {"outputs": outputs, "scores": nj.score(network, lifetimes=4).tolist()}


class InteractiveCase(Case):
    """An object that the user's loop drives. A subclass scripts one generation of that loop."""

    def run_experiment(self, directory, generations):
        return self._advance_and_save(self.make_instance(), range(generations), directory)

    def open_saved(self, directory):
        return self.summarize_instance(self.make_instance().restore(directory / CHECKPOINT_NAME))

    def resume_saved(self, directory):
        instance = self.make_instance().restore(directory / CHECKPOINT_NAME)
        generations = range(self.saved_generation, self.final_generation)
        return self._advance_and_save(instance, generations, directory)

    def _advance_and_save(self, instance, generations, directory):
        for generation in generations:
            self.run_generation(instance, generation)
        instance.save(directory / CHECKPOINT_NAME, overwrite=True)
        return self.summarize_instance(instance)


class PopulationCase(InteractiveCase):
    def make_instance(self):
        return nj.Population(self.make_experiment(), SEED)

    def run_generation(self, population, generation):
        observation = _make_observations(generation, 2).tolist()
        outputs = [genome.activate(observation)[0] for genome in population.ask()]
        population.tell([-abs(output - 0.25) for output in outputs])

    def summarize_instance(self, population):
        return {
            "history": _summarize_history(population.history),
            "best": _get_attributes(population.best, ("key", "fitness")),
            "connections": [
                [[*key, gene.weight] for key, gene in genome.connections.items()]
                for genome in [population.best, *population.ask()]
            ],
        }


class TeamCase(InteractiveCase):
    def make_instance(self):
        return nj.Team(self.make_experiment(), SEED)

    def run_generation(self, team, generation):
        agent_count, tick_count = (self.settings[f"search.{x}"] for x in ("population", "maturity"))
        for tick in range(generation * tick_count, (generation + 1) * tick_count):
            actions = team.act(_make_observations(tick, agent_count, 2))
            team.reward(-abs(actions[:, 0] - 0.25), ended=np.arange(agent_count) == tick % 11)

    def summarize_instance(self, team):
        return {
            "history": _summarize_history(team.history),
            "ages": team.ages.tolist(),
            "fitness": team.fitness.tolist(),
            "networks": _summarize_collection(team.networks),
        }


class ContentCase(InteractiveCase):
    def make_instance(self):
        return nj.Content(self.make_experiment(), SEED)

    def run_generation(self, content, generation):
        for player in range(self.settings["search.population"]):
            if len(held := content.held(player)) == self.settings["search.slots"]:
                content.drop(player, min(held, key=held.get))
            item = content.spawn()
            content.pick_up(player, item)
            content.use(player, item, times=1 + generation + player)
        content.spawn()  # never picked up, so that `lying` is not empty

    def summarize_instance(self, content):
        def summarize_item(item):
            return {"id": item.id, "origin": item.origin, "genome": item.network.genome}

        return {
            "held": [
                [summarize_item(item) | {"fitness": x} for item, x in content.held(player).items()]
                for player in range(self.settings["search.population"])
            ],
            "lying": [summarize_item(item) for item in content.lying],
            "archive": [summarize_item(item) for item in content.archive],
        }


def run_study(directory):
    """Start or continue the golden study from the command line, and return its tables."""
    arguments = ["study", "plasticity", "--quick", "--parts", "damage", "--seeds", "2", "--json"]
    source_directory = Path(nj.__file__).parents[1]
    process = subprocess.run(
        [sys.executable, "-m", "neoljax", *arguments, "--out", str(directory)],
        cwd=directory.parent,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(source_directory)},
        stdout=subprocess.PIPE,
        check=True,
        timeout=900,
    )
    return {"tables": list(json.loads(process.stdout)["tables"].values())}
