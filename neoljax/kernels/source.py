"""The complete source of a kernel, for NVRTC or for clang."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

from neoljax.kernels.clang import has_fused_multiply_add
from neoljax.kernels.divergence import find_varying_variables
from neoljax.kernels.errors import KernelError
from neoljax.kernels.generator import generate_block
from neoljax.kernels.host_functions import define_functions
from neoljax.kernels.ir import Block, Variable
from neoljax.kernels.memory import Storage, declare_buffers
from neoljax.kernels.outlining import outline_loops
from neoljax.kernels.scalars import Scalar, get_c_type
from neoljax.kernels.values import Value
from neoljax.kernels.vector_writer import VectorWriter
from neoljax.kernels.writer import Indices, SourceWriter

KERNEL_NAME = "thread_kernel"

_PLATFORMS, _HOST_VECTORS, _HOST_MATH = (
    Path(__file__).with_name(name).read_text()
    for name in ("platforms.h", "host_vectors.h", "host_math.h")
)
# The text does not depend on a longer leading axis of a shared argument, such as a population.
_MAX_LITERAL_SIZE = 8


@dataclasses.dataclass(frozen=True)
class ArgumentLayout:
    """How the grid of threads indexes one argument.

    Attributes:
        is_mapped: For each grid axis, whether the argument has it. The last axis is the lanes.
        has_lanes_last: Whether the lane axis follows a lane's own axes. The other grid axes always
            precede them.
        is_pool: Whether the length of its leading axis follows the grid's shape in `grid`.
    """

    is_mapped: tuple[bool, ...]
    has_lanes_last: bool = False
    is_pool: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class KernelSource:
    """A kernel for any size of grid.

    Its parameters are the arguments, the grid's shape as int32, `constants`, the results with the
    grid axes leading, and the workspace. On the host, the thread's index and item range follow.

    Attributes:
        workspace_bytes: For each thread. On a GPU, the workspace must cover whole warps.
    """

    text: str
    constants: np.ndarray
    workspace_bytes: int


def _locate_lane(writer: SourceWriter, size: Scalar, layout: ArgumentLayout) -> Scalar:
    """Return the offset of this thread's first element in an argument or a result of `size`."""
    offset = "0ll"
    for axis, is_mapped in enumerate(layout.is_mapped):
        if is_mapped:
            is_interleaved = layout.has_lanes_last and axis == len(layout.is_mapped) - 1
            offset = f"({offset} * {size if is_interleaved else 1} * grid[{axis}] + index{axis})"
    return writer.define_scalar("long long", f"{offset} * {1 if layout.has_lanes_last else size}")


def _view_argument(
    writer: SourceWriter, name: str, variable: Variable, layout: ArgumentLayout
) -> Value:
    size: Scalar = variable.size
    leading_size = None
    if not layout.is_mapped[-1] and variable.shape and variable.shape[0] > _MAX_LITERAL_SIZE:
        leading_size = (
            writer.define_scalar("int", f"grid[{len(layout.is_mapped)}]")
            if layout.is_pool
            else writer.define_parameter(variable.shape[0])
        )
        size = f"{leading_size} * {variable.size // variable.shape[0]}"
    pointer = f"({name} + {_locate_lane(writer, size, layout)})"

    def load_element(indices: Indices) -> Scalar:
        c_type, offset = get_c_type(variable.aval), writer.ravel_index(indices, variable.shape)
        if not layout.has_lanes_last:
            return writer.load_constant(c_type, pointer, offset)
        stride = f"(long long)grid[{len(layout.is_mapped) - 1}]"
        return writer.define_scalar(c_type, f"{pointer}[{offset} * {stride}]")

    value = Value(writer, variable.aval, load_element, leading_size=leading_size)
    return value.materialize() if value.size == 1 else value


def _count_lanes(block: Block) -> int:
    """Return the number of lanes of the `map_simd` calls in `block`, or 1 if it has none."""
    counts = {x.params["lane_count"] for x in block.walk_operations() if "lane_count" in x.params}
    if len(counts) > 1 or any(count.bit_count() != 1 for count in counts):
        raise KernelError(f"`map_simd` needs one power of two of lanes, not {sorted(counts)}")
    return max(counts, default=1)


def _format_host_header(kernel: str, lane_count: int) -> list[str]:
    """Return the types and functions that `kernel` needs on a CPU."""
    return [
        f"#define HAS_FMA {int(has_fused_multiply_add())}",
        *((f"#define LANE_COUNT {lane_count}", _HOST_VECTORS) if lane_count > 1 else ()),
        _HOST_MATH,
        *define_functions(kernel, lane_count),
    ]


