"""An ask/tell interface for networks that are evaluated in plain Python."""

import functools
import itertools
import os
import types
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.base.typing import JsonDict
from neoljax.experiment import generation, growth
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.state import RunState
from neoljax.genome.serialization import serialize_genomes
from neoljax.interactive.base import InteractiveRun
from neoljax.interactive.candidates import Candidate
from neoljax.interactive.fitness_encoding import AffineMap
from neoljax.interactive.float64_tell import encode_descriptors, tell_float64
from neoljax.interactive.network_factory import FunctionTable, NetworkFactory
from neoljax.lifetime.spec import Outcome
from neoljax.results.collection import Archive, Collection
from neoljax.results.novelty_archive import NoveltyArchive
from neoljax.results.pareto_front import ParetoFront
from neoljax.results.run import RunWarning, collect_warning_messages
from neoljax.storage.configs import neat_python
from neoljax.storage.configs.config import Config, ConfigWarning
from neoljax.storage.configs.reader import read_config


class Population(InteractiveRun):
    """A population that the caller evaluates: `ask` for the networks, and `tell` their fitness.

    Args:
        source: An `Experiment`, the path of a config file, the result of `read_config`, or a
            `neat.Config`.
        seed: The random seed. By default, that of the config, or 0.

    Attributes:
        best: The candidate with the highest fitness so far, or the lowest with `search.minimise`.
            None before the first `tell`.

    Raises:
        UsageError: If `source` or a setting is invalid, or the search has no generations.

    Examples:
        >>> from neoljax.tasks import Interface
        >>> population = Population(Experiment(Interface(inputs=2, outputs=1)))
        >>> for _ in range(3):
        ...     population.tell([net.activate([1, 0])[0] for net in population.ask()])
        >>> round(population.best.fitness)
        1
    """

    def __init__(self, source: object, seed: int | None = None) -> None:
        self._neat_config = source if hasattr(source, "genome_config") else None
        if self._neat_config:
            self._config = neat_python.translate_sections(neat_python.extract_sections(source))
            if self._config.settings.get("genome.continuous_time"):
                warnings.warn(
                    "The config selects continuous-time nodes and has no time step, so activate() "
                    "and exports use genome.time_step=1. For another, convert a genome with "
                    "nj.from_neat(genome, config, time_step=...).",
                    ConfigWarning,
                    stacklevel=2,
                )
        elif isinstance(source, str | os.PathLike):
            self._config = read_config(source)
        elif isinstance(source, Config | Experiment):
            self._config = source if isinstance(source, Config) else Config({})
        else:
            raise UsageError(
                f"source must be an Experiment, a config file or a neat.Config, not {source!r}."
            )
        if schedule := self._config.options.get("schedule"):
            raise UsageError(
                f"The config schedules {', '.join(schedule)}, which nj.Population does not follow. "
                "Remove [schedule], or use nj.evolve or nj.Schedule."
            )
        super().__init__(
            source if isinstance(source, Experiment) else self._config.experiment(),
            self._config.options.get("seed", 0) if seed is None else seed,
        )
        generation.check_generational(self.experiment)
        self._restore_metadata({"best": None})

    def _get_metadata(self) -> JsonDict:
        best = self.best and [self.best.key, self.best.generation, self.best.individual.genome]
        mapping = {"fitness_map": list(self._fitness_map)} if self._fitness_map else {}
        return {"best": best, "best_fitness": self.best and self.best.fitness} | mapping

    def _restore_metadata(self, metadata: JsonDict) -> None:
        self._candidates: list[Candidate] | None = None
        self.best: Candidate | None = None
        self._factory = NetworkFactory(self._cell)
        self._fitness_map = (
            AffineMap(*metadata["fitness_map"]) if "fitness_map" in metadata else None
        )
        if best := metadata["best"]:
            self.best = Candidate(best[0], best[1], best[2], self._factory)
            self.best.fitness = metadata["best_fitness"]

    @functools.cached_property
    def config(self) -> Any:
        """The fitness function's second argument: the `neat.Config`, or a compatible namespace."""
        if self._neat_config:
            return self._neat_config
        schema = self.experiment.schema
        genome_config = types.SimpleNamespace(
            num_inputs=schema.input_count,
            num_outputs=schema.output_count,
            input_keys=list(range(-1, -1 - schema.input_count, -1)),
            output_keys=list(range(schema.output_count)),
            feed_forward=not schema.is_recurrent,
            activation_defs=FunctionTable(self._factory.source, "activation"),
            aggregation_function_defs=FunctionTable(self._factory.source, "aggregation"),
        )
        return types.SimpleNamespace(genome_config=genome_config, pop_size=self._search.population)

    @property
    def archive(self) -> Archive | None:
        """The elites of a quality-diversity search, or None for another search."""
        elites = self._search.get_archive(self._state.search)
        return Archive.from_elites(self._cell, jax.device_get(elites)) if elites else None

    @property
    def pareto_front(self) -> ParetoFront | None:
        """The last told generation's non-dominated genomes, or None without several objectives."""
        front = self._extract_collection("pareto_front")
        return None if front is None else ParetoFront.from_collection(front)

    @property
    def novelty_archive(self) -> NoveltyArchive | None:
        """The genomes that novelty search archived, or None without the objective `novelty`."""
        archive = self._extract_collection("novelty_archive")
        return None if archive is None else NoveltyArchive.from_collection(archive)

    def _extract_collection(self, name: str) -> Collection | None:
        collections = self._search.get_collections(self.experiment.task, self._state.search)
        if name not in collections:
            return None
        genomes, fitness, is_present, columns = jax.device_get(collections[name])
        return Collection.from_genomes(
            self._cell, is_present, genomes, fitness, self.generation - 1, columns
        )

    def ask(self) -> list[Candidate]:
        """Return this generation's `search.population` candidates, the same ones until `tell`."""
        if self._candidates is None:
            genomes = serialize_genomes(generation.ask(self._state), self.experiment.schema)
            index = self.generation
            self._candidates = [
                Candidate(key, index, genome, self._factory)
                for key, genome in enumerate(genomes, 1 + index * len(genomes))
            ]
        return list(self._candidates)

    def tell(
        self,
        fitness: Iterable[float] | None = None,
        descriptors: np.ndarray | Sequence | None = None,
    ) -> None:
        """Create the next generation from the fitness of the candidates that `ask` returned.

        Args:
            fitness: One number per candidate, of any float64 magnitude and offset. By default,
                their `fitness` attributes. A value that is not finite ranks last.
            descriptors: An array with a row for each candidate, and a column for each axis of a
                quality-diversity search or each custom entry of `search.objectives`, followed by
                the other entries of `search.novelty.descriptors`.

        Raises:
            UsageError: If a fitness is missing, none is finite or a shape is wrong, or if
                `write_back` is set and only copies of the candidates have run.
        """
        candidates = self.ask()
        scores = (
            [candidate.fitness for candidate in candidates] if fitness is None else list(fitness)
        )
        if missing_count := sum(score is None for score in scores):
            raise UsageError(
                f"{missing_count} of the {len(candidates)} genomes have no fitness. "
                "Set `fitness` on each, or pass the values to `tell`."
            )
        values = np.asarray(scores, np.float64)
        experiment, outcome = self.experiment, Outcome.from_fitness(np.zeros(values.shape))
        if descriptors is not None:
            shape = len(candidates), len(experiment.descriptor_names)
            if np.shape(descriptors) != shape:
                raise UsageError(f"descriptors has shape {np.shape(descriptors)}. Give it {shape}.")
            experiment, columns = encode_descriptors(experiment, np.asarray(descriptors, float))
            outcome = outcome._replace(descriptors=columns)
        if self.experiment.write_back:
            if all(candidate.has_run_only_as_copy for candidate in candidates):
                raise UsageError(
                    "write_back=true passes on learned weights, but only copies of the genomes "
                    "have run, as in neat.ParallelEvaluator. Evaluate the genomes themselves in "
                    "this process, or set write_back=false."
                )
            learned = np.zeros(generation.ask(self._state).links.id.shape, np.float32)
            for row, weights in zip(
                learned, (candidate.weights for candidate in candidates), strict=True
            ):
                row[: len(weights)] = weights
            outcome = outcome._replace(learned_weights=learned)
        state, stats, self._fitness_map = tell_float64(
            experiment, self._state, outcome, values, self._fitness_map
        )
        for candidate, score in zip(candidates, scores, strict=True):
            candidate.fitness = float(score)  # type: ignore[arg-type]
        valid_candidates = itertools.compress(candidates, np.isfinite(values))
        select = min if self._search.minimizes_fitness else max
        self.best = select(
            [*filter(None, [self.best]), *valid_candidates],
            key=lambda candidate: candidate.fitness or 0,
        )
        self._candidates = None
        self._finish_generation(state, stats)

    def _compile_programs(self, state: RunState) -> None:
        # The state holds fitness in float64, which could overflow when `jit` converts it.
        state = jax.tree.map(
            lambda x: np.zeros_like(x, np.float32) if x.dtype == np.float64 else x, state
        )
        genomes = generation.ask(state)
        outcome = Outcome.from_fitness(np.zeros(self._search.population))
        outcome = outcome._replace(
            descriptors=(outcome.fitness,) * len(self.experiment.descriptor_names)
        )
        if self.experiment.write_back:
            outcome = outcome._replace(learned_weights=np.zeros(genomes.links.id.shape, np.float32))
        growth.needs_growth(self.experiment, generation.tell(self.experiment, state, outcome)[0])

    def run(
        self,
        fitness_function: Callable[[list[tuple[int, Candidate]], Any], object],
        n: int | None = None,
        *,
        progress: bool | None = None,
    ) -> Candidate:
        """Evolve for `n` more generations or to the config's threshold, as neat-python does.

        Args:
            fitness_function: Takes a list of `(key, candidate)` and `config`, and sets the
                `fitness` of each candidate.
            n: The maximum number of generations. By default, no limit.
            progress: Whether to show a progress bar. By default, only in a terminal.

        Returns:
            `best`.

        Raises:
            UsageError: If there is neither `n` nor a threshold, and as `tell` does.
        """
        target = self._config.options.get("target")
        if n is None and target is None:
            raise UsageError(
                "n=None and the config has no fitness threshold, so the run would never end. "
                "Pass a number of generations."
            )
        minimizes = self._search.minimizes_fitness
        criterion = "min" if minimizes else self._config.fitness_criterion
        iterations = itertools.count() if n is None else range(validate_number("n", n, int, 1))
        with tqdm(
            iterations, unit="gen", disable=None if progress is None else not progress
        ) as bar:
            for _ in bar:
                candidates = self.ask()
                fitness_function(
                    [(candidate.key, candidate) for candidate in candidates], self.config
                )
                self.tell()
                scores = np.array([candidate.fitness for candidate in candidates])
                statistic = getattr(np, criterion)(scores[np.isfinite(scores)])
                bar.set_postfix({criterion: f"{statistic:.5g}"}, refresh=False)
                if target is not None and (
                    statistic <= target if minimizes else statistic >= target
                ):
                    break
        for message in collect_warning_messages(self._cell.settings, self.history):
            warnings.warn(message, RunWarning, stacklevel=2)
        assert self.best
        return self.best

    def _format_setting_name(self, key: str) -> str:
        is_neat_python = self._config.preset == "neat-python"
        config_key = neat_python.CONFIG_KEY_BY_SETTING.get(key, key) if is_neat_python else key
        return key if key.endswith(config_key) else f"{key} ({config_key})"
