"""The compiled programs of one experiment structure, at one capacity and in one placement."""

import functools
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from neoljax.agents.recording_agent import InputSums
from neoljax.executors.base import Evaluator, Executor
from neoljax.executors.compilation import convert_leaves_to_arrays, describe_shapes
from neoljax.experiment import chunk, generation
from neoljax.experiment.chunk import Chunk, ChunkLimits
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.growth import compute_state_shapes
from neoljax.experiment.plan import Cell
from neoljax.experiment.schedule_window import ScheduleWindow
from neoljax.experiment.state import RunState, SearchSpec
from neoljax.genome.genes import Capacity, Genome
from neoljax.lifetime.spec import EpisodeSeeds, EvaluationSpec, Outcome, make_empty_outcome
from neoljax.runner.devices import Placement, create_device_spec
from neoljax.tasks import Task


class TracedParameters(NamedTuple):
    """An experiment as the arguments of the compiled programs, with arrays as leaves."""

    search_spec: SearchSpec
    evaluation_spec: EvaluationSpec

    @classmethod
    def from_experiment(cls, experiment: Experiment) -> "TracedParameters":
        """Extract the parameters of `experiment`."""
        return convert_leaves_to_arrays(cls.from_components(experiment))

    @classmethod
    def from_components(cls, experiment: Experiment) -> "TracedParameters":
        """Extract the parameters of `experiment`, with Python scalars left unconverted."""
        return cls(SearchSpec.from_experiment(experiment), experiment.evaluation_spec)

    def with_single_episode(self, task: Task | None = None) -> "TracedParameters":
        """Return a copy with one episode per lifetime, optionally of a same-structure `task`."""
        lifetime = self.evaluation_spec.lifetime
        ones = lifetime.episodes // lifetime.episodes  # keeps the shape and the sharding
        lifetime = replace(lifetime, episodes=ones, task=task or lifetime.task)
        return self._replace(evaluation_spec=replace(self.evaluation_spec, lifetime=lifetime))


def _describe_outcome(spec: EvaluationSpec, genomes: Genome) -> Outcome:
    """Return the shapes of the outcome of evaluating `genomes`."""
    rule, zeros = spec.decoder.rule, np.zeros(1, np.float32)
    has_learned_weights = spec.lifetime.write_back and rule.is_plastic
    outcome = make_empty_outcome(spec.lifetime.task, rule, zeros)._replace(  # type: ignore[arg-type]
        learned_weights=genomes.links.attributes["weight"] if has_learned_weights else None,
        descriptors=(zeros,) * len(spec.descriptors),  # type: ignore[arg-type]
    )
    if input_count := len(spec.lifetime.recorded_inputs):
        totals = [np.zeros((1, input_count), np.float32)] * 3
        outcome = outcome._replace(input_sums=InputSums(outcome.steps, *totals))
    return describe_shapes(outcome, None, len(genomes.nodes.id))


@jax.jit(static_argnames=("gene_capacity", "executor"))
def _initialize_state(
    search_spec: SearchSpec, seed: jax.Array, *, gene_capacity: Capacity, executor: Executor
) -> RunState:
    with executor.configure_reproduction():
        return generation.initialize_state(search_spec, seed, gene_capacity=gene_capacity)


@jax.jit(static_argnames="executor")
def _append_generation(*arguments: Any, executor: Executor) -> Chunk:
    with executor.configure_reproduction():
        return chunk.append_generation(*arguments)


class ProgramCompiler:
    """Each method loads or traces one program, and returns while it compiles.

    Args:
        window: Any window of the run's schedule, if its chunks apply one.
        keeps_population: Whether each chunk returns its last generation.
    """

    def __init__(
        self,
        experiment: Experiment,
        capacity: Capacity,
        placement: Placement,
        window: ScheduleWindow | None = None,
        *,
        keeps_population: bool = False,
    ) -> None:
        self._keeps_population = keeps_population
        self._capacity, self._executor, self._window = capacity, placement.executor, window
        self._start_compiling = placement.start_compiling
        self._devices = create_device_spec(
            placement.devices, shards_lanes=placement.batch_size is None
        )
        self._search_spec, self._spec = TracedParameters.from_experiment(experiment)
        self._state = compute_state_shapes(experiment, capacity)

    def build_evaluator(self) -> tuple[Evaluator, Future]:
        """Return the result of `Executor.build_evaluator`."""
        return self._executor.build_evaluator(
            self._spec, generation.ask(self._state), self._devices, self._start_compiling
        )

    def compile_step(self) -> Future:
        """Compile a whole chunk, or if the executor is not traceable, one reproduction."""
        search_spec, state, limits = self._search_spec, self._state, ChunkLimits.from_budget(1)
        if self._executor.is_traceable:
            return self._start_compiling(
                chunk.run_chunk_on_device,
                *(search_spec, self._spec, limits, state, self._window),
                executor=self._executor,
                devices=self._devices,
                keeps_population=self._keeps_population,
            )
        empty_chunk = Chunk.from_state(search_spec, state, keeps_population=self._keeps_population)
        outcome = _describe_outcome(self._spec, generation.ask(state))
        return self._start_compiling(
            _append_generation,
            *(search_spec, limits, empty_chunk, outcome),
            executor=self._executor,
        )

    def compile_init(self) -> Future:
        """Compile the function from a seed to the initial state."""
        return self._start_compiling(
            _initialize_state,
            *(self._search_spec, np.uint32(0)),
            gene_capacity=self._capacity,
            executor=self._executor,
        )


