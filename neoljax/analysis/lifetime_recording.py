"""Records every step of a lifetime as labelled NumPy arrays."""

import dataclasses
import itertools
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from neoljax.agents.base import Agent, AgentState
from neoljax.agents.probed_agent import ProbedAgent, StepSignals
from neoljax.analysis.activity import NODE_ID_ATTRIBUTE, ActivityReader, create_activity_reader
from neoljax.base.display import format_call, format_html_table
from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.base.platforms import get_default_platform
from neoljax.base.precision import with_single_precision
from neoljax.base.tracing import wrap_user_errors
from neoljax.encodings import Decoder
from neoljax.executors.base import DeviceSpec
from neoljax.executors.host.executor import run_python_loop
from neoljax.executors.registry import select_executor
from neoljax.experiment.individual import apply_terminal_update
from neoljax.genome.genes import Genome
from neoljax.interactive.matches import resolve_players, stack_genomes
from neoljax.interactive.networks import (
    MAX_LIFETIMES,
    build_evaluation_spec,
    create_scoring_seeds,
    resolve_network,
)
from neoljax.kernels.rows import run_as_thread
from neoljax.lifetime.episode import EpisodeResult, EpisodeStart
from neoljax.lifetime.lifetime import run_lifetime
from neoljax.lifetime.spec import EpisodeSeeds, EvaluationSpec, LifetimeConfig
from neoljax.lifetime.trajectory import iterate_episode, jit_start_episode
from neoljax.storage.networks.dot import get_node_label
from neoljax.tasks import get_task_name

if TYPE_CHECKING:
    import pandas as pd

MAX_WEIGHT_VALUES = 2**28  # 1 GiB, and as much again while the rows are stacked


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LifetimeRecording:
    """One lifetime, with a row for each step of its episodes, in order.

    In row `t` the network has `weights[t]`, receives `observations[t]`, computes `activations[t]`,
    takes `actions[t]` and earns `rewards[t]`.

    Attributes:
        fitness: The fitness of the lifetime.
        episode_returns: The sum of the rewards of each episode, of shape `(episodes,)`.
        episode_indices: The episode of each row, from 0.
        step_indices: The step of each row within its episode, from 0.
        observations: The task's observations before any scaling, of shape `(steps, observations)`.
        actions: Shape `(steps,)` for `Discrete` actions, and `(steps, actions)` for `Box`.
        rewards: Shape `(steps,)`.
        activations: The scaled inputs, the hidden nodes that reach an output, and the outputs, of
            shape `(steps, nodes)`. The rules `pha` and `dqn` and the mushroom body record no
            hidden nodes.
        node_labels: The label of each column of `activations`: `i0` for an input, `h7` for the
            hidden node with id 7, `o0` for an output, or `layers_0[3]` in a flax module.
        weights: The weights before each step, of shape `(steps, weights)`. A link that rewiring
            adds or prunes is 0 while it is absent. Read-only if the weights never change.
        weight_labels: The label of each column of `weights`: `i0->h7` for a link that reaches an
            output, or `layers_0/kernel[0,3]` for an entry of a parameter array.
        final_weights: The weights at the end of the last episode, of shape `(weights,)`.
    """

    fitness: float
    episode_returns: np.ndarray
    episode_indices: np.ndarray
    step_indices: np.ndarray
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    activations: np.ndarray
    node_labels: tuple[str, ...]
    weights: np.ndarray
    weight_labels: tuple[str, ...]
    final_weights: np.ndarray

    @property
    def table(self) -> "pd.DataFrame":
        """The arrays, indexed by `episode` and `step`, with columns by array name and label."""
        import pandas as pd  # slow to import

        index = pd.MultiIndex.from_arrays(
            [self.episode_indices, self.step_indices], names=["episode", "step"]
        )
        labels = {
            "observations": None,
            "actions": [""] if self.actions.ndim == 1 else None,
            "rewards": [""],
            "activations": self.node_labels,
            "weights": self.weight_labels,
        }
        frames = {name: pd.DataFrame(getattr(self, name), index, x) for name, x in labels.items()}
        return pd.concat(frames, axis=1)

    def _summarize_fields(self) -> dict[str, object]:
        names = "observations", "actions", "rewards", "activations", "weights"
        shapes = {name: getattr(self, name).shape for name in names}
        return {"fitness": self.fitness, "episodes": len(self.episode_returns)} | shapes

    def __repr__(self) -> str:
        return format_call("LifetimeRecording", self._summarize_fields())

    def _repr_html_(self) -> str:
        return format_html_table("LifetimeRecording", self._summarize_fields())


