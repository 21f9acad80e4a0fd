"""A feed-forward network as SymPy equations. It needs the `sympy` extra."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import jax.numpy as jnp
import sympy
from sympy.utilities.lambdify import implemented_function

from neoljax.agents.normalization import NO_LIMIT
from neoljax.base.conversions import map_output
from neoljax.base.errors import UsageError
from neoljax.base.fields import validate_number
from neoljax.base.typing import JsonDict
from neoljax.experiment.individual import Individual
from neoljax.storage.networks import latex, runtime
from neoljax.storage.networks.graphs import to_direct_encoding
from neoljax.storage.networks.plain_python import RuntimeTranslator
from neoljax.storage.networks.sympy_expressions import to_sympy_number, translate_function

# They clip their argument only to avoid overflow: omitting that changes them by less than 1e-24.
_SATURATING_ACTIVATIONS = frozenset({"sigmoid", "gauss"})
_MAX_DISPLAYED_SIZE = 2000  # in expression nodes


def _create_opaque_aggregation(name: str, printed_name: str) -> Callable[..., sympy.Expr]:
    """Return a named function, because a Piecewise would grow exponentially with its arguments."""
    aggregate_terms = runtime.AGGREGATIONS[name]
    return implemented_function(printed_name, lambda *terms: aggregate_terms(list(terms)))


_AGGREGATIONS: dict[str, Callable[..., sympy.Expr]] = {
    "sum": sympy.Add,
    "product": sympy.Mul,
    "mean": lambda *terms: sympy.Add(*terms) / len(terms),
    # Evaluation would compare every pair of terms.
    "max": functools.partial(sympy.Max, evaluate=False),
    "min": functools.partial(sympy.Min, evaluate=False),
    "maxabs": _create_opaque_aggregation("maxabs", "absmax"),  # SymPy prints maxabs as |max|
    "median": _create_opaque_aggregation("median", "median"),
}


def _substitute_symbols(
    expression: sympy.Basic, values: Mapping[sympy.Symbol, sympy.Expr]
) -> sympy.Basic:
    """Replace symbols without evaluating functions, which is slow and splits `exp` of a sum."""
    if not expression.args:
        return values.get(expression, expression)
    arguments = [_substitute_symbols(x, values) for x in expression.args]
    is_function = isinstance(expression, sympy.Function | sympy.Max | sympy.Min)
    return expression.func(*arguments, **({"evaluate": False} if is_function else {}))


@dataclasses.dataclass(frozen=True, repr=False)
class SymbolicNetwork:
    """A feed-forward network as a sequence of equations, each in terms of earlier symbols.

    `nj.to_sympy` creates it. Its size is proportional to the number of connections. A notebook
    typesets it.

    Attributes:
        inputs: The symbol of each value of the flattened observation, before any scaling.
        equations: The expression of each other symbol, in evaluation order.
        outputs: The symbol of each output. A discrete action is the index of the largest.
        actions: The symbol of each continuous action. Empty if the actions are discrete.
        labels: The name of each symbol that the caller named.
    """

    inputs: tuple[sympy.Symbol, ...]
    equations: dict[sympy.Symbol, sympy.Expr]
    outputs: tuple[sympy.Symbol, ...]
    actions: tuple[sympy.Symbol, ...]
    labels: dict[sympy.Symbol, str]

    def inline(self, symbol: sympy.Symbol, *, max_size: int = 10_000) -> sympy.Expr:
        """Return the value of `symbol` as one expression in `inputs`.

        Args:
            symbol: A key of `equations`, such as `outputs[0]`.
            max_size: The largest number of operators and operands to return. The size can grow
                exponentially with the network's depth.

        Raises:
            UsageError: If `symbol` has no equation, or the expression exceeds `max_size`.
        """
        max_size = validate_number("max_size", max_size, int, 1)
        if not isinstance(symbol, sympy.Symbol) or symbol not in self.equations:
            raise UsageError(f"symbol={symbol!r} has no equation. Pass one such as `outputs[0]`.")
        sizes: dict[sympy.Basic, int] = {}
        for name, expression in self.equations.items():
            sizes[name] = sum(sizes.get(x, 1) for x in sympy.preorder_traversal(expression))
        if sizes[symbol] > max_size:
            raise UsageError(
                f"The expression of {symbol} has {sizes[symbol]:,} operators and operands, above "
                f"max_size={max_size}. Raise max_size, or use `equations`."
            )

        @functools.cache
        def expand_symbol(name: sympy.Symbol) -> sympy.Expr:
            expression = self.equations[name]
            sources = expression.free_symbols & self.equations.keys()
            return _substitute_symbols(expression, {x: expand_symbol(x) for x in sources})

        return expand_symbol(symbol)

    def to_latex(self) -> str:
        """Return a LaTeX document that has one paragraph for each equation.

        Node names are escaped, and long sums wrap.
        """
        return latex.format_document(self.equations, self.labels)

    def __repr__(self) -> str:
        return "\n".join(
            f"{symbol} = {sympy.sstr(expression, full_prec=False, order='none')}"
            for symbol, expression in self.equations.items()
        )

    def _repr_latex_(self) -> str | None:
        size = sum(1 for x in self.equations.values() for _ in sympy.preorder_traversal(x))
        is_displayed = size <= _MAX_DISPLAYED_SIZE
        return latex.format_aligned(self.equations, self.labels) if is_displayed else None


class _EquationBuilder:
    """Collects the equations of one network from the `spec` of its `Runtime`."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self._names, self._used_names = names, set[str]()
        self.equations: dict[sympy.Symbol, sympy.Expr] = {}
        self.labels: dict[sympy.Symbol, str] = {}

    def create_symbol(self, default_name: str, node_id: int | None = None) -> sympy.Symbol:
        """Return a new symbol, with the caller's name for `node_id` if there is one."""
        is_named = node_id is not None and node_id in self._names
        name = str(self._names[node_id]) if node_id is not None and is_named else default_name
        if name in self._used_names or not name.strip():
            raise UsageError(
                f"names={self._names} makes {name!r} an empty or repeated symbol. Choose another."
            )
        self._used_names.add(name)
        symbol = sympy.Symbol(name, real=True)
        if is_named:
            self.labels[symbol] = name
        return symbol

    def add_equation(self, symbol: sympy.Symbol, expression: sympy.Expr) -> sympy.Symbol:
        """Define `symbol`, and return it."""
        self.equations[symbol] = expression
        return symbol

    def scale_input(self, spec: JsonDict, index: int, symbol: sympy.Symbol) -> sympy.Symbol:
        """Return the symbol of input `index` after scaling, and define it if it is new."""
        offset, gain = map(to_sympy_number, spec["scaling"][index] if spec["scaling"] else (0, 1))
        value = gain * (symbol - offset)
        if spec["input_limits"] and spec["input_limits"][index] < NO_LIMIT:
            value = _clip_value(value, spec["input_limits"][index])
        return (
            symbol
            if value == symbol
            else self.add_equation(self.create_symbol(f"u_{index}"), value)
        )

    def apply_activation(
        self, activation: sympy.Lambda, node: JsonDict, value: sympy.Expr, limit: float | None
    ) -> sympy.Expr:
        """Return a node's value, given its preactivation `value` before clipping to `limit`."""
        argument = activation.variables[0]
        is_repeated = activation.expr.count(argument) > 1 and not value.is_Atom
        max_term_count = latex.MAX_NESTED_TERMS if node["aggregation"] == "sum" else 2
        if is_repeated or len(node["connections"]) > max_term_count:
            value = self.add_equation(self.create_symbol(f"z_{node['id']}"), value)
        if limit is not None:
            value = _clip_value(value, limit)
        if value.is_number:
            return activation(value.doit()).evalf()
        return _substitute_symbols(activation.expr, {argument: value})


