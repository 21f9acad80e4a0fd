"""Arrays during code generation: functions from indices to scalars."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np

from neoljax.kernels.ir import Shaped, Variable
from neoljax.kernels.scalars import Scalar, format_broadcast, format_literal, get_c_type
from neoljax.kernels.writer import Buffer, Indices, SourceWriter, list_indices

_SELECT_LIMIT = 4  # up to this size, scalars are indexed by conditionals and stay in registers


@dataclasses.dataclass(eq=False)
class Value(Shaped):
    """An immutable array whose elements are computed where they are read.

    Attributes:
        aval: Its shape and dtype.
        compute_element: Emits the code for one element.
        dependencies: The buffers that it reads. They must not change while it is live.
        unaligned_dependencies: Those that it reads at another offset than the element's.
        buffer: The buffer that holds exactly this array, if one does.
        is_varying: Whether its elements may differ between SIMD lanes.
        leading_size: The size of axis 0 as a run-time value, if the text must not depend on it.
        cost: Roughly how many instructions `compute_element` emits, besides loads.
        depth: How many values are nested in `compute_element`.
    """

    writer: SourceWriter
    aval: jax.core.ShapedArray
    compute_element: Callable[[Indices], Scalar]
    dependencies: frozenset[Buffer] = frozenset()
    unaligned_dependencies: frozenset[Buffer] = frozenset()
    buffer: Buffer | None = None
    cost: int = 0
    depth: int = 0
    is_varying: bool = False
    leading_size: Scalar | None = None

    def read_element(self, indices: Indices = ()) -> Scalar:
        """Return one element. Axes of size 1 are broadcast, and so is a scalar."""
        key = tuple([0 if size == 1 else indices[axis] for axis, size in enumerate(self.shape)])
        return self.writer.memoize((self, key), lambda: self.compute_element(key))

    def get_start_limit(self, axis: int, window_size: int, start: Scalar) -> Scalar:
        """Return the largest index along `axis` at which a window of `window_size` can start."""
        if axis or self.leading_size is None or isinstance(start, int):
            return self.shape[axis] - window_size
        return self.writer.offset_index(self.leading_size, -window_size)

    def write_to(self, buffer: Buffer, locate: Callable[[Indices], Scalar] | None = None) -> None:
        """Store every element, at the offset that `locate` returns or else at its own."""
        writer = self.writer
        for indices in writer.iterate_indices(self.shape):
            element = self.read_element(indices)
            offset = locate(indices) if locate else writer.ravel_index(indices, self.shape)
            writer.store_element(buffer, offset, element)

    def copy_to_buffer(self) -> Buffer:
        """Store the array in a new buffer."""
        buffer = self.writer.allocate_buffer(self.aval.dtype, self.size, is_varying=self.is_varying)
        self.write_to(buffer)
        return buffer

    def materialize(self) -> "Value":
        """Compute every element now, so that the result does not read `dependencies`."""
        if not self.size or not self.writer.is_unrolled(self.size):
            return view_buffer(self.writer, self.copy_to_buffer(), self.aval)
        return view_scalars(
            self.writer, list(map(self.read_element, list_indices(self.shape))), self.aval
        )


def derive_value(
    aval: jax.core.ShapedArray,
    compute_element: Callable[[Indices], Scalar],
    *operands: Value,
    cost: int = 0,
    is_aligned: bool = False,
) -> Value:
    """Create a value that reads `operands`.

    Args:
        cost: Of `compute_element` itself.
        is_aligned: Whether it reads operands of its own size at its own row-major offset.
    """
    value = Value(operands[0].writer, aval, compute_element, cost=cost)
    for operand in operands:
        if operand.dependencies:
            value.dependencies |= operand.dependencies
            keeps_offsets = is_aligned and operand.size == value.size
            value.unaligned_dependencies |= (
                operand.unaligned_dependencies if keeps_offsets else operand.dependencies
            )
        value.cost += operand.cost
        value.depth = max(value.depth, operand.depth + 1)
        value.is_varying |= operand.is_varying
    return value


def view_buffer(writer: SourceWriter, buffer: Buffer, aval: jax.core.ShapedArray) -> Value:
    """Return the current contents of `buffer`, with the shape of `aval`."""

    def load_element(indices: Indices) -> Scalar:
        return writer.load_element(buffer, writer.ravel_index(indices, aval.shape))

    return Value(
        writer, aval, load_element, frozenset([buffer]), buffer=buffer, is_varying=buffer.is_varying
    )


def view_scalars(writer: SourceWriter, elements: list[Scalar], aval: jax.core.ShapedArray) -> Value:
    """Return an array of scalars. They are stored in memory only if an index is not constant."""
    c_type, is_varying = get_c_type(aval), any(map(writer.is_vector, elements))
    if len(elements) == 1:
        return Value(writer, aval, lambda _: elements[0], is_varying=is_varying)
    line_index = writer.reserve_line() if len(elements) > _SELECT_LIMIT else -1

    @functools.cache
    def spill_elements() -> Buffer:
        buffer = writer.allocate_buffer(
            aval.dtype, len(elements), line_index, is_varying=is_varying
        )
        stored = (
            format_broadcast(c_type, x) if is_varying and not writer.is_vector(x) else x
            for x in elements
        )
        stores = (f"{buffer.name}({offset}) = {x};" for offset, x in enumerate(stored))
        writer.lines[line_index] = " ".join(stores)
        return buffer

    def select_element(indices: Indices) -> Scalar:
        offset = writer.ravel_index(indices, aval.shape)
        if isinstance(offset, int) or len(set(elements)) == 1:
            return elements[offset if isinstance(offset, int) else 0]
        if len(elements) <= _SELECT_LIMIT:
            return writer.select_scalar(c_type, offset, elements)
        buffer = spill_elements()
        buffer.needs_memory = True  # its declaration cannot share the line of its stores
        return writer.load_element(buffer, offset)

    return Value(writer, aval, select_element, is_varying=is_varying)


def view_constant(writer: SourceWriter, variable: Variable) -> Value:
    """Return a constant: literals where the index is constant, and loads elsewhere."""
    if jax.dtypes.issubdtype(variable.aval.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            words = np.asarray(jax.random.key_data(variable.constant), np.uint64)
        array = np.asarray(words[..., 0] << 32 | words[..., 1])
    else:
        array = np.asarray(variable.constant, variable.aval.dtype)

    def load_element(indices: Indices) -> Scalar:
        offset = writer.ravel_index(indices, array.shape)
        if isinstance(offset, int):
            return format_literal(array.flat[offset])
        return writer.load_constant(get_c_type(array), writer.address_constant(array), offset)

    return Value(writer, variable.aval, load_element)
