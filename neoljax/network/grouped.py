"""One network, evaluated a group of nodes at a time, for runtimes in which a loop is slow.

The formulas are those of `Network`. Its loop over rows becomes an array axis, and its loops over
connections become reductions, which may add in another order.
"""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Bool, Int

from neoljax.base.spaces import Vector
from neoljax.kernels.ir import Block, flatten_jaxpr
from neoljax.network.activations import Activations
from neoljax.network.layouts import ConnectionUpdate, DenseLayout, Index, Table
from neoljax.network.network import LearnFunction, Network


class _Reduction(NamedTuple):
    combine: Callable[[Array, Array], Array]
    reduce: Callable[..., Array]
    identity: float


_REDUCTIONS = {
    "add": _Reduction(jnp.add, jnp.sum, 0.0),
    "mul": _Reduction(jnp.multiply, jnp.prod, 1.0),
    "max": _Reduction(jnp.maximum, jnp.max, -np.inf),
    "min": _Reduction(jnp.minimum, jnp.min, np.inf),
}


def _find_reduction(body: Block, carry_index: int) -> _Reduction | None:
    """Return the reduction that a loop's `body` applies to a carry, or None if there is none.

    The inputs of `body` end with the carries. An iteration must leave the carry as it is, or
    combine it with values that depend on no carry, always through the same primitive.
    """
    carries = body.inputs[-len(body.outputs) :]
    dependents = set(carries)
    primitives: dict[object, set[str]] = {carries[carry_index]: set()}  # by partial result
    for operation in body.operations:
        operands = [x for x in (*operation.inputs, *operation.captures) if x in dependents]
        if not operands:
            continue
        dependents.update(operation.outputs)
        if all(x in primitives for x in operands):
            names = set[str]().union(*(primitives[x] for x in operands))
            if operation.name in _REDUCTIONS and len(operands) == 1:
                primitives[operation.outputs[0]] = names | {operation.name}
            elif operation.name == "broadcast_in_dim" or (
                operation.name == "select_n" and operands == operation.inputs[1:]
            ):
                primitives[operation.outputs[0]] = names
    names = primitives.get(body.outputs[carry_index], set())
    return _REDUCTIONS[names.pop()] if len(names) == 1 else None


class _AllRowsLayout(DenseLayout):
    """Reads every row at once, as shape `(rows, 1, 1)`. The `row` argument is always 0.

    Sources have shape `(rows, column_count, 1)`, like the connection tables.
    """

    def read_entry(self, table: Table, *index: Index) -> Array:
        is_node_table = table.ndim == 2
        return (table if is_node_table else jnp.take(table, index[-1], 1, mode="clip"))[:, None]

    def fold_connections[C](self, row: Index, body: Callable[[Index, C], C], carry: C) -> C:
        leaves, structure = jax.tree.flatten(carry)
        block = flatten_jaxpr(jax.make_jaxpr(body)(np.int32(0), carry))
        reductions = [x for i in range(len(leaves)) if (x := _find_reduction(block, i))]
        if len(reductions) < len(leaves):
            return lax.fori_loop(0, self.column_count, body, carry)
        identities = jax.tree.unflatten(structure, [np.float32(x.identity) for x in reductions])
        connections = np.arange(self.column_count, dtype=np.int32)
        terms = jax.vmap(lambda connection: body(connection, identities), out_axes=1)(connections)
        results = (
            reduction.combine(initial, reduction.reduce(values, 1))
            for reduction, initial, values in zip(
                reductions, leaves, jax.tree.leaves(terms), strict=True
            )
        )
        return jax.tree.unflatten(structure, results)

    def update_connections(
        self,
        row: Index,
        update: ConnectionUpdate,
        mutable_tables: dict[str, Table],
        constant_tables: dict[str, Table],
        sources: Table,
    ) -> dict[str, Table]:
        tables = update(mutable_tables, constant_tables, sources)
        return {name: jnp.broadcast_to(x, sources.shape) for name, x in tables.items()}


class _NodeGroup(NamedTuple):
    """Nodes with the same functions, none of which reads a value that another writes in a step.

    Attributes:
        activation: An index into `Network.activations`.
        aggregation: An index into `Network.aggregations`.
        fan_in: The largest number of connections of one of the nodes.
    """

    rows: Int[np.ndarray, "nodes"]
    activation: int
    aggregation: int
    fan_in: int


def _group_nodes(
    network: Network, is_connected: Bool[np.ndarray, "rows columns"]
) -> list[_NodeGroup]:
    """Return the live nodes by depth, activation and aggregation, in evaluation order."""
    no_choice = np.zeros((len(is_connected), 1), int)
    activations, aggregations = (
        np.asarray(network.nodes.get(name, no_choice))[:, 0].astype(int).tolist()
        for name in ("activation", "aggregation")
    )
    depths = np.zeros(is_connected.shape[1], int)
    rows_by_key = collections.defaultdict(list)
    for row in range(np.asarray(network.row_counts)[0]):
        if not network.is_recurrent:
            depths[network.input_count + row] = 1 + depths[is_connected[row]].max(initial=0)
        depth = depths[network.input_count + row]
        rows_by_key[depth, activations[row], aggregations[row]].append(row)
    return [
        _NodeGroup(np.array(rows), *key[1:], int(is_connected[rows].sum(1).max(initial=1)))
        for key, rows in sorted(rows_by_key.items())
    ]


