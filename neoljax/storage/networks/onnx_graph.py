"""Translation of a traced JAX function to ONNX nodes. It needs the `onnx` extra."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from jax import lax
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from neoljax.base.errors import UsageError
from neoljax.base.version import __version__
from neoljax.kernels.ir import Block, Operation, Variable, interpret_block
from neoljax.storage.networks.transpile import TANH_SATURATION

# The name of a tensor in the graph, or a constant, which is stored only if a node reads it.
type Tensor = str | np.ndarray

_OPSET_VERSION = 18  # the first with bitwise operators
_OPERATORS = {
    **{
        name: name.capitalize()
        for names in (
            "add sub mul div neg abs sign max min pow sqrt exp log erf floor ceil",
            "sin cos tan asin acos atan sinh cosh asinh acosh atanh",
        )
        for name in names.split()
    },
    "add_any": "Add",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_LOGICAL_OPERATORS = {name: name.capitalize() for name in ("and", "or", "xor", "not")}
_REDUCTIONS = {f"reduce_{x}": f"Reduce{x.capitalize()}" for x in ("sum", "prod", "max", "min")}
_INDEX_REDUCTIONS = {"argmax": "ArgMax", "argmin": "ArgMin"}


def _to_int64(values: object) -> np.ndarray:
    return np.array(values, np.int64)


def _get_element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def describe_tensor(name: str, dtype: DTypeLike, shape: Sequence[int]) -> onnx.ValueInfoProto:
    """Return the declaration of a graph's input or output."""
    return helper.make_tensor_value_info(name, _get_element_type(dtype), shape)