def _build_preactivation(node: JsonDict, values: Mapping[int, sympy.Expr]) -> sympy.Expr:
    """Return `bias + response * aggregation`, given the value of each source by slot."""
    name, bias, response = (
        node["aggregation"],
        *map(to_sympy_number, (node["bias"], node["response"])),
    )
    pairs = [(weight, values[slot]) for slot, weight, *_ in node["connections"]]
    if name == "sum" and len(pairs) > latex.MAX_NESTED_TERMS:  # evaluation is most of the time
        weights = (to_sympy_number(node["response"] * weight) for weight, _ in pairs)
        terms = [
            sympy.Mul(weight, source, evaluate=not (weight.is_Float and source.is_Symbol))
            for weight, (_, source) in zip(weights, pairs, strict=True)
        ]
        return sympy.Add(*terms, *([bias] if bias else []), evaluate=False)
    terms = [to_sympy_number(weight) * source for weight, source in pairs]
    total = (
        _AGGREGATIONS[name](*terms) if terms else to_sympy_number(runtime.AGGREGATIONS[name]([]))
    )
    return bias + response * total


def _clip_value(value: sympy.Expr, limit: float) -> sympy.Expr:
    bound = to_sympy_number(limit)
    return sympy.Min(bound, sympy.Max(-bound, value, evaluate=False), evaluate=False)


