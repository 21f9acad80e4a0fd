"""A network that learns by gradient ascent on each step's reward."""

from dataclasses import replace
from typing import cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from neoljax.agents.base import EnvStep
from neoljax.agents.network_agent import NetworkAgent, NetworkAgentState
from neoljax.rules import ProjectedGradient, Static


class GradientAgent(NetworkAgent):
    """Differentiates the reward through the task's step."""

    rule: ProjectedGradient

    def run_env_step(
        self, state: NetworkAgentState, is_alive: Array, env_step: EnvStep
    ) -> tuple[NetworkAgentState, Array, PyTree]:
        """Run `env_step` with constant weights, then update them by the gradient of its reward."""
        static_agent = replace(cast(NetworkAgent, self.make_differentiable()), rule=Static())
        synapses, weight = state[1], state[1]["weight"]

        def compute_loss(weight: Array) -> tuple[Array, PyTree]:
            results = env_step(static_agent, (state[0], {"weight": weight}))
            return -results[1].sum(), results

        gradient, ((values, _), reward, auxiliary) = jax.grad(compute_loss, has_aux=True)(weight)
        is_plastic = (self.network.connections["present"] > 0) & is_alive[None, None]
        weight = jnp.where(is_plastic, self.rule.apply_gradient(weight, gradient), weight)
        return (values, synapses | {"weight": weight}), reward, auxiliary
