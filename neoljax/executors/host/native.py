"""Compiles the agent's step for a worker as one native function, where XLA supports it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import PyTree

from neoljax.agents.base import Agent
from neoljax.base.tracing import iterate_equations
from neoljax.executors.compilation import describe_shapes
from neoljax.genome.genes import Genome
from neoljax.lifetime.host_episode import compute_host_actions
from neoljax.lifetime.spec import EvaluationSpec
from neoljax.rules import Rule
from neoljax.rules.features import Feature
from neoljax.rules.validation import apply_initial_update

COMPILER_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",  # library calls cannot occur inside one function
    "xla_cpu_prefer_vector_width": 512,
}

# XLA compiles these inside one function. Others, such as most scatters, sorts and library calls, it
# may reject or abort on, so they are not tried.
_NATIVE_PRIMITIVES = frozenset(
    """
    abs acos acosh add add_any and argmax argmin asin asinh atan atan2 atanh bitcast_convert_type
    broadcast_in_dim cbrt ceil clamp concatenate cond convert_element_type copy cos cosh cumsum
    custom_jvp_call custom_vjp_call custom_vmap_call div dot_general dynamic_slice
    dynamic_update_slice eq erf erf_inv exp exp2 expm1 floor gather ge gt integer_pow iota is_finite
    jit le log log1p logistic lt max min mul ne neg not optimization_barrier or pad platform_index
    pow random_bits random_fold_in random_split random_unwrap random_wrap reduce_and reduce_max
    reduce_min reduce_or reduce_prod reduce_sum rem reshape rev round rsqrt scan select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh slice split sqrt square squeeze stack
    stop_gradient sub tan tanh tile transpose unstack while xor
    """.split()  # noqa: SIM905
)
_PROBE_LANE_COUNT = 2  # one lane would bypass `vmap`, which changes the primitives


def _trace_user_code(spec: EvaluationSpec, genomes: Genome) -> PyTree:
    """Return the jaxpr of the rule and the activations, or for other agents of a step."""
    decoder, values = spec.decoder, np.zeros(_PROBE_LANE_COUNT, np.float32)

    def call_components(rule: Rule, values: jax.Array) -> object:
        activations = [function(values) for function in decoder.activations.functions]
        return apply_initial_update(rule, values), activations

    def compute_first_actions(agent: Agent) -> object:
        step_buffer = jnp.zeros((_PROBE_LANE_COUNT, agent.observations.size + 2))
        agent_state = agent.init_state(jnp.zeros(_PROBE_LANE_COUNT, jnp.uint32))
        return compute_host_actions(agent, agent_state, step_buffer)

    plain_features = {Feature.MODULATORY_NODES, Feature.REWIRING}
    if decoder.encoding.has_network and decoder.rule.required_features <= plain_features:
        return jax.make_jaxpr(call_components)(decoder.rule, values)
    agent = jax.eval_shape(
        lambda genomes: decoder.express_genomes(genomes, unroll_factor=1)[0],
        describe_shapes(genomes, None, _PROBE_LANE_COUNT),
    )
    return jax.make_jaxpr(compute_first_actions)(agent)


def find_unsupported_primitive(spec: EvaluationSpec, genomes: Genome) -> str | None:
    """Return a primitive that prevents compiling the step as one native function, or None."""
    for equation in iterate_equations(_trace_user_code(spec, genomes)):
        name = equation.primitive.name
        # XLA turns a scatter to one index, such as `x.at[2].set(y)`, into a slice.
        is_slice = (
            name in ("scatter", "scatter-add") and getattr(equation.invars[1].aval, "ndim", 0) == 1
        )
        if name not in _NATIVE_PRIMITIVES and not is_slice:
            return name
    return None


@functools.cache
def compile_as_single_function[R](function: Callable[..., R]) -> Callable[..., R]:
    """Mark `function` as one native function: XLA's dispatch costs more than a block's work."""

    @jax.jit
    def read_all_arguments(*arguments: object) -> tuple[R, object]:
        # XLA aborts the process if such a function leaves an argument unused, so read each.
        total = sum(x.ravel()[0].astype("f4") for x in jax.tree.leaves(arguments) if x.size)
        return function(*arguments), total

    def call_function(*arguments: object) -> R:
        results = read_all_arguments(*arguments)
        results = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
        return jax.lax.optimization_barrier(results)[0]

    return call_function