def _check_feed_forward(network: Individual) -> None:
    experiment, settings = network.cell.get_unchanged_experiment(), network.cell.settings
    causes = [
        f"{key}=true" for key in ("genome.recurrent", "genome.continuous_time") if settings.get(key)
    ]
    if experiment.rule.is_plastic:
        causes.append(f"rule={settings['rule']!r}")
    if causes:
        raise UsageError(
            "SymPy and .tex need a feed-forward network with fixed weights, but this one has "
            f"{' and '.join(causes)}, so its outputs depend on earlier steps. Export it as .onnx "
            "or .py."
        )


def build_symbolic_network(network: Individual, names: Mapping[int, str]) -> SymbolicNetwork:
    """Return the equations of the nodes that reach an output. See `nj.to_sympy`."""
    _check_feed_forward(network)
    network = to_direct_encoding(network)
    experiment, genome = network.cell.require_experiment(), network.genome
    spec, builder = RuntimeTranslator(experiment).build_spec(genome), _EquationBuilder(names)
    node_ids = {*range(-genome["num_inputs"], 0), *(node["id"] for node in genome["nodes"])}
    if unknown_ids := [node_id for node_id in names if node_id not in node_ids]:
        raise UsageError(
            f"names has the keys {unknown_ids}, which are not node ids. Input i has id -1 - i, "
            "and output k has id k."
        )
    functions = dict(zip(*experiment.evaluation_spec.decoder.activations, strict=True))
    activations = {
        name: translate_function(
            functions[name],
            f"The activation {name!r}",
            omit_clipping=name in _SATURATING_ACTIVATIONS,
        )
        for name in {node["activation"] for node in spec["nodes"]}
    }
    inputs = [builder.create_symbol(f"x_{i}", -1 - i) for i in range(spec["input_count"])]
    used_slots = {row[0] for node in spec["nodes"] for row in node["connections"]}
    values = {i: builder.scale_input(spec, i, x) for i, x in enumerate(inputs) if i in used_slots}
    values[len(inputs)] = sympy.S.One  # the bias input
    outputs = {}
    for node in spec["nodes"]:
        value = _build_preactivation(node, values)
        value = builder.apply_activation(
            activations[node["activation"]], node, value, spec["preactivation_limit"]
        )
        node_id, is_output = node["id"], node["slot"] in spec["output_slots"]
        if not is_output or spec["squash_outputs"]:
            symbol = builder.create_symbol(f"h_{node_id}", None if is_output else node_id)
            values[node["slot"]] = builder.add_equation(symbol, value)
            value = sympy.tanh(symbol)
        if is_output:
            outputs[node_id] = builder.add_equation(
                builder.create_symbol(f"y_{node_id}", node_id), value
            )
            values.setdefault(node["slot"], outputs[node_id])
    actions = []
    for index, bounds in enumerate(spec["action_bounds"] or ()):
        map_action = functools.partial(
            map_output,
            output_range=spec["output_ranges"][index],
            bounds=bounds,
            mapping=spec["action_mapping"],
            xp=jnp,
        )
        value = translate_function(map_action, "The action mapping")(outputs[index])
        actions.append(builder.add_equation(builder.create_symbol(f"a_{index}"), value))
    return SymbolicNetwork(
        tuple(inputs),
        builder.equations,
        tuple(outputs[i] for i in sorted(outputs)),
        tuple(actions),
        builder.labels,
    )