def _format_kernel(block: Block, rank: int, storage: Storage, statements: list[str]) -> list[str]:
    """Return the lines of the function that runs one item, and of the kernel that calls it."""
    pointers = [
        *((f"const {get_c_type(x.aval)}", f"argument{i}") for i, x in enumerate(block.inputs)),
        ("const int", "grid"),
        ("const unsigned char", "constants"),
        *((get_c_type(x.aval), f"result{i}") for i, x in enumerate(block.outputs)),
    ]
    signature = ", ".join(f"{c_type}* __restrict__ {name}" for c_type, name in pointers)
    slots = storage.workspace_slots
    slot_parameters = "".join(f", {c_type}* __restrict__ {name}" for c_type, name, _ in slots)
    slot_arguments = "".join(
        f", ({c_type}*)(workspace + {offset} * WORKSPACE_STRIDE) + THREAD_INDEX % WORKSPACE_STRIDE"
        for c_type, _, offset in slots
    )
    sizes = [f"(unsigned)grid[{axis}]" for axis in range(rank)]
    return [
        f"ITEM_FUNCTION void run_item(unsigned item, {signature}{slot_parameters}) {{",
        *storage.declarations,
        *(
            f"const int index{axis} = {' / '.join(['item', *sizes[axis + 1 :]])} % {sizes[axis]};"
            for axis in range(rank)
        ),
        *filter(None, statements),
        "}",
        f"KERNEL void {KERNEL_NAME}({signature}, unsigned char* workspace LAUNCH_PARAMETERS) {{",
        "workspace += THREAD_INDEX / WORKSPACE_STRIDE * WORKSPACE_STRIDE",
        f"* {storage.workspace_bytes};",
        f"UNROLL_1 for (unsigned item = ITEM_START; item < ITEM_STOP({' * '.join(sizes)});",
        "item += ITEM_STEP)",
        f"run_item(item, {', '.join(name for _, name in pointers)}{slot_arguments});",
        "}",
    ]


@functools.lru_cache(maxsize=256)
def generate_source(
    block: Block, layouts: tuple[ArgumentLayout, ...], rank: int, platform: str
) -> KernelSource:
    """Generate the kernel that runs `block` at every point of a grid.

    Args:
        block: Accepted by `check_operations`.
        layouts: One for each input of `block`.
        rank: The number of grid axes.
        platform: `cpu` or `cuda`.

    Raises:
        KernelError: If an operation cannot be translated after all, or the source is too long.
    """
    if (lane_count := _count_lanes(block)) > 1:
        writer: SourceWriter = VectorWriter(lane_count, find_varying_variables(block))
    else:
        writer = SourceWriter(is_host=platform == "cpu")
    arguments = {
        variable: _view_argument(writer, f"argument{index}", variable, layout)
        for index, (variable, layout) in enumerate(zip(block.inputs, layouts, strict=True))
    }
    try:
        results = generate_block(writer, block, arguments)
    except KernelError:
        raise
    except Exception as error:  # such as a primitive to which a later JAX gave new parameters
        raise KernelError(f"generating its code failed with {error!r:.200}") from error
    for index, result in enumerate(results):
        start = _locate_lane(writer, result.size, ArgumentLayout((True,) * rank))
        for indices in writer.iterate_indices(result.shape):
            element, offset = (
                result.read_element(indices),
                writer.ravel_index(indices, result.shape),
            )
            writer.lines.append(f"(result{index} + {start})[{offset}] = {element};")
    storage = declare_buffers(writer, lane_count)
    if writer.is_host:
        outline_loops(writer, storage.array_names)
    kernel = "\n".join(_format_kernel(block, rank, storage, writer.lines))
    lines = [
        _PLATFORMS,
        *(_format_host_header(kernel, lane_count) if writer.is_host else ()),
        kernel,
    ]
    # Never empty, uniform or an iota, which XLA would fill with a kernel of its own at each call.
    constants = np.frombuffer(bytes(writer.constants) + bytes((1, 0) * 4), np.uint8)
    return KernelSource("\n".join(lines), constants, storage.workspace_bytes)


def count_workspace_bytes(source: KernelSource, thread_count: int) -> int:
    """Return the size of the workspace for `thread_count` threads, at least 1."""
    return max(thread_count * source.workspace_bytes, 1)
