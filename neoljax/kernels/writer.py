"""Accumulates the statements of one thread, and records when each buffer is live."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from neoljax.kernels.ir import Variable
from neoljax.kernels.scalars import Scalar, Template, get_c_type, get_select_template, get_template

type Indices = Sequence[Scalar]

# Arrays up to these sizes become scalars here, by the number of enclosing `while` and `scan` loops.
# NVRTC takes minutes to do the same for a lander, and code that runs seldom is better kept short.
_UNROLL_LIMITS = (8, 12, 32)
# The trailing axes of a larger array are unrolled up to this many elements.
_TRAILING_UNROLL_LIMIT = 4
# NVRTC unrolls innermost loops up to this many lines, which overlaps their loads.
_SHORT_LOOP_LINES = 40
# From this size on, a function call costs little beside a loop over an array.
_MIN_OUTLINED_SIZE = 33
_AND = get_template("and", np.dtype(bool))


@functools.lru_cache(maxsize=1024)
def list_indices(shape: tuple[int, ...]) -> Sequence[Indices]:
    """Return the indices of a small array in row-major order."""
    return list(np.ndindex(*shape))


@dataclasses.dataclass(eq=False)
class LineRange:
    """A range of line indices, both ends included."""

    start: int
    end: int


@dataclasses.dataclass(eq=False)
class Buffer:
    """A mutable array of one thread.

    Attributes:
        line_index: The line that is reserved for its declaration.
        last_use: Ends at its last access, or with the outermost loop that repeats that access.
        is_varying: Whether each element is a vector, with a value for each SIMD lane.
        needs_memory: Whether some index is known only at run time. If not, it fits in registers.
        loop_depth: The greatest `SourceWriter.loop_depth` at which it is accessed.
    """

    name: str
    dtype: np.dtype
    size: int
    line_index: int
    last_use: LineRange
    is_varying: bool = False
    needs_memory: bool = False
    loop_depth: int = 0


class SourceWriter:
    """Emits scalar C++ in SSA form, with common subexpressions computed once in each scope.

    Attributes:
        is_host: Whether the code is for a CPU, and not for a GPU.
        loop_depth: How many of the program's own loops enclose the next line.
        constants: The bytes of the constant arrays that are indexed at run time.
        array_loops: The outermost loops over large arrays. Their `end` is exclusive.
        varying_variables: Those that differ between SIMD lanes. Only `VectorWriter` has any.
    """

    def __init__(self, *, is_host: bool) -> None:
        self.is_host = is_host
        self.varying_variables: set[Variable] = set()
        self.lines: list[str] = []
        self.buffers: list[Buffer] = []
        self.constants = bytearray()
        self.array_loops: list[LineRange] = []
        self.loop_depth = 0
        self._constant_offsets: dict[bytes, int] = {}
        self._scalars: dict[Hashable, Scalar] = {}
        self._open_loops: list[LineRange] = []
        self._last_loop_start = -1
        self._counter = itertools.count()

    def is_unrolled(self, size: int) -> bool:
        """Return whether an array of `size` elements is computed as separate scalars here."""
        return size <= _UNROLL_LIMITS[min(self.loop_depth, len(_UNROLL_LIMITS) - 1)]

    def create_name(self, prefix: str) -> str:
        """Return an unused identifier."""
        return f"{prefix}{next(self._counter)}"

    def memoize(self, key: Hashable, compute: Callable[[], Scalar]) -> Scalar:
        """Return the scalar that is in scope for `key`, calling `compute` if there is none."""
        result = self._scalars.get(key)
        if result is None:
            result = self._scalars[key] = compute()
        return result

    def load_scalar(self, c_type: str, expression: str) -> str:
        """Evaluate an expression that reads mutable state, and return its SSA name."""
        name = self.create_name("v")
        self.lines.append(f"const {c_type} {name} = {expression};")
        return name

    def define_scalar(self, c_type: str, expression: str) -> Scalar:
        """Evaluate an expression of SSA names, and return its SSA name."""
        return self.memoize((c_type, expression), lambda: self.load_scalar(c_type, expression))

    def define_index(self, expression: str, c_type: str = "int") -> Scalar:
        """Evaluate arithmetic or a comparison of indices, whose text is also valid for vectors."""
        return self.define_scalar(c_type, expression)

    def load_template(self, template: Template, operands: Sequence[Scalar]) -> str:
        """Apply `template` to operands that may be mutable variables."""
        return self.load_scalar(template.result_type, template.text.format(*operands))

    def apply_template(self, template: Template, *operands: Scalar) -> Scalar:
        """Apply `template` to SSA names and literals."""
        return self.memoize((template, operands), lambda: self.load_template(template, operands))

    def select_if(
        self, c_type: str, condition: Scalar, on_true: Scalar, on_false: Scalar
    ) -> Scalar:
        """Return `on_true` if `condition` holds, and otherwise `on_false`."""
        if isinstance(condition, int):
            return on_true if condition else on_false
        template = get_select_template("bool", c_type, 2)
        return self.apply_template(template, condition, on_false, on_true)

    def select_scalar(self, c_type: str, index: Scalar, elements: Sequence[Scalar]) -> Scalar:
        """Return `elements[index]`, with conditionals."""
        template = get_select_template("int", c_type, len(elements))
        return self.apply_template(template, index, *elements)

    def conjoin_conditions(self, *conditions: Scalar) -> Scalar:
        """Return whether all `conditions` hold."""
        unknown = [x for x in conditions if x != 1] or [1]
        return functools.reduce(functools.partial(self.apply_template, _AND), unknown)

    def declare_variable(self, c_type: str, initial: Scalar, *, is_varying: bool) -> str:
        """Declare a mutable scalar, and return its name."""
        name = self.create_name("t")
        self.lines.append(f"{c_type} {name} = {initial};")
        return name

    def create_parameter(self, c_type: str) -> str:
        """Return a name for a function's parameter, which is a vector if there are SIMD lanes."""
        return self.create_name("v")

    def is_vector(self, scalar: Scalar) -> bool:
        """Return whether `scalar` has a value for each SIMD lane."""
        return False

    def reduce_lanes(self, c_type: str, scalar: Scalar) -> Scalar:
        """Return the maximum of `scalar` over the active SIMD lanes."""
        return scalar

    @contextlib.contextmanager
    def open_scope(self, header: str) -> Iterator[None]:
        """Emit a compound statement."""
        self.lines.append(header + " {")
        outer_count = len(self._scalars)
        yield
        while len(self._scalars) > outer_count:
            self._scalars.popitem()
        self.lines.append("}")

    @contextlib.contextmanager
    def open_loop(self, header: str) -> Iterator[None]:
        """Emit a loop."""
        line_range = LineRange(len(self.lines), len(self.lines))
        self._open_loops.append(line_range)
        self._last_loop_start = line_range.start
        with self.open_scope(header):
            yield
        line_range.end = len(self.lines)
        self._open_loops.pop()
        is_short = (
            self._last_loop_start == line_range.start
            and line_range.end - line_range.start < _SHORT_LOOP_LINES
        )
        macro = "UNROLL_4" if is_short else "UNROLL_1"
        self.lines[line_range.start] = f"{macro} {self.lines[line_range.start]}"

    @contextlib.contextmanager
    def open_branch(
        self, index: Scalar, case: int, case_count: int, results: Sequence[Buffer]
    ) -> Iterator[None]:
        """Emit the branch for `index == case`, which stores to `results`. Cases come in order."""
        with self.open_scope(
            "else " * (case > 0) + f"if ({index} <= {case})" * (case < case_count - 1)
        ):
            yield

    @contextlib.contextmanager
    def open_while(
        self, condition: Variable, results: Sequence[Buffer]
    ) -> Iterator[Callable[[Scalar], None]]:
        """Emit a loop, and yield the function that leaves it unless `condition`'s scalar is true.

        Args:
            results: The carries that are read after the loop.
        """
        with self.open_loop("while (true)"):
            yield lambda is_running: self.lines.append(f"if (!{is_running}) break;")

    @contextlib.contextmanager
    def open_range(self, length: int) -> Iterator[str]:
        """Emit a counted loop, and yield its counter."""
        index = self.create_name("i")
        with self.open_loop(f"for (int {index} = 0; {index} < {length}; {index}++)"):
            yield index

    def iterate_indices(self, shape: Sequence[int]) -> Iterator[Indices]:
        """Yield the indices of an array in row-major order, inside loops unless it is small."""
        size = math.prod(shape)
        limit = size if self.is_unrolled(size) else _TRAILING_UNROLL_LIMIT
        loop_rank = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) <= limit)
        start = len(self.lines)
        with contextlib.ExitStack() as loops:
            leading = [
                0 if length == 1 else loops.enter_context(self.open_range(length))
                for length in shape[:loop_rank]
            ]
            for trailing in list_indices(tuple(shape[loop_rank:])):
                yield (*leading, *trailing)
        if size >= _MIN_OUTLINED_SIZE:
            while self.array_loops and self.array_loops[-1].start > start:
                self.array_loops.pop()
            self.array_loops.append(LineRange(start, len(self.lines)))

    def allocate_buffer(
        self, dtype: np.dtype, size: int, line_index: int | None = None, *, is_varying: bool = False
    ) -> Buffer:
        """Create a buffer that is live from `line_index`, by default from here."""
        line_index = self.reserve_line() if line_index is None else line_index
        line_range = LineRange(line_index, line_index)
        self.buffers.append(
            Buffer(self.create_name("b"), dtype, max(size, 1), line_index, line_range, is_varying)
        )
        return self.buffers[-1]

    def reserve_line(self) -> int:
        """Append an empty line to be filled in later, and return its index."""
        self.lines.append("")
        return len(self.lines) - 1

    def access_buffer(self, buffer: Buffer, offset: Scalar) -> str:
        """Return an lvalue for one element, to be used in the next line."""
        enclosing = (loop for loop in self._open_loops if loop.start > buffer.line_index)
        buffer.last_use = next(enclosing, None) or LineRange(len(self.lines), len(self.lines))
        buffer.needs_memory |= not isinstance(offset, int)
        buffer.loop_depth = max(buffer.loop_depth, self.loop_depth)
        return f"{buffer.name}({offset})"

    def load_element(self, buffer: Buffer, offset: Scalar) -> Scalar:
        """Return the current value of one element."""
        return self.load_scalar(get_c_type(buffer), self.access_buffer(buffer, offset))

    def store_element(
        self, buffer: Buffer, offset: Scalar, element: Scalar, condition: Scalar = 1
    ) -> None:
        """Overwrite one element if `condition` holds."""
        guard = "" if condition == 1 else f"if ({condition}) "
        self.lines.append(f"{guard}{self.access_buffer(buffer, offset)} = {element};")

    def load_constant(self, c_type: str, pointer: str, offset: Scalar) -> Scalar:
        """Return one element of an array that the kernel does not write."""
        return self.define_scalar(c_type, f"{pointer}[{offset}]")

    def _append_constant(self, data: bytes) -> int:
        offset = len(self.constants)
        self.constants += data + bytes(-len(data) % 8)
        return offset

    def address_constant(self, array: np.ndarray) -> str:
        """Return a pointer to the first element of a constant array."""
        data = array.tobytes()
        if data not in self._constant_offsets:
            self._constant_offsets[data] = self._append_constant(data)
        return f"((const {get_c_type(array)}*)(constants + {self._constant_offsets[data]}))"

    def define_parameter(self, value: int) -> Scalar:
        """Return an int that is loaded from `constants`, so that the text does not depend on it."""
        offset = self._append_constant(np.int32(value).tobytes())
        return self.load_scalar("int", f"*(const int*)(constants + {offset})")

    def offset_index(self, index: Scalar, offset: Scalar, scale: int = 1) -> Scalar:
        """Return `index * scale + offset`."""
        if isinstance(index, int):
            index, scale = index * scale, 1
            if isinstance(offset, int):
                return index + offset
        if index == 0 or (offset, scale) == (0, 1):
            return offset if index == 0 else index
        return self.define_index(f"{index} * {scale} + {offset}")

    def clamp_index(self, index: Scalar, limit: Scalar) -> Scalar:
        """Clamp an integer of any type to [0, limit]."""
        if isinstance(limit, int) and (isinstance(index, int) or limit <= 0):
            return min(max(index, 0), limit) if isinstance(index, int) else 0
        return self.define_index(f"{index} < 0 ? 0 : {index} > {limit} ? {limit} : {index}")

    def ravel_index(self, indices: Indices, shape: Sequence[int]) -> Scalar:
        """Return the row-major offset of `indices`."""
        axes = tuple(pair for pair in zip(indices, shape, strict=True) if pair[1] != 1)

        def compute_offset() -> Scalar:
            offset: Scalar = 0
            for index, size in axes:
                offset = self.offset_index(offset, index, size)
            return offset

        return self.memoize(axes, compute_offset)

    def unravel_index(self, offset: Scalar, shape: Sequence[int]) -> Indices:
        """Invert `ravel_index`. `offset` must lie within `shape`."""
        indices: list[Scalar] = []
        for axis, size in enumerate(shape):
            stride = math.prod(shape[axis + 1 :])
            if isinstance(offset, int) or size == 1:
                indices.append(offset // stride % size if isinstance(offset, int) else 0)
            else:
                indices.append(self.define_index(f"(unsigned){offset} / {stride} % {size}"))
        axes = tuple(pair for pair in zip(indices, shape, strict=True) if pair[1] != 1)
        self.memoize(axes, lambda: offset)  # so that raveling them again is free
        return indices