class _Row(NamedTuple):
    episode_index: int
    step_index: int
    observation: np.ndarray
    action: np.ndarray
    reward: np.float32
    activations: np.ndarray


@jax.jit
@run_as_thread
def _express_with_node_ids(decoder: Decoder, genomes: Genome) -> Agent:
    nodes = genomes.nodes
    nodes = dataclasses.replace(nodes, attributes=nodes.attributes | {NODE_ID_ATTRIBUTE: nodes.id})
    return decoder.express_genomes(dataclasses.replace(genomes, nodes=nodes), unroll_factor=1)[0]


def _configure_kernels(spec: EvaluationSpec, genomes: Genome) -> AbstractContextManager[object]:
    """Return a context in which steps are kernels if `score` runs one, so that both round alike."""
    executor = select_executor("auto", spec, genomes, DeviceSpec(get_default_platform())).executor
    return executor.configure_reproduction() if executor.is_traceable else nullcontext()


class _Recorder:
    """Supplies `run_lifetime` with an episode runner that keeps each step of the first lane."""

    def __init__(self, seeds: EpisodeSeeds, *, records_weights: bool) -> None:
        self._seeds, self._records_weights = seeds, records_weights
        self._reader: ActivityReader | None = None
        self._rows: list[_Row] = []
        self._weight_rows: list[np.ndarray] = []
        self._weights_change = False
        self._results: list[EpisodeResult] = []

    def run_episode(
        self, agent: Agent, config: LifetimeConfig, start: EpisodeStart
    ) -> EpisodeResult:
        """Run and record one episode."""
        if not self._results or not config.keeps_state_between_episodes(agent.rule):
            # `start` is the same, but its initial agent state was not rounded as in a kernel.
            start = jit_start_episode(agent, config, self._seeds, len(self._results))
        reader = self._reader = self._reader or create_activity_reader(agent, start.agent_state)
        signals = StepSignals.create_zeros(agent, start.key.size)
        start = start._replace(agent_state=(start.agent_state, signals))
        snapshots = iterate_episode(ProbedAgent.from_agent(agent, ()), config.task, start)
        for step_index, (before, after) in enumerate(itertools.pairwise(snapshots)):
            if not before.is_alive[0]:  # the other agents of a shared environment continue
                continue
            (state, _), (next_state, signals) = before.agent_state, after.agent_state
            observation, inputs, outputs, action = (np.asarray(x)[..., 0] for x in signals)
            hidden = reader.read_hidden(state, next_state, inputs)
            self._rows.append(
                _Row(
                    len(self._results),
                    step_index,
                    observation.copy(),
                    action.copy(),
                    after.reward[0],
                    np.concatenate([inputs, hidden, outputs]),
                )
            )
            if self._records_weights:
                self._append_weights(reader.read_weights(state))
        result = after.get_result()
        self._results.append(result._replace(agent_state=result.agent_state[0]))
        return self._results[-1]

    def _append_weights(self, weights: np.ndarray) -> None:
        """Append a row. Until a weight changes, all rows are one array."""
        rows = self._weight_rows
        if rows and not self._weights_change:
            self._weights_change = not np.array_equal(weights, rows[0])
            weights = weights if self._weights_change else rows[0]
        rows.append(weights)
        if self._weights_change and len(rows) * weights.size > MAX_WEIGHT_VALUES:
            raise UsageError(
                f"{weights.size:,} weights in {len(rows):,} steps exceed the limit of "
                f"{MAX_WEIGHT_VALUES:,} recorded values. Pass weights=False, or shorten the "
                "lifetime with network.with_settings."
            )

    def _get_final_state(self, agent: Agent) -> AgentState:
        state, transition = self._results[-1].agent_state, self._results[-1].last_transition
        return apply_terminal_update(agent, state, *transition) if transition else state

    def _collect_weights(self, agent: Agent) -> tuple[np.ndarray, tuple[str, ...], np.ndarray]:
        """Return the weights by step, their labels and their final values."""
        assert self._reader
        if not self._records_weights:
            return np.zeros((len(self._rows), 0), np.float32), (), np.zeros(0, np.float32)
        rows, final = self._weight_rows, self._reader.read_weights(self._get_final_state(agent))
        weights = np.stack(rows if self._weights_change else rows[:1])
        is_kept = self._reader.is_connected | weights.any(0) | (final != 0)
        weights = weights if is_kept.all() else weights[:, is_kept]
        if not self._weights_change:
            weights = np.broadcast_to(weights, (len(rows), weights.shape[1]))
        labels = tuple(itertools.compress(self._reader.weight_labels, is_kept))
        return weights, labels, final[is_kept]

    def create_recording(self, agent: Agent, fitness: float) -> LifetimeRecording:
        """Stack the rows of all episodes."""
        assert self._reader
        output_count = agent.actions.size
        node_labels = (
            *(get_node_label(-1 - index, output_count) for index in range(agent.observations.size)),
            *self._reader.hidden_labels,
            *(get_node_label(index, output_count) for index in range(output_count)),
        )
        episodes, steps, observations, actions, rewards, activations = map(
            np.array, zip(*self._rows, strict=True)
        )
        weights, weight_labels, final_weights = self._collect_weights(agent)
        return LifetimeRecording(
            fitness=fitness,
            episode_returns=np.array([np.asarray(x.episode_return)[0] for x in self._results]),
            episode_indices=episodes,
            step_indices=steps,
            observations=observations,
            actions=actions,
            rewards=rewards,
            activations=activations,
            node_labels=node_labels,
            weights=weights,
            weight_labels=weight_labels,
            final_weights=final_weights,
        )