class CompiledPrograms:
    """Compiles in the background. Its methods accept any parameters of the same structure.

    Args:
        needs_init: Whether to compile `init_state`, which a resumed run does not call.
        keeps_population: Whether each chunk returns its last generation.
    """

    def __init__(
        self,
        experiment: Experiment,
        capacity: tuple[int, int],
        placement: Placement,
        window: ScheduleWindow | None = None,
        *,
        needs_init: bool,
        keeps_population: bool = False,
    ) -> None:
        compiler = ProgramCompiler(
            experiment, capacity, placement, window, keeps_population=keeps_population
        )
        self._keeps_population = keeps_population
        self._is_traceable = placement.executor.is_traceable
        # These two are already traced, and compile while the step is traced.
        self._evaluator, self._evaluator_future = compiler.build_evaluator()
        self._init_futures = [compiler.compile_init()] if needs_init else []
        self._step_future = compiler.compile_step()

    def wait_until_compiled(self) -> None:
        """Block until every program is compiled."""
        for future in (self._step_future, self._evaluator_future, *self._init_futures):
            future.result()

    def init_state(self, parameters: TracedParameters, seeds: jax.Array) -> RunState:
        """Return the initial state of each run."""
        return self._init_futures[0].result()(parameters.search_spec, seeds)

    def run_chunk(
        self,
        parameters: TracedParameters,
        limits: ChunkLimits,
        state: RunState,
        window: ScheduleWindow | None = None,
    ) -> Chunk:
        """Run generations until a limit is reached: in one call if the executor is traceable."""
        step = self._step_future.result()
        if self._is_traceable:
            return step(*parameters, limits, state, window)
        current = Chunk.from_state(
            parameters.search_spec, state, keeps_population=self._keeps_population
        )
        key = np.asarray(state.episode_keys.training)
        while np.asarray(current.is_running):
            genomes = generation.ask(current.state)
            index = int(current.state.search.get_lifetime_index(current.state.generation))
            seeds = EpisodeSeeds.broadcast_seeds(len(genomes.nodes.id), key, index)
            outcome = self.evaluate_genomes(parameters, genomes, seeds)
            current = step(parameters.search_spec, limits, current, outcome)
        return current

    def evaluate_genomes(
        self, parameters: TracedParameters, genomes: Genome, seeds: EpisodeSeeds
    ) -> Outcome:
        """Run `EVALUATOR_LANE_COUNT` lifetimes per run, or any number if not traceable."""
        return self._evaluator(parameters.evaluation_spec, genomes, seeds)


class CompilationGroup:
    """Caches the programs and the parameters of runs that differ only in numeric settings.

    Creating either takes longer than a generation of a small population.

    Attributes:
        fallback_note: Why the preferred executor is not used, if it is not.
        window: A window with the structure of the runs' schedules, if their chunks apply any.
        keeps_population: Whether the results store the last evaluated generation.
        capacities: Every capacity that programs were compiled for.
    """

    def __init__(
        self,
        experiment: Experiment,
        fallback_note: str | None,
        window: ScheduleWindow | None = None,
        *,
        keeps_population: bool = False,
    ) -> None:
        self.keeps_population = keeps_population
        self.experiment, self.fallback_note, self.window = experiment, fallback_note, window
        self.capacities: set[tuple[int, int]] = set()
        self.get_programs = functools.cache(self._create_programs)
        self.get_parameters = functools.lru_cache(maxsize=8)(self._create_parameters)

    def _create_programs(
        self, capacity: tuple[int, int], placement: Placement, *, needs_init: bool
    ) -> CompiledPrograms:
        self.capacities.add(capacity)
        return CompiledPrograms(
            self.experiment,
            capacity,
            placement,
            self.window,
            needs_init=needs_init,
            keeps_population=self.keeps_population,
        )

    def _create_parameters(
        self, cells: tuple[Cell, ...], placement: Placement, generation_index: int | None = None
    ) -> TracedParameters:
        """Return the parameters of one generation of a schedule, or by default the final ones."""

        def get_experiment(cell: Cell) -> Experiment:
            if generation_index is not None and cell.resolved_schedule:
                return cell.resolved_schedule.get_experiment(generation_index)
            return cell.require_experiment()

        parameters = {
            cell: TracedParameters.from_components(get_experiment(cell)) for cell in set(cells)
        }
        return placement.put_on_devices([parameters[cell] for cell in cells])
