"""SymPy equations compute what the JAX network does, and print as LaTeX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy

import neoljax as nj
from neoljax.cli.main import main
from neoljax.experiment.plan import Cell
from neoljax.network.activations import ACTIVATIONS, BUILT_IN_ACTIVATIONS
from neoljax.network.aggregations import AGGREGATIONS
from neoljax.storage.networks.sympy_expressions import translate_function
from tests.helpers import make_connection, make_genome_dict, make_node
from tests.storage.random_networks import add_normalization, make_random_network


@pytest.fixture(scope="module")
def small_network():
    """y = sigmoid(0.5 * relu(2 * x0 - x1 + 0.25) - 0.1), a disabled link and an unused node."""
    settings = {"genome.activations": "sigmoid,relu", "genome.scaled_activations": False}
    task = nj.tasks.Interface(nj.tasks.Box([-1, -1], [1, 1]), nj.tasks.Discrete(1))
    nodes = [make_node(0, -0.1, "sigmoid"), make_node(3, 0.25, "relu"), make_node(4, 0, "relu")]
    connections = [make_connection(*x) for x in ((-1, 3, 2.0), (-2, 3, -1.0), (3, 0, 0.5), (3, 4))]
    connections.append(make_connection(-1, 0, enabled=False))
    cell = Cell.from_experiment(nj.configure(settings | {"task": task}))
    return nj.Individual(cell, make_genome_dict(2, 1, nodes, connections), 0, 0.0)


def test_equations_match_closed_form(small_network):
    symbolic = nj.to_sympy(small_network, names={-1: "angle"})
    (angle, x1), (hidden, output) = symbolic.inputs, symbolic.equations
    assert (angle.name, x1.name, hidden.name, output.name) == ("angle", "x_1", "h_3", "y_0")
    assert symbolic.equations[hidden] == sympy.Max(0, 2 * angle - x1 + 0.25)
    assert str(symbolic).splitlines()[1] == "y_0 = 1/(1 + exp(0.1 - 0.5*h_3))"
    slope = symbolic.inline(output).diff(angle).subs({angle: 0.5, x1: 0.25})
    assert float(slope) == pytest.approx(np.exp(-0.4) / (1 + np.exp(-0.4)) ** 2)
    assert symbolic.actions == ()


@pytest.mark.parametrize(
    "settings",
    [
        {
            "genome.aggregations": ",".join(AGGREGATIONS),
            "genome.activations": "tanh,elu,sigmoid,gauss,sin",
            "genome.preactivation_limit": 0.8,
            "genome.bias_input": True,
            "genome.squash_outputs": True,
        },
        pytest.param({"encoding": "mlp"}, marks=pytest.mark.slow),
        pytest.param({"encoding": "hyperneat"}, marks=pytest.mark.slow),
    ],
)
def test_outputs_and_actions_match_jax(settings):
    network = add_normalization(make_random_network(settings, hidden_count=13, density=0.7))
    symbolic, policy, rows = nj.to_sympy(network), network.start(), []
    symbols = [*symbolic.inputs, *symbolic.equations]
    functions = [
        sympy.lambdify(symbols[:count], expression, "math")
        for count, expression in enumerate(symbolic.equations.values(), len(symbolic.inputs))
    ]

    def compute_results(*values):
        for function in functions:
            values = (*values, function(*values))
        return [values[symbols.index(x)] for x in (*symbolic.outputs, *symbolic.actions)]

    for observation in np.random.default_rng(0).uniform(-1, 1, (20, 3)):
        action = policy.act(observation)
        rows.append([*policy.outputs, *action])
        np.testing.assert_allclose(compute_results(*observation), rows[-1], atol=1e-5)
    assert np.std(rows, 0).max() > 0.01


def test_translate_function_matches_jax():
    functions = {name: ACTIVATIONS[name] for name in sorted(BUILT_IN_ACTIVATIONS)} | {
        function.__name__: function
        for function in (jax.nn.softplus, jax.nn.gelu, jax.nn.relu6, jnp.round, jnp.cbrt, jnp.sign)
    }
    functions["step"] = lambda z: (z > 0) * 1.0 + z % 0.7 + z.astype(int)
    z = np.array([-20, -2.5, -0.3, 0, 0.5, 1.5, 20], np.float32)
    for name, values in jax.jit(lambda z: {k: f(z) for k, f in functions.items()})(z).items():
        translation = translate_function(functions[name], name)
        actual = [float(translation(x)) for x in z.tolist()]
        np.testing.assert_allclose(actual, values, rtol=1e-5, atol=1e-6, err_msg=name)
    with pytest.raises(nj.UsageError, match="It uses `lgamma`"):
        translate_function(jax.lax.lgamma, "It")


def test_deep_network_has_linear_size_and_inlining_is_refused():
    network = make_random_network({}, hidden_count=40, density=1)
    symbolic = nj.to_sympy(network)
    assert len(symbolic.to_latex()) < 40 * network.links
    with pytest.raises(nj.UsageError, match="above max_size=10000"):
        symbolic.inline(symbolic.outputs[0])


def test_export_command_writes_latex_with_escaped_names(small_network, tmp_path):
    source, path = nj.export(small_network, tmp_path / "a.json"), tmp_path / "a.tex"
    assert (
        main(["export", str(source), "--out", str(path), "--inputs", "a_1\n\n%,\\input{b}$^"]) == 0
    )
    text = " ".join(path.read_text().split())
    first, second = r"\text{a\_1 \%}", r"\text{\textbackslash{}input\{b\}\$\textasciicircum{}}"
    assert rf"h_{{3}} = \max\left(0, - {second} + 2 {first} + 0.25\right)$" in text
    assert r"y_{0} = \frac{1}{e^{-0.5\, h_{3} + 0.1} + 1}$" in text


@pytest.mark.parametrize(
    ("settings", "names", "message"),
    [
        ({"genome.recurrent": True}, None, "genome.recurrent=true"),
        ({"genome.continuous_time": True}, None, "genome.continuous_time=true"),
        ({"rule": "oja"}, None, "rule='oja'"),
        ({}, {-1: "x_1"}, "'x_1' an empty or repeated symbol"),
        ({}, {-4: "speed"}, r"keys \[-4\], which are not node ids"),
    ],
)
def test_stateful_network_or_invalid_names_are_refused(settings, names, message):
    with pytest.raises(nj.UsageError, match=message):
        nj.to_sympy(make_random_network(settings), names=names)
