"""Q-learning within a lifetime, against finite differences and tasks with known solutions."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neoljax as nj
from neoljax.encodings.hyperneat.base import SubstrateTables, build_substrate_agent
from neoljax.experiment.plan import Cell
from neoljax.lifetime.lifetime import run_lifetime
from neoljax.lifetime.spec import EpisodeSeeds, LifetimeConfig
from neoljax.rules import DQN, PHA
from tests.helpers import list_genome_dicts

KEYS = nj.random.fold(np.uint32(0), np.arange(256))
VALUE_ARMS = ("self", "extrinsic", "random", "zero", "zero-reward")


def create_agent(rule, lane_count, hidden_count=16, recurrent_stdev=0.0):
    """Return networks of 2 inputs and 2 outputs, fully connected except for input weight [0, 0]."""
    rng = np.random.default_rng(0)
    weight = np.zeros((hidden_count + 2, hidden_count + 4, lane_count), np.float32)
    from_hidden = weight[:, 2:-2]
    weight[:-2, :2] = rng.normal(size=(hidden_count, 2, lane_count))
    from_hidden[:-2] = rng.normal(0, recurrent_stdev, (hidden_count, hidden_count, lane_count))
    from_hidden[-2:] = rng.normal(0, 0.1 + recurrent_stdev, (2, hidden_count, lane_count))
    weight[0, 0] = 0
    tables = SubstrateTables(
        connections={"weight": weight, "present": np.float32(weight != 0)},
        nodes={"bias": 0 * weight[:, 0]},
        row_widths=np.zeros(hidden_count + 2),
        coordinates=None,
    )
    task = nj.tasks.Interface(nj.tasks.Box.create_unbounded(2), nj.tasks.Discrete(2))
    decoder = nj.Experiment(task, rule, encoding="hyperneat").evaluation_spec.decoder
    return build_substrate_agent(decoder, tables, {}, "tanh", 1)


@jax.jit
def train_on_cue(agent, reward):
    """Run one-step episodes that return `reward` if the action equals the cue, else `-reward`."""

    def run_episode(state, episode_index):
        cue = nj.random.integer(nj.random.fold(KEYS, episode_index), 2)
        observation = jnp.stack([1.0 - cue, 1.0 * cue])
        state, action, _ = agent.step(agent.reset(state), observation, 0.0 * cue, cue >= 0)
        if agent.has_terminal_update:
            state = agent.apply_terminal_update(
                state, observation, jnp.where(action == cue, reward, -reward), cue >= 0
            )
        return state, action == cue

    state, is_correct = jax.lax.scan(run_episode, agent.init_state(KEYS), jnp.arange(400))
    return agent.get_learned_weights(state), is_correct[-100:].mean()


def flatten_tree(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


CUE_CASES = [
    (PHA, "predictive"),
    *((rule_class, arm) for rule_class in (PHA, DQN) for arm in ("none", *VALUE_ARMS[:4])),
]


@pytest.mark.parametrize(
    ("rule_class", "arm"),
    [
        pytest.param(*x, marks=() if x == (DQN, "extrinsic") else pytest.mark.slow)
        for x in CUE_CASES
    ],
)
def test_only_extrinsic_arm_learns_cue_and_depends_on_reward(rule_class, arm):
    agent = create_agent(rule_class(arm=arm), 256)
    weights, accuracy = jax.device_get(train_on_cue(agent, 1.0))
    assert accuracy >= 0.9 if arm == "extrinsic" else 0.4 <= accuracy <= 0.6
    learned, with_negated_reward, initial = map(
        flatten_tree, (weights, train_on_cue(agent, -1.0)[0], agent.get_initial_weights())
    )
    assert np.array_equal(learned, with_negated_reward) == (arm != "extrinsic")
    assert np.array_equal(learned, initial) == (arm == "none")
    assert not weights["input"]["kernel"][0, 0].any()


def test_target_of_each_arm_matches_closed_form():
    actual = [
        PHA(arm=arm, reward_scale=0.1).prepare_for_agent().target(0.5, 2.0, -0.5, 0.2)
        for arm in VALUE_ARMS
    ]
    assert actual == pytest.approx([0.23, 0.38, 0.13, 0, 0.18])


def apply_softsign(z):
    return z / (1 + np.abs(z))


def estimate_gradient(compute_loss, weights):
    """Return the central finite differences of `compute_loss`, in the order of `flatten_tree`."""
    leaves, structure = jax.tree.flatten(weights)
    vector, offsets = flatten_tree(weights), np.cumsum([leaf.size for leaf in leaves])

    def evaluate_vector(values):
        pairs = zip(np.split(values, offsets[:-1]), leaves, strict=True)
        return compute_loss(structure.unflatten([x.reshape(leaf.shape) for x, leaf in pairs]))

    return np.array(
        [
            (evaluate_vector(vector + delta) - evaluate_vector(vector - delta)) / 2e-6
            for delta in 1e-6 * np.eye(vector.size)
        ]
    )


@functools.partial(jax.jit, static_argnames="step_count")
def run_steps(agent, observations, rewards, terminated, step_count):
    """Return the states before and after the terminal update, and the actions."""
    state, actions = agent.init_state(KEYS[:1]), []
    for time in range(step_count):
        state, action, _ = agent.step(state, observations[time], rewards[time], jnp.ones(1, bool))
        actions.append(action[0])
    final_state = agent.apply_terminal_update(
        state, observations[step_count], rewards[step_count], terminated
    )
    return state, final_state, jnp.stack(actions)


@pytest.mark.parametrize("terminated", [False, True])
@pytest.mark.parametrize(
    ("rule_class", "arm"),
    [*((x, arm) for x in (PHA, DQN) for arm in ("self", "extrinsic")), (PHA, "predictive")],
)
def test_weight_update_matches_finite_differences_with_constant_target(rule_class, arm, terminated):
    rng, step_count = np.random.default_rng(1), 3 if rule_class is PHA else 1
    rule = PHA(arm=arm, update_chance=0.6) if rule_class is PHA else DQN(arm=arm, batch=1)
    agent = create_agent(rule, 1, 3, 0.8)
    observations, rewards = rng.normal(size=(4, 2, 1)), 5 * rng.normal(size=(4, 1))
    state, final_state, actions = jax.device_get(
        run_steps(agent, observations, rewards, np.array([terminated]), step_count)
    )
    old_weights, new_weights = jax.tree.map(
        lambda x: x[..., 0].astype(float), (state.weights, final_state.weights)
    )
    if rule_class is PHA:
        last_transition = agent._create_transition(state, observations[step_count], 0)
        gates = [*state.window.gates[:step_count, :, 0], np.asarray(last_transition.gates)[:, 0]]

    def run_forward_pass(weights):
        hidden_state, rows = np.zeros(3), []
        for time in range(step_count + 1):
            z = weights["input"]["kernel"] @ observations[time, :, 0] + weights["input"]["bias"]
            if rule_class is DQN:
                hidden_state = apply_softsign(z)
            else:
                z = z + weights["recurrent"]["kernel"] @ hidden_state
                hidden_state = np.where(gates[time], apply_softsign(z), hidden_state)
            head = weights["forecast" if arm == "predictive" else "values"]
            rows.append(head["kernel"] @ hidden_state + head["bias"])
        is_bounded = rule_class is PHA and arm != "predictive"
        return apply_softsign(np.array(rows)) if is_bounded else np.array(rows)

    max_values = run_forward_pass(old_weights).max(1)
    reward_term = rewards[1 : step_count + 1, 0] if arm == "extrinsic" else max_values[:-1] / 10
    target = reward_term + 0.9 * max_values[1:] * np.append(np.ones(step_count - 1), not terminated)

    def compute_loss(weights):
        outputs = run_forward_pass(weights)
        if arm == "predictive":
            return np.square(outputs[:-1] - observations[1:, :, 0]).mean() / 2
        return np.square(outputs[np.arange(step_count), actions] - target).mean() / 2

    is_trainable = jax.tree.map_with_path(
        lambda path, x: (x != 0) | (path[1].key == "bias") | (path[0].key == "forecast"),
        old_weights,
    )
    gradient = estimate_gradient(compute_loss, old_weights) * flatten_tree(is_trainable)
    expected = -0.05 * gradient / max(1, np.linalg.norm(gradient))
    actual = flatten_tree(new_weights) - flatten_tree(old_weights)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_predictive_arm_reduces_error_on_periodic_sequence():
    agent = create_agent(PHA(arm="predictive", update_chance=1.0), 1, 8)

    def step_agent(state, time):
        observation = jnp.stack([time % 2, 1 - time % 2])[:, None] * 1.0
        head = state.weights["forecast"]
        prediction = (head["kernel"] * state.hidden_state[None]).sum(1) + head["bias"]
        state = agent.compute_outputs(state, observation, jnp.zeros(1), jnp.ones(1, bool))[0]
        return state, jnp.square(prediction - observation).mean()

    run_sequence = jax.jit(
        lambda: jax.lax.scan(step_agent, agent.init_state(KEYS[:1]), jnp.arange(1000))[1]
    )
    errors = np.asarray(run_sequence())
    assert errors[-10:].mean() < errors[:10].mean() / 50


def test_replay_buffer_is_independent_of_other_lanes():
    task = nj.tasks.CartPoleSteps()
    agent = replace(create_agent(DQN(buffer=20, batch=4), 6), observations=task.observations)
    config, lifetime_index = LifetimeConfig(task, 3, False), np.zeros(6, np.int32)
    all_lanes, one_lane = (
        jax.device_get(
            jax.jit(run_lifetime)(agent, config, EpisodeSeeds(KEYS[:6], lifetime_index, is_active))
        )
        for is_active in (np.ones(6, bool), np.arange(6) == 1)
    )
    assert len(set(all_lanes.steps.tolist())) > 3
    assert (all_lanes.fitness == all_lanes.steps).all()
    assert all_lanes.max_weight_change[1] == one_lane.max_weight_change[1]
    assert all_lanes.metrics[0][1] == one_lane.metrics[0][1]


@pytest.mark.slow
def test_only_recurrent_agent_solves_cue_maze_on_test_episodes():
    settings = {"task": "cue-tmaze", "rule.arm": "none"}
    sweep = nj.sweep(
        settings, {"rule": ["pha", "dqn"]}, preset="self-reward", seeds=3, generations=50
    )
    pha, dqn = (rows for _, rows in sweep.table.groupby("rule", sort=False))
    assert pha["fresh_fitness"].median() >= 25
    assert dqn["fresh_fitness"].abs().max() <= 4 < 10 < dqn["best_fitness"].min()
    assert not sweep.history["weight_change"].any()
    assert 0 < sweep.runs[0].history["max_q"].max() < 1


@pytest.mark.slow
def test_es_hyperneat_without_learning_solves_mountain_car():
    settings = {"task": "mountaincar-saved", "rule": "dqn", "rule.arm": "none"}
    table = nj.sweep(settings, [{}], preset="self-reward", seeds=3, generations=50).table
    assert table["fresh_fitness"].median() >= 150


@pytest.mark.slow
def test_terminal_update_in_gymnasium_matches_manual_episode_loop():
    experiment = nj.configure(
        {
            "task": "gymnasium:CartPole-v1",
            "rule": "pha",
            "search.population": 2,
            "encoding": "hyperneat",
            "encoding.width": 3,
            "encoding.threshold": 0,
            "episodes": 2,
        }
    )
    state = nj.init(experiment)
    outcome = nj.evaluate(experiment, state)
    genome = list_genome_dicts(nj.ask(state), experiment.schema)[0]
    policy = nj.Individual(Cell.from_experiment(experiment), genome, 0, 0.0).start()
    env, initial_weights, expected = experiment.task.factory(), policy.weights, 0
    keys = [nj.random.fold(state.episode_keys.training, index) for index in range(2)]
    policy._agent_state = policy._policy.init(keys[0])
    for key in keys:
        policy.reset()
        observation = env.reset(seed=int(nj.random.fold(key, "reset")))[0]
        reward, terminated = 0.0, False
        while not terminated:
            observation, reward, terminated, _, _ = env.step(policy.act(observation, reward))
        policy.end(observation, reward)
        expected = max(expected, np.abs(policy.weights - initial_weights).max())
    assert outcome.max_weight_change[0] == pytest.approx(expected, rel=1e-4)
