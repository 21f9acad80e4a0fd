"""Runs Gymnasium's control tasks and their JAX ports from the same random draws."""

import functools
import types
from time import perf_counter, process_time

import gymnasium
import jax
import numpy as np

import neoljax as nj
from neoljax.kernels.mapping import map_threads
from neoljax.kernels.simd import map_simd
from neoljax.tasks.hopper import HopperState

GYMNASIUM_IDS = {
    "lunarlander": "LunarLander-v3",
    "lunarlander-continuous": "LunarLanderContinuous-v3",
    "bipedalwalker": "BipedalWalker-v3",
}


class RecordingGenerator:
    """Replaces an environment's random generator, and records its uniform draws."""

    def __init__(self, seed):
        self.rng, self.draws = np.random.default_rng(seed), []
        self.integers = self.rng.integers

    def uniform(self, *arguments, **options):
        self.draws.append(self.rng.uniform(*arguments, **options))
        return self.draws[-1]


@jax.jit
def _create_initial_state(task, *draws):
    env_state = task.create_initial_state(*draws)
    return env_state, task.observe(env_state)


@jax.jit
def _step_with_draws(task, env_state, action, dispersion):
    if dispersion:
        env_state, reward, done = task.step_with_dispersion(env_state, action, *dispersion)
    else:
        env_state, reward, done = task.step(env_state, action, np.uint32(0))
    return env_state, task.observe(env_state), reward, done


class EnvPair:
    """A JAX task and its Gymnasium environment. `observations` holds both, the JAX one first."""

    def __init__(self, name, seed, *, without_ground=False):
        self.task = nj.tasks.create_task(name)
        self.env = gymnasium.make(GYMNASIUM_IDS[name]).unwrapped
        self.generator = self.env.np_random = RecordingGenerator(seed)
        self.is_walker = name == "bipedalwalker"
        if without_ground:
            generate_terrain = self.env._generate_terrain
            self.env._generate_terrain = lambda is_hardcore: (
                generate_terrain(is_hardcore),
                self._remove_ground(),
            )
        gymnasium_observation, _ = self.env.reset()
        if self.is_walker:
            draws = np.array(self.env.terrain_y) - 1000 * without_ground, self.generator.draws[-1]
        else:
            terrain_heights = [polygon[0][1] for polygon in self.env.sky_polys] + [
                self.env.sky_polys[-1][1][1]
            ]
            draws = terrain_heights, *self.generator.draws[1:3]
        self.env_state, jax_observation = _create_initial_state(self.task, *map(np.float32, draws))
        self.observations = np.array([jax_observation, gymnasium_observation])

    def _remove_ground(self):
        while self.env.terrain:
            self.env.world.DestroyBody(self.env.terrain.pop())

    def synchronize_state(self):
        """Copy the state of Gymnasium's walker to the JAX walker."""
        bodies = [self.env.hull, *self.env.legs]
        state = [(*b.worldCenter, b.angle, *b.linearVelocity, b.angularVelocity) for b in bodies]
        jax_bodies = self.env_state.bodies
        self.env_state = self.env_state._replace(
            bodies=jax_bodies._make((*np.float32(state).T, *jax_bodies[6:]))
        )

    def step(self, action):
        """Apply `action` to both, and return their rewards and termination flags."""
        gymnasium_observation, gymnasium_reward, terminated, *_ = self.env.step(action)
        dispersion = () if self.is_walker else tuple(np.float32(self.generator.draws[-2:]))
        action = tuple(action) if np.ndim(action) else np.int32(action)
        self.env_state, jax_observation, reward, done = _step_with_draws(
            self.task, self.env_state, action, dispersion
        )
        self.observations = np.array([jax_observation, gymnasium_observation])
        return (float(reward), gymnasium_reward), (bool(done), terminated)


def create_heuristic_controller(name):
    """Return Gymnasium's heuristic controller for the task `name`."""
    from gymnasium.envs.box2d.bipedal_walker import BipedalWalkerHeuristics  # needs Box2D
    from gymnasium.envs.box2d.lunar_lander import heuristic

    if name == "bipedalwalker":
        walker = BipedalWalkerHeuristics()
        walker.a = np.zeros(4)  # the class shares one array among its instances
        return walker.step_heuristic
    env = types.SimpleNamespace(unwrapped=types.SimpleNamespace(continuous="continuous" in name))
    return functools.partial(heuristic, env)


def converge_velocity_solver(env, step_count):
    """Give Box2D's velocity solver 5,000 iterations, instead of 180, for `step_count` steps."""
    world, iteration_counts = env.unwrapped.world, iter([5000] * step_count)
    step_world = world.Step
    world.Step = lambda time_step, velocity_iterations, position_iterations: step_world(
        time_step, next(iteration_counts, velocity_iterations), position_iterations
    )


def compute_gymnasium_returns(name, episode_count, converged_step_count=0):
    returns = np.zeros(episode_count)
    for seed in range(episode_count):
        env = gymnasium.make(GYMNASIUM_IDS[name], disable_env_checker=True)
        controller = create_heuristic_controller(name)
        observation, end_flags = env.reset(seed=seed)[0], [False]
        converge_velocity_solver(env, converged_step_count)
        while not any(end_flags):
            observation, reward, *end_flags, _ = env.step(controller(observation))
            returns[seed] += reward
    return returns