@jax.jit  # so that groups of equal shape are traced once
def _compute_group(network: Network, sources: Table) -> Array:
    return network._compute_node(0, network.connections["weight"], sources)[:, 0]


def _take_rows(table: Table, indices: np.ndarray) -> Array:
    return jnp.take(table, indices.astype(np.int32), 0, mode="clip")


def _get_network_fields(network: Network) -> dict[str, Any]:
    return {field.name: getattr(network, field.name) for field in dataclasses.fields(Network)}


@struct.dataclass
class GroupedNetwork(Network):
    """A network of one lane, whose `step` has one array operation for each group of nodes.

    It can be traced only as a constant, because its structure depends on the values of its tables.

    Attributes:
        columns: The source column of each entry of a connection table. A row holds its
            connections, and then absent ones up to the largest fan-in.
        value_count: The number of columns of the dense network.
    """

    groups: list[_NodeGroup] = struct.field(pytree_node=False)
    columns: Int[np.ndarray, "rows fan_in"] = struct.field(pytree_node=False)
    value_count: int = struct.field(pytree_node=False)

    @classmethod
    def from_network(cls, network: Network, *, allows_rewiring: bool) -> "GroupedNetwork":
        """Convert a dense network. With `allows_rewiring`, its tables keep every column."""
        tables = {name: np.asarray(table) for name, table in network.connections.items()}
        is_connected = (tables["present"] > 0) | (tables.get("modulation", 0) != 0)
        is_connected = is_connected[..., 0] | allows_rewiring
        fan_in = int(is_connected.sum(1).max(initial=1))
        columns = np.argsort(~is_connected, 1, kind="stable")[:, :fan_in]
        fields: dict[str, Any] = _get_network_fields(network) | {
            "layout": _AllRowsLayout(fan_in, 1, None),
            "connections": {
                name: jnp.asarray(np.take_along_axis(table, columns[..., None], 1))
                for name, table in tables.items()
            },
        }
        return cls(
            **fields,
            groups=_group_nodes(network, is_connected),
            columns=columns,
            value_count=network.layout.column_count,
        )

    def create_initial_values(self) -> Table:
        return jnp.zeros((self.value_count, 1))

    def _extract_group(self, group: _NodeGroup, weights: Table) -> Network:
        """Return the network of one group, whose inputs are each node's own sources."""
        indices = group.rows[:, None] * self.columns.shape[1] + np.arange(group.fan_in)
        tables = {"weight": weights, "present": self.connections["present"]}
        # Every name is kept, because the names determine whether a source can be infinite.
        function = self.activations.functions[group.activation]
        return dataclasses.replace(
            Network(**_get_network_fields(self)),
            nodes={name: _take_rows(x, group.rows) for name, x in self.nodes.items()},
            connections={name: _take_rows(x.reshape(-1, 1), indices) for name, x in tables.items()},
            layout=_AllRowsLayout(group.fan_in, 1, None),
            input_count=group.fan_in,
            activations=Activations(self.activations.names, (function,)),
            aggregations=(self.aggregations[group.aggregation],),
        )

    def step(
        self,
        values: Table,
        synapses: dict[str, Table],
        inputs: list[Vector],
        learn: LearnFunction | None,
    ) -> tuple[Table, dict[str, Table], Vector]:
        weights = synapses.get("weight", self.connections["weight"])
        input_values = jnp.concatenate([jnp.asarray(segment) for segment in inputs])
        previous_values = jnp.concatenate([input_values, values[self.input_count :]])
        # The new values are appended in group order. Index 0 holds the 0 of an unwritten column.
        new_values = jnp.concatenate([jnp.zeros((1, 1)), input_values])
        indices = np.zeros(self.value_count, int)
        indices[: self.input_count] = 1 + np.arange(self.input_count)
        for group in self.groups:
            columns = self.columns[group.rows, : group.fan_in]
            own_columns = self.input_count + group.rows
            sources = (  # a continuous-time node also reads its own previous value
                _take_rows(previous_values, np.column_stack([columns, own_columns]))
                if self.is_recurrent
                else _take_rows(new_values, indices[columns])
            )
            indices[own_columns] = len(new_values) + np.arange(len(own_columns))
            group_values = _compute_group(self._extract_group(group, weights), sources)
            new_values = jnp.concatenate([new_values, group_values])
        values = _take_rows(new_values, indices)
        if learn is not None:  # only its own node reads a row's weights, so all rows learn last
            sources = _take_rows(previous_values if self.is_recurrent else values, self.columns)
            node_values = values[self.input_count : self.input_count + len(weights), None]
            synapses = learn(synapses, 0, sources, node_values)
        output_columns = self.input_count + np.asarray(self.output_rows)[:, 0]
        return values, synapses, _take_rows(new_values, indices[output_columns])