@with_single_precision
def record_lifetime(
    network: object,
    task: object = None,
    *,
    lifetime: int = 0,
    seed: int = 0,
    weights: bool = True,
) -> LifetimeRecording:
    """Record the observations, actions, rewards, activations and weights of one lifetime.

    It has the episodes of `score(network, task, seed=seed)[lifetime]`. In a shared environment the
    network plays its copies, as in `score_match`, and the first agent is recorded.

    Args:
        network: As for `score`. For a shared environment, also a list of one for each agent.
        task: As for `score`.
        lifetime: The index of the lifetime.
        seed: The random seed of the episodes.
        weights: Whether to record the weights. If not, their arrays have no columns.

    Returns:
        The arrays, with a row for each step.

    Raises:
        UsageError: If the task has no episodes, the network does not fit it, or changing weights
            would take more than 1 GiB.
    """
    players = resolve_players(network) if isinstance(network, list | tuple) else []
    players = players or [resolve_network(network)]
    lifetime = validate_number("lifetime", lifetime, int, 0, MAX_LIFETIMES - 1)
    if not isinstance(weights, bool):
        raise UsageError(f"weights must be True or False, not {weights!r:.60}.")
    spec = build_evaluation_spec(players[0], task)
    config = dataclasses.replace(spec.lifetime, recorded_inputs=())
    if config.task.execution_mode not in ("jax", "host"):
        raise UsageError(
            f"task={get_task_name(config.task)} has no episodes to record. Pass a task that has "
            "them, or load the network with parts=[...] if its task is custom."
        )
    lane_count = config.task.agents_per_env or 1
    if len(players) not in (1, lane_count):
        raise UsageError(
            f"network has {len(players)} entries, but task={get_task_name(config.task)} has "
            f"agents_per_env={config.task.agents_per_env}. Pass one for each agent."
        )
    seeds = create_scoring_seeds(seed, np.full(lane_count, lifetime))
    genomes = stack_genomes(players, spec)[np.arange(lane_count) % len(players)]
    recorder = _Recorder(seeds, records_weights=weights)
    with _configure_kernels(spec, genomes), wrap_user_errors("Recording"):
        agent = _express_with_node_ids(spec.decoder, genomes)
        outcome = run_lifetime(agent, config, seeds, recorder.run_episode, run_python_loop)
    return recorder.create_recording(agent, float(outcome.fitness[0]))
