"""Export of a network as a flax module with trainable parameters."""

import functools
from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from jaxtyping import Array, ArrayLike, PyTree

from neoljax.agents.flax_agent import get_module_parameters
from neoljax.agents.normalization import Normalization, detach_normalization
from neoljax.agents.policy import Policy
from neoljax.encodings import Encoding
from neoljax.encodings.flax_module import FixedTopologyEncoding
from neoljax.experiment.individual import Individual, express_genome
from neoljax.genome.genes import Genes
from neoljax.storage.networks.graphs import to_direct_encoding


class GenomeModule(nn.Module):
    """A network whose parameters are each connection's `weight` and each node's `bias`.

    Continuous-time nodes add the parameter `time_constant`. Calling the module computes the first
    step of a lifetime. For a recurrent or plastic network, pass the state from `birth` through
    `step`.
    """

    network: Individual

    def setup(self) -> None:
        genome = jax.tree.map(jnp.asarray, self.network.to_arrays())

        def make_trainable[G: Genes](genes: G, name: str) -> G:
            values = self.param(name, lambda _: genes.attributes[name])
            return replace(genes, attributes=genes.attributes | {name: values})

        genome = replace(
            genome,
            nodes=make_trainable(genome.nodes, "bias"),
            links=make_trainable(genome.links, "weight"),
        )
        experiment = self.network.cell.require_experiment()
        if experiment.genome.continuous_time:
            genome = replace(genome, nodes=make_trainable(genome.nodes, "time_constant"))
        policy = express_genome(experiment.evaluation_spec.decoder, genome)[0]
        agent = policy.agent.make_differentiable()
        self.policy = Policy(agent, experiment.task.codec)

    def __call__(self, inputs: ArrayLike) -> Array:
        """Return the outputs `[..., outputs]` for `inputs` of shape `[..., inputs]`."""
        return self.policy(inputs)

    def birth(self) -> PyTree:
        """Return the agent state at the start of a lifetime."""
        return self.policy.init()

    def step(
        self, state: PyTree, observation: ArrayLike, reward: ArrayLike = 0.0
    ) -> tuple[PyTree, Array]:
        """Advance the network by one step.

        Args:
            state: The result of `birth`, or the state from the previous `step`.
            observation: One observation of the task.
            reward: The scalar reward for the previous action.

        Returns:
            The next state and the action.
        """
        return self.policy.step(state, observation, reward)


class NormalizedModule(nn.Module):
    """Normalizes observations and passes them to `module`. Its variables are those of `module`.

    Attributes:
        normalization: The offset, the gain and the limit of each input, as tuples of floats.
    """

    module: nn.Module
    normalization: tuple[tuple[float, ...], ...]

    def setup(self) -> None:
        nn.share_scope(self, self.module)

    def __call__(self, observations: ArrayLike) -> Array:
        """Return the outputs of `module` for `observations` of shape `[..., inputs]`."""
        values = jnp.asarray(observations, jnp.float32)
        fields = (jnp.array(x, jnp.float32, ndmin=values.ndim) for x in self.normalization)
        return self.module(Normalization(*fields).normalize_values(values))


@functools.singledispatch
def _build_module(encoding: Encoding, network: Individual) -> tuple[nn.Module, PyTree]:
    module = GenomeModule(to_direct_encoding(network))
    return module, module.init(jax.random.key(0), method="birth")


@_build_module.register
def _get_encoded_module(
    encoding: FixedTopologyEncoding, network: Individual
) -> tuple[nn.Module, PyTree]:
    genome, normalization = detach_normalization(network.to_arrays())
    parameters = get_module_parameters(jax.tree.map(jnp.asarray, genome.global_genes))
    variables = {"params": traverse_util.unflatten_dict(parameters, sep="/")}
    module = encoding.get_module(network.genome["num_outputs"])[0]
    if normalization:
        module = NormalizedModule(module, tuple(tuple(x.tolist()) for x in normalization))
    return module, variables


def as_flax(network: Individual) -> tuple[nn.Module, PyTree]:
    """Convert a network to a `flax.linen` module.

    Args:
        network: An evolved network, such as `run.champion`.

    Returns:
        The module and its variables, with the inherited weights. For the `mlp` and `Flax` encodings
        it is the encoding's module, without the plasticity rule, inside a `NormalizedModule` if the
        network has a running normalization. Otherwise it is a `GenomeModule`.

    Raises:
        UsageError: If the network has no equivalent graph of nodes and connections, or its custom
            code is unavailable or has changed.
    """
    return _build_module(network.cell.get_unchanged_experiment().encoding, network)