@jax.jit
def _reset_lanes(task, keys):
    env_state = task.reset(keys, 0)
    return env_state, task.observe(env_state)


@jax.jit
def _step_lanes(task, env_state, action, keys, step_index):
    action = tuple(action.T) if action.ndim > 1 else action
    env_state, reward, done = task.step(env_state, action, nj.random.fold(keys, step_index))
    return env_state, task.observe(env_state), reward, done


def compute_jax_returns(name, episode_count, **settings):
    """Return the heuristic's returns in JAX."""
    task, keys = (
        nj.tasks.create_task(name).replace(**settings),
        nj.random.fold(np.uint32(0), np.arange(episode_count)),
    )
    (env_state, observation) = _reset_lanes(task, keys)
    controllers = [create_heuristic_controller(name) for _ in range(episode_count)]
    is_discrete = isinstance(task.actions, nj.tasks.Discrete)
    actions = (
        np.zeros(episode_count, "i4")
        if is_discrete
        else np.zeros((episode_count, task.actions.size), "f4")
    )
    returns, is_active = np.zeros(episode_count), np.ones(episode_count, bool)
    for step_index in range(task.step_limit):
        observation = np.array(observation, float).T.tolist()
        for lane in np.flatnonzero(is_active):
            actions[lane] = controllers[lane](observation[lane])
        env_state, observation, reward, done = _step_lanes(
            task, env_state, actions, keys, step_index
        )
        returns += np.where(is_active, reward, 0)
        is_active &= ~np.asarray(done)
        if not is_active.any():
            break
    return returns


def measure_first_step_error(seed):
    """Return the walker's largest angle error after one step with a random action."""
    pair = EnvPair("bipedalwalker", seed)
    pair.env.action_space.seed(seed)
    pair.step(pair.env.action_space.sample())
    return np.ptp(pair.observations[:, [0, 4, 6, 9, 11]], axis=0).max()


def measure_flight_error(name, seed):
    """Return the largest observation error in 50 steps. The walker's terrain is removed."""
    pair = EnvPair(name, seed, without_ground=name == "bipedalwalker")
    pair.env.action_space.seed(seed)
    errors = []
    for _ in range(50):
        pair.step(pair.env.action_space.sample())
        errors.append(np.ptp(pair.observations, axis=0).max())
    return max(errors)


def measure_hopper_errors(episode_count):
    """Return the largest observation and reward errors, the equal terminations and step times."""
    task = nj.tasks.Hopper()
    env = gymnasium.make("Hopper-v5")
    max_errors = np.zeros(2)
    matching_end_count = 0
    step, seconds = jax.jit(task.step), []
    for seed in range(episode_count):
        env.reset(seed=seed)
        env.action_space.seed(seed)
        data, terminated, done = env.unwrapped.data, False, False
        env_state = HopperState(*np.float32([data.qpos, data.qvel, np.zeros(6)]))
        while not (terminated or done):
            observation, gymnasium_reward, terminated, *_ = env.step(
                action := env.action_space.sample()
            )
            start_time = perf_counter()
            env_state, reward, done = jax.device_get(step(env_state, tuple(action), np.uint32(0)))
            seconds.append(perf_counter() - start_time)
            errors = (
                np.abs(task.observe(env_state) - observation).max(),
                abs(reward - gymnasium_reward),
            )
            max_errors = np.maximum(max_errors, errors)
        matching_end_count += terminated == done
    return max_errors, matching_end_count, seconds


def measure_hopper_kernel_errors(episode_count, step_count=40):
    """Run random actions through a CPU kernel of 8 SIMD lanes, ignoring terminations.

    Returns:
        Each episode's largest observation error, and the kernel's steps per second of CPU time.
    """
    task, env = nj.tasks.Hopper(), gymnasium.make("Hopper-v5").unwrapped
    actions = np.float32(np.random.default_rng(0).uniform(-1, 1, (episode_count, step_count, 3)))
    starts, expected = [], []
    for seed, episode_actions in enumerate(actions):
        env.reset(seed=seed)
        starts.append(np.float32([env.data.qpos, env.data.qvel, np.zeros(6)]))
        expected.append([env.step(action)[0] for action in episode_actions])

    def run_episode(start, episode_actions):
        def take_step(state, action):
            state = task.step(state, action, np.uint32(0))[0]
            return state, task.observe(state)

        return jax.lax.scan(take_step, HopperState(*start), episode_actions)[1]

    blocks = [np.stack(np.split(np.array(x), 8), -1) for x in (starts, actions)]
    with jax.default_device("cpu"):
        kernel = jax.jit(map_threads(map_simd(run_episode), 0)).lower(*blocks).compile()
    start_time = process_time()
    observations = np.concatenate(np.unstack(np.asarray(kernel(*blocks)), axis=-1))
    speed = episode_count * step_count / (process_time() - start_time)
    return np.abs(observations - expected).max((1, 2)), speed
