"""An exported ONNX model, run by ONNX Runtime, computes what the JAX network does."""

import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from jax import lax

import neoljax as nj
from neoljax.cli.main import main
from neoljax.kernels.ir import flatten_jaxpr
from neoljax.network import activations
from neoljax.network.aggregations import AGGREGATIONS
from neoljax.storage.networks.onnx_decompositions import ONNX_DECOMPOSITIONS
from neoljax.storage.networks.onnx_graph import GraphBuilder, describe_tensor
from tests.storage.random_networks import add_normalization, make_random_network
from tests.storage.test_deployment import SpacesEnv, load_export

slow = pytest.mark.slow
WIDE_TASK = nj.tasks.Interface(nj.tasks.Box([-20] * 400, [20] * 400), nj.tasks.Discrete(20))


class ConvolutionalPolicy(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        x = nn.Conv(3, (2, 3), strides=(1, 2))(inputs.reshape(20, 10, 2))
        x = nn.avg_pool(nn.max_pool(nn.gelu(x), (2, 2), padding="SAME"), (4, 2), (4, 2))
        return nn.Dense(20)(nn.LayerNorm()(x.ravel()))


class TraceRule(nj.rules.Rule):
    """A user's rule with a trace."""

    keeps_trace = True

    def update(self, synapse):
        trace = 0.8 * synapse.trace + jnp.sign(synapse.pre) * jax.nn.softplus(synapse.post)
        return synapse.weight + 0.01 * synapse.reward * trace, trace


def create_session(model):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def assert_equal_over_100_steps(network, tmp_path, *, reset_step=None):
    """Compare the outputs and actions with those of `start()`, and return the input shapes."""
    session = create_session(nj.export(network, tmp_path / "network.onnx").read_bytes())
    shapes = {x.name: x.shape for x in session.get_inputs()}
    policy, rng = network.start(), np.random.default_rng(1)
    initial_weights, state = policy.weights, np.zeros(shapes.get("state", 0), np.float32)
    rows = []
    for step in range(100):
        observation = rng.uniform(-1, 1, shapes["observation"]).astype(np.float32)
        reward, is_reset = rng.normal(), step == reset_step
        feeds = {
            "observation": observation,
            "reward": [reward],
            "state": state,
            "new_episode": [is_reset],
        }
        action, outputs, *next_state = session.run(None, {name: feeds[name] for name in shapes})
        (state,) = next_state or (state,)
        if is_reset:
            policy.reset()
        np.testing.assert_allclose(action, policy.act(observation, reward), atol=1e-4, rtol=0)
        np.testing.assert_allclose(outputs, policy.outputs, atol=1e-4, rtol=0)
        rows.append(outputs)
    assert np.std(rows, 0).max() > 0.01  # the outputs are not saturated
    assert (policy.weights != initial_weights).any() == ("reward" in shapes)
    return shapes


def test_recurrent_plastic_network_matches_jax_across_episodes(tmp_path):
    settings = {"rule": TraceRule(), "write_back": True, "genome.recurrent": True}
    settings |= {"genome.bias_input": True, "genome.squash_outputs": True}
    network = add_normalization(make_random_network(settings))
    shapes = assert_equal_over_100_steps(network, tmp_path, reset_step=50)
    assert list(shapes) == ["observation", "reward", "state", "new_episode"]


def test_every_aggregation_matches_jax_without_state(tmp_path):
    settings = {"genome.aggregations": ",".join(AGGREGATIONS), "genome.preactivation_limit": 0.8}
    network = make_random_network(
        settings | {"genome.activations": "tanh,relu,sigmoid"}, hidden_count=12
    )
    assert assert_equal_over_100_steps(network, tmp_path) == {"observation": [3]}


@pytest.mark.parametrize(
    "settings",
    [
        {"genome.continuous_time": True},
        {"rule": "modulated"},
        *(
            pytest.param(settings, marks=slow)
            for settings in (
                *({"rule": name} for name in ("hebb", "oja", "bcm", "plain-hebb", "bounded")),
                {"rule": "oja", "rule.evolve_rate": True, "genome.continuous_time": True},
                # At the default rate, these random gains make the network magnify rounding errors.
                {"rule": "abcd", "rule.rate": 0.1},
                {"rule": "structural"},
                {"encoding": "mlp", "rule": "abcd"},
                {"encoding": "hyperneat", "genome.recurrent": True},
                {"encoding": "hyperneat", "rule": "iterated"},
                {"encoding": "es-hyperneat"},
                {"encoding": "mushroom-body", "rule": "dopamine", "task": "forager"},
                {"encoding": nj.encodings.Flax(ConvolutionalPolicy()), "task": WIDE_TASK},
            )
        ),
    ],
    ids=lambda settings: "-".join(str(value)[:14] for value in settings.values()),
)
def test_rule_or_encoding_matches_jax(settings, tmp_path):
    assert_equal_over_100_steps(make_random_network(settings), tmp_path)


@slow
@pytest.mark.parametrize(
    "settings", [{}, {"rule": "oja", "rule.rate": 0.001, "genome.recurrent": True}]
)
def test_wide_network_matches_python_export_without_loops(settings, tmp_path):
    network = make_random_network(settings | {"task": WIDE_TASK}, hidden_count=100, density=0.02)
    session = create_session(nj.export(network, tmp_path / "network.onnx").read_bytes())
    shapes = {x.name: x.shape for x in session.get_inputs()}
    reference, rng = load_export(network, tmp_path), np.random.default_rng(0)
    state = np.zeros(shapes.get("state", 0), np.float32)
    for observation in rng.uniform(-5, 5, (100, 400)).astype(np.float32):
        feeds = {"observation": observation, "reward": [1.0], "state": state}
        action, outputs, *next_state = session.run(None, {name: feeds[name] for name in shapes})
        (state,) = next_state or (state,)
        assert action == reference.act(observation, 1.0)
        np.testing.assert_allclose(outputs, reference.outputs, atol=1e-4, rtol=0)
    assert "Loop" not in {x.op_type for x in onnx.load(tmp_path / "network.onnx").graph.node}
    assert shapes.get("state", [0])[0] < 62_400 / 10  # a dense matrix has 62,400 weights


@slow
def test_discrete_observation_and_composite_action_keep_their_spaces(tmp_path):
    action_space = spaces.Dict(gear=spaces.Discrete(3, start=-1), force=spaces.Box(-2, 2, (2, 1)))
    network = make_random_network({"task": SpacesEnv(spaces.Discrete(4, start=2), action_space)})
    session = create_session(nj.export(network, tmp_path / "network.onnx").read_bytes())
    for observation in range(2, 6):
        gear, force = session.run(["action.gear", "action.force"], {"observation": [observation]})
        expected = network.start().act(observation)
        assert gear == expected["gear"]
        np.testing.assert_allclose(force, expected["force"], atol=1e-5)


def test_primitives_match_jax_including_extreme_inputs():
    library_functions = (
        *(jax.nn.softplus, jax.nn.gelu, jax.nn.relu6, jax.nn.elu, jax.nn.mish, jax.nn.softmax),
        *(jnp.round, lax.round, jnp.sqrt, jnp.sign, jnp.cbrt, jnp.exp2, jnp.log1p, jnp.flip),
        *(jnp.isfinite, jnp.arcsinh, lax.erfc, lax.rsqrt),
    )
    functions = {function.__name__: function for function in library_functions}
    functions |= {
        name: activations.ACTIVATIONS[name] for name in sorted(activations.BUILT_IN_ACTIVATIONS)
    }
    functions |= {
        "atan2": lambda z: jnp.arctan2(z, 1 - z),
        "remainder": lambda z: z % 0.7,
        "powers": lambda z: z**3 + z**-2 + 1.01**z,
        "any": lambda z: jnp.where(z > 0, z > 1, z < -1) ^ (z > 5).any() & (z > 5).all(),
        "switch": lambda z: lax.switch(z[4].astype(int) + 2, [jnp.cos, jnp.abs, jnp.negative], z),
        "while": lambda z: lax.while_loop(lambda x: x[5] < 9, lambda x: 2 * x + z, z),
        "scan": lambda z: lax.scan(lambda total, x: (total / 2 + x, total), 1.0, z)[1],
        "window": lambda z: lax.dynamic_update_slice(
            z, lax.dynamic_slice(z, [z[5].astype(int)], [3]), [9]
        ),
        "pad": lambda z: lax.pad(z, 7.0, [(2, -1, 1)]),
        "uniform": lambda z: nj.random.uniform(nj.random.fold(np.uint32(1), (z > 0).astype(int))),
    }

    def apply_functions(z):
        return {name: function(z).astype(float) for name, function in functions.items()}

    z = np.array([-1e3, -2.5, -0.3, 0, 0.5, 1.5, 20, 1e-9], np.float32)
    expected = jax.jit(apply_functions)(z)
    block, builder = (
        flatten_jaxpr(jax.make_jaxpr(apply_functions)(z), ONNX_DECOMPOSITIONS),
        GraphBuilder(),
    )
    outputs = [
        describe_tensor(builder.add_node("Identity", tensor), np.float32, variable.shape)
        for tensor, variable in zip(
            builder.emit_block(block, {block.inputs[0]: "z"}), block.outputs, strict=True
        )
    ]
    model = builder.build_model([describe_tensor("z", z.dtype, z.shape)], outputs)
    results = create_session(model.SerializeToString()).run(None, {"z": z})
    for (name, values), actual in zip(expected.items(), results, strict=True):
        np.testing.assert_allclose(actual, values, rtol=1e-5, atol=1e-6, err_msg=name)


def test_registered_activation_is_exported_or_refused_by_primitive(monkeypatch, tmp_path):
    monkeypatch.setitem(activations.ACTIVATIONS, "custom", jax.nn.swish)
    network = make_random_network({"genome.activations": "custom"}, hidden_count=0, density=1)
    assert_equal_over_100_steps(network, tmp_path)
    monkeypatch.setitem(activations.ACTIVATIONS, "custom", lax.lgamma)
    with pytest.raises(nj.UsageError, match="`lgamma`"):
        nj.export(make_random_network({"genome.activations": "custom"}), tmp_path / "other.onnx")
    assert not (tmp_path / "other.onnx").exists()


@slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rule": "dqn", "encoding": "hyperneat", "task": "cartpole"}, "last transition"),
        ({"rule": "gradient", "task": "convex"}, "formula of its task's reward"),
    ],
)
def test_rule_that_needs_more_than_a_step_is_refused(settings, message, tmp_path):
    with pytest.raises(nj.UsageError, match=message):
        nj.export(make_random_network(settings), tmp_path / "network.onnx")


@pytest.mark.parametrize(("suffix", "extra"), [(".onnx", "onnx"), (".tex", "sympy")])
def test_missing_extra_names_install_command(suffix, extra, monkeypatch, tmp_path, capsys):
    source = nj.export(make_random_network({}), tmp_path / "network.json")
    monkeypatch.setitem(sys.modules, extra, None)
    assert main(["export", str(source), "--out", str(source.with_suffix(suffix))]) == 2
    message = capsys.readouterr().err
    assert "pip install" in message
    assert f"[{extra}]" in message


def test_names_are_refused_for_format_without_names(tmp_path):
    with pytest.raises(nj.UsageError, match="holds no node names"):
        nj.export(make_random_network({}), tmp_path / "network.onnx", names={0: "force"})