class GraphBuilder:
    """Collects the nodes and constants of an ONNX graph.

    Attributes:
        nodes: The nodes of the graph or the loop body that is being built, in execution order.
        initializers: The constants that any node reads.
    """

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._constant_names: dict[tuple, str] = {}
        self._names = (f"v{index}" for index in itertools.count())

    def _get_name(self, tensor: Tensor) -> str:
        if isinstance(tensor, str):
            return tensor
        key = tensor.dtype, tensor.shape, tensor.tobytes()
        if key not in self._constant_names:
            self._constant_names[key] = next(self._names)
            self.initializers.append(numpy_helper.from_array(tensor, self._constant_names[key]))
        return self._constant_names[key]

    def add_node(self, operator: str, *inputs: Tensor, output: str = "", **attributes: Any) -> str:
        """Append a node with one result, and return the result's name: `output`, or a new one."""
        output, names = output or next(self._names), [self._get_name(x) for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def cast_tensor(self, tensor: Tensor, dtype: DTypeLike) -> Tensor:
        """Return `tensor` converted to `dtype`."""
        if isinstance(tensor, np.ndarray):
            return tensor.astype(dtype)
        return self.add_node("Cast", tensor, to=_get_element_type(dtype))

    def reshape_tensor(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        """Return `tensor` with the elements arranged in `shape`."""
        if isinstance(tensor, np.ndarray):
            return tensor.reshape(shape)
        return self.add_node("Reshape", tensor, _to_int64(shape), allowzero=int(0 in shape))

    def _transpose_tensor(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        if list(axes) == sorted(axes):
            return tensor
        if isinstance(tensor, np.ndarray):
            return tensor.transpose(axes)
        return self.add_node("Transpose", tensor, perm=[int(axis) for axis in axes])

    def _select_case(self, index: Tensor, cases: Sequence[Tensor], *dtypes: DTypeLike) -> Tensor:
        """Return `cases[index]` elementwise. `dtypes` are those of the index and of the cases."""
        index_dtype, dtype = map(np.dtype, dtypes)
        if dtype.kind in "bu":  # ONNX Runtime has no Where for these types
            cases = [self.cast_tensor(case, np.int64) for case in cases]
            return self.cast_tensor(self._select_case(index, cases, index_dtype, np.int64), dtype)
        result = cases[0]
        for number, case in enumerate(cases[1:], 1):
            is_selected = index
            if index_dtype.kind != "b":
                is_selected = self.add_node("Equal", index, np.array(number, index_dtype))
            result = self.add_node("Where", is_selected, case, result)
        return result

    def emit_block(self, block: Block, bindings: Mapping[Variable, Tensor]) -> list[Tensor]:
        """Append the nodes of `block`, given its inputs and captures, and return its results.

        Raises:
            UsageError: If an operation has no translation.
        """
        return interpret_block(
            block, bindings, lambda x: np.asarray(x.constant, x.aval.dtype), self._emit_operation
        )

    def build_model(
        self,
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
        description: str = "",
    ) -> onnx.ModelProto:
        """Return the model of the collected nodes, in the oldest file format that can hold it."""
        return helper.make_model_gen_version(
            helper.make_graph(self.nodes, "network", inputs, outputs, self.initializers),
            opset_imports=[helper.make_opsetid("", _OPSET_VERSION)],
            producer_name="neoljax",
            producer_version=__version__,
            doc_string=description,
        )

    def _emit_operation(self, operation: Operation, operands: list[Tensor]) -> Sequence[Tensor]:
        name, params = operation.name, operation.params
        result: Tensor | list[Tensor] | None = None
        if name in _OPERATORS:
            result = self.add_node(_OPERATORS[name], *operands)
        elif name in _LOGICAL_OPERATORS:
            prefix = "" if operation.outputs[0].aval.dtype == bool else "Bitwise"
            result = self.add_node(prefix + _LOGICAL_OPERATORS[name], *operands)
        elif name in _REDUCTIONS:
            axes = _to_int64(params["axes"])
            result = self.add_node(
                _REDUCTIONS[name], *operands, axes, keepdims=0, noop_with_empty_axes=1
            )
        elif name in _INDEX_REDUCTIONS:
            result = self.add_node(
                _INDEX_REDUCTIONS[name], *operands, axis=params["axes"][0], keepdims=0
            )
            result = self.cast_tensor(result, params["index_dtype"])
        elif emit := getattr(self, f"_translate_{name}", None):
            result = emit(operation, *operands)
        if result is None:
            raise UsageError(
                f"The network uses `{name}` in a form that cannot be written as ONNX. Write it "
                "with other operations, or export as .json and use `as_jax()`."
            )
        return result if isinstance(result, list) else [result]

    # `_translate_NAME` emits the primitive NAME. It returns None for unsupported parameters.

    def _translate_tanh(self, operation: Operation, x: Tensor) -> Tensor:
        limit = np.array(TANH_SATURATION, operation.inputs[0].aval.dtype)
        is_saturated = self.add_node("Greater", self.add_node("Abs", x), limit)
        return self.add_node(
            "Where", is_saturated, self.add_node("Sign", x), self.add_node("Tanh", x)
        )

    def _translate_rem(self, operation: Operation, x: Tensor, y: Tensor) -> Tensor:
        return self.add_node("Mod", x, y, fmod=1)

    def _translate_round(self, operation: Operation, x: Tensor) -> Tensor:
        if operation.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
            return self.add_node("Round", x)
        half = np.array(0.5, operation.inputs[0].aval.dtype)
        magnitude = self.add_node("Floor", self.add_node("Add", self.add_node("Abs", x), half))
        return self.add_node("Mul", self.add_node("Sign", x), magnitude)

    def _translate_shift_right_logical(
        self, operation: Operation, *operands: Tensor
    ) -> Tensor | None:
        if operation.outputs[0].aval.dtype.kind != "u":
            return None
        return self.add_node("BitShift", *operands, direction="RIGHT")

    def _translate_convert_element_type(self, operation: Operation, x: Tensor) -> Tensor:
        old_dtype, dtype = operation.inputs[0].aval.dtype, operation.outputs[0].aval.dtype
        return x if dtype == old_dtype else self.cast_tensor(x, dtype)

    def _translate_select_n(self, operation: Operation, index: Tensor, *cases: Tensor) -> Tensor:
        return self._select_case(index, cases, *(x.aval.dtype for x in operation.inputs[:2]))

    def _translate_iota(self, operation: Operation) -> Tensor:
        result = operation.outputs[0]
        return np.indices(result.shape, result.aval.dtype)[operation.params["dimension"]]

    def _translate_reshape(self, operation: Operation, x: Tensor) -> Tensor:
        x = self._transpose_tensor(x, operation.params["dimensions"] or ())
        return self.reshape_tensor(x, operation.outputs[0].shape)

    def _translate_squeeze(self, operation: Operation, x: Tensor) -> Tensor:
        return self.reshape_tensor(x, operation.outputs[0].shape)

    def _translate_transpose(self, operation: Operation, x: Tensor) -> Tensor:
        return self._transpose_tensor(x, operation.params["permutation"])

    def _translate_broadcast_in_dim(self, operation: Operation, x: Tensor) -> Tensor:
        operand, result = operation.inputs[0], operation.outputs[0]
        sizes = dict(zip(operation.params["broadcast_dimensions"], operand.shape, strict=True))
        shape = tuple(sizes.get(axis, 1) for axis in range(len(result.shape)))
        x = x if shape == operand.shape else self.reshape_tensor(x, shape)
        return x if shape == result.shape else self.add_node("Expand", x, _to_int64(result.shape))

    def _translate_concatenate(self, operation: Operation, *operands: Tensor) -> Tensor:
        return self.add_node("Concat", *operands, axis=operation.params["dimension"])

    def _translate_slice(self, operation: Operation, x: Tensor) -> Tensor:
        starts, ends = operation.params["start_indices"], operation.params["limit_indices"]
        steps = operation.params["strides"] or [1] * len(starts)
        return self.add_node("Slice", x, *map(_to_int64, (starts, ends, range(len(starts)), steps)))

    def _translate_gather(self, operation: Operation, x: Tensor, indices: Tensor) -> Tensor | None:
        """Emit a gather of whole slices along one axis, as `jnp.take` traces it."""
        numbers, shape = operation.params["dimension_numbers"], operation.inputs[0].shape
        axis, index_shape = numbers.start_index_map[0], operation.inputs[1].shape[:-1]
        if (
            numbers.start_index_map != (axis,)
            or numbers.collapsed_slice_dims != (axis,)
            or operation.params["slice_sizes"] != (*shape[:axis], 1, *shape[axis + 1 :])
            or operation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        ):
            return None
        indices = self.cast_tensor(self.reshape_tensor(indices, index_shape), np.int32)
        bounds = np.array(0, np.int32), np.array(shape[axis] - 1, np.int32)
        if isinstance(indices, str):
            x = self.add_node("Gather", x, self.add_node("Clip", indices, *bounds), axis=axis)
        elif isinstance(x, np.ndarray):
            x = np.asarray(x.take(indices, axis, mode="clip"))
        elif not np.array_equal(indices, np.arange(shape[axis])):
            x = self.add_node("Gather", x, np.asarray(indices.clip(*bounds)), axis=axis)
        # Gather puts the axes of the indices at `axis`, and JAX outside `offset_dims`.
        offset_axes, rank = numbers.offset_dims, len(operation.outputs[0].shape)
        index_axes = [i for i in range(rank) if i not in offset_axes]
        result_axes = [*offset_axes[:axis], *index_axes, *offset_axes[axis:]]
        return self._transpose_tensor(x, np.argsort(result_axes).tolist())

    def _translate_dot_general(self, operation: Operation, *operands: Tensor) -> Tensor:
        matrices, result = [], operation.outputs[0]
        for side, (tensor, variable) in enumerate(zip(operands, operation.inputs, strict=True)):
            contracted, batch = (axes[side] for axes in operation.params["dimension_numbers"])
            free = [i for i in range(len(variable.shape)) if i not in (*batch, *contracted)]
            groups = (batch, contracted, free) if side else (batch, free, contracted)
            if variable.aval.dtype != result.aval.dtype:
                tensor = self.cast_tensor(tensor, result.aval.dtype)
            tensor = self._transpose_tensor(tensor, [i for group in groups for i in group])
            shape = [math.prod(variable.shape[i] for i in group) for group in groups]
            matrices.append(self.reshape_tensor(tensor, shape))
        return self.reshape_tensor(self.add_node("MatMul", *matrices), result.shape)

    def _translate_conv_general_dilated(
        self, operation: Operation, x: Tensor, kernel: Tensor
    ) -> Tensor | None:
        params = operation.params
        if params["batch_group_count"] != 1 or set(params["lhs_dilation"]) != {1}:
            return None
        input_axes, kernel_axes, result_axes = params["dimension_numbers"]
        result = self.add_node(
            "Conv",
            self._transpose_tensor(x, input_axes),
            self._transpose_tensor(kernel, kernel_axes),
            strides=params["window_strides"],
            pads=np.transpose(params["padding"]).ravel().tolist(),
            dilations=params["rhs_dilation"],
            group=params["feature_group_count"],
        )
        return self._transpose_tensor(result, np.argsort(result_axes).tolist())

    def _translate_cond(
        self, operation: Operation, index: Tensor, *captures: Tensor
    ) -> list[Tensor]:
        """Compute every branch and select one, because fewer runtimes support If."""
        bindings = dict(zip(operation.captures, captures, strict=True))
        branches = [self.emit_block(block, bindings) for block in operation.blocks]
        return [
            self._select_case(index, cases, np.int32, result.aval.dtype)
            for result, *cases in zip(operation.outputs, *branches, strict=True)
        ]

    def _emit_inner_block(
        self,
        operation: Operation,
        block: Block,
        operands: Sequence[Tensor],
        arguments: Sequence[Tensor],
    ) -> list[Tensor]:
        """Emit a block of `operation` on `arguments`. `operands` ends with the captures."""
        values = [*arguments, *operands[len(operation.inputs) :]]
        return self.emit_block(
            block, dict(zip([*block.inputs, *operation.captures], values, strict=True))
        )

    def _emit_loop(
        self,
        operation: Operation,
        controls: Sequence[Tensor],
        carries: Sequence[Tensor],
        emit_body: Callable[[str, list[str]], list[Tensor]],
    ) -> list[Tensor]:
        """Emit a Loop. `controls` is its maximum trip count and its first condition.

        `emit_body(iteration, carries)` returns the next condition, the next carries and the
        values to stack.
        """
        types = [
            (np.dtype(bool), ()),
            *((x.aval.dtype, x.shape) for x in operation.blocks[-1].outputs),
        ]
        inputs = [
            describe_tensor(next(self._names), *tensor_type)
            for tensor_type in [(np.dtype(np.int64), ()), *types[: 1 + len(carries)]]
        ]
        outer_nodes, self.nodes = self.nodes, []
        results = emit_body(inputs[0].name, [x.name for x in inputs[2:]])
        outputs = [
            describe_tensor(self.add_node("Identity", result), *tensor_type)
            for result, tensor_type in zip(results, types, strict=True)
        ]
        body, self.nodes = helper.make_graph(self.nodes, "body", inputs, outputs), outer_nodes
        names = [next(self._names) for _ in operation.outputs]
        arguments = [self._get_name(x) for x in (*controls, *carries)]
        self.nodes.append(helper.make_node("Loop", arguments, names, body=body))
        return [*names]

    def _translate_scan(self, operation: Operation, *operands: Tensor) -> list[Tensor] | None:
        if operation.params["reverse"]:
            return None
        arrays = operands[operation.carry_count : len(operation.inputs)]

        def emit_body(iteration: str, carries: list[str]) -> list[Tensor]:
            arguments = [*carries, *(self.add_node("Gather", x, iteration) for x in arrays)]
            return [
                np.array(True),
                *self._emit_inner_block(operation, operation.blocks[0], operands, arguments),
            ]

        controls = _to_int64(operation.params["length"]), np.array(True)
        return self._emit_loop(operation, controls, operands[: operation.carry_count], emit_body)

    def _translate_while(self, operation: Operation, *operands: Tensor) -> list[Tensor]:
        (condition, body), initial = operation.blocks, operands[: operation.carry_count]

        def emit_body(iteration: str, carries: list[str]) -> list[Tensor]:
            results = self._emit_inner_block(operation, body, operands, carries)
            return self._emit_inner_block(operation, condition, operands, results) + results

        controls = ["", *self._emit_inner_block(operation, condition, operands, initial)]
        return self._emit_loop(operation, controls, initial, emit_body)
