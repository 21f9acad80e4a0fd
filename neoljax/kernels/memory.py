"""Assigns buffers to registers, to the stack frame, or to a workspace in device memory."""

import dataclasses

from neoljax.kernels.scalars import get_c_type, get_vector_type
from neoljax.kernels.writer import Buffer, SourceWriter

WARP_SIZE = 32
# The driver reserves a frame for every thread that the GPU can hold, outside JAX's memory pool:
# 2.2 GB for this size on an H100.
MAX_FRAME_BYTES = 8192
_CACHE_LINE_BYTES = 64


@dataclasses.dataclass
class _Slot:
    """Storage for buffers of one type whose live ranges do not overlap."""

    c_type: str
    item_bytes: int
    buffers: list[Buffer]

    @property
    def size(self) -> int:
        return max(buffer.size for buffer in self.buffers)

    @property
    def byte_count(self) -> int:
        return -(-self.size * self.item_bytes // 8) * 8

    def is_free_during(self, buffer: Buffer) -> bool:
        return all(
            other.last_use.end < buffer.line_index or buffer.last_use.end < other.line_index
            for other in self.buffers
        )


def _get_element_type(buffer: Buffer) -> str:
    return get_vector_type(get_c_type(buffer)) if buffer.is_varying else get_c_type(buffer)


def _count_item_bytes(buffer: Buffer, lane_count: int) -> int:
    if not buffer.is_varying:
        return buffer.dtype.itemsize
    return lane_count * (4 if get_c_type(buffer) == "bool" else buffer.dtype.itemsize)


def _pack_buffers(buffers: list[Buffer], lane_count: int) -> list[_Slot]:
    """Share slots among buffers, and return first those that gain most from the stack frame."""
    slots: list[_Slot] = []
    for buffer in sorted(buffers, key=lambda x: -x.size):
        c_type = _get_element_type(buffer)
        # A small buffer stays out of a much larger slot, which may not fit in the stack frame.
        compatible_slots = (
            slot
            for slot in slots
            if slot.c_type == c_type
            and slot.buffers[0].size <= 4 * buffer.size
            and slot.is_free_during(buffer)
        )
        if slot := next(compatible_slots, None):
            slot.buffers.append(buffer)
        else:
            slots.append(_Slot(c_type, _count_item_bytes(buffer, lane_count), [buffer]))
    return sorted(slots, key=lambda x: (-max(b.loop_depth for b in x.buffers), x.byte_count))


@dataclasses.dataclass
class Storage:
    """Where the buffers of one thread are.

    Attributes:
        declarations: The lines that must precede the code.
        array_names: The array that stores each buffer, by the buffer's name.
        workspace_slots: The type, the name and the byte offset of each array in the workspace.
        workspace_bytes: For one thread.
    """

    declarations: list[str] = dataclasses.field(default_factory=list)
    array_names: dict[str, str] = dataclasses.field(default_factory=dict)
    workspace_slots: list[tuple[str, str, int]] = dataclasses.field(default_factory=list)
    workspace_bytes: int = 0


def declare_buffers(writer: SourceWriter, lane_count: int) -> Storage:
    """Define the macro through which the code accesses each buffer."""
    storage, frame_bytes = Storage(), 0
    lines = storage.declarations
    for buffer in writer.buffers:
        if not buffer.needs_memory:
            declaration = f"{_get_element_type(buffer)} {buffer.name}_[{buffer.size}];"
            writer.lines[buffer.line_index] = declaration
            storage.array_names[buffer.name] = f"{buffer.name}_"
            lines.append(f"#define {buffer.name}(i) {buffer.name}_[i]")
    slots = _pack_buffers([x for x in writer.buffers if x.needs_memory], lane_count)
    for index, slot in enumerate(slots):
        name, stride = f"slot{index}", "1ll"
        if frame_bytes + slot.byte_count <= MAX_FRAME_BYTES:
            lines.append(f"ALIGNED {slot.c_type} {name}[{slot.size}];")
            frame_bytes += slot.byte_count
        else:
            storage.workspace_slots.append((slot.c_type, name, storage.workspace_bytes))
            storage.workspace_bytes += slot.byte_count + -slot.byte_count % _CACHE_LINE_BYTES
            stride = "WORKSPACE_STRIDE"
        storage.array_names |= {x.name: name for x in slot.buffers}
        lines += [f"#define {x.name}(i) {name}[(i) * {stride}]" for x in slot.buffers]
    return storage
