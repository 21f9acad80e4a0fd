"""Collectives over the processes of a `jax.distributed` job."""

import jax
import numpy as np
from jax.experimental import multihost_utils


def all_reduce_max(*values: int) -> list[int]:
    """Wait for every process, and return the maximum of each value over all processes."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(0).tolist()


def all_gather_messages(messages: list[bytes]) -> list[list[bytes]]:
    """Return the `messages` of every process, in order of process index."""
    offsets, data = np.cumsum([0, *map(len, messages)]), np.frombuffer(b"".join(messages), np.uint8)
    max_offset_count, max_byte_count = all_reduce_max(offsets.size, data.size + 1)
    padded = (
        np.pad(offsets, (0, max_offset_count - offsets.size), constant_values=-1),
        np.pad(data, (0, max_byte_count - data.size)),
    )
    return [
        [message.tobytes() for message in np.split(data, offsets[offsets >= 0])[1:-1]]
        for offsets, data in zip(*multihost_utils.process_allgather(padded), strict=True)
    ]
