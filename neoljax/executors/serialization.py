"""Conversion of compiled programs to bytes and back.

`jax.experimental.serialize_executable` uses pickle, so this module rebuilds the same private
objects from JSON. Its callers treat any exception as a cache miss.
"""

import json
import math

import jax
import numpy as np
from jax._src import config, core
from jax._src.interpreters import pxla
from jax._src.lax.linalg import initialize_lapack
from jax._src.lib import xla_client
from jax.sharding import NamedSharding, Sharding, SingleDeviceSharding
from jaxtyping import PyTree

from neoljax.kernels import host

# This is the option's default, but passing it changes the keys of JAX's own caches.
_DISTINCT_OPTIONS = {"xla_embed_ir_in_executable": False}


def describe_backend(device: jax.Device) -> tuple[object, ...]:
    """Return the runtime's version, the processor's model and features, and the trace settings."""
    return (
        device.client.platform_version,
        device.device_kind,
        xla_client.get_topology_for_devices([device]).fingerprint(),
        [str(x) for x in config.trace_context() if not isinstance(x, core.AxisEnv)],
    )


def describe_lowered(lowered: jax.stages.Lowered) -> tuple[object, ...]:
    """Return what determines a program besides its module, its arguments and the backend."""
    lowering = lowered._lowering
    return (
        sorted(lowering.compile_args["kept_var_idx"]),
        lowering._compiler_options_kvs,  # type: ignore[attr-defined]
        [(x.shape, x.dtype, x.weak_type) for x in jax.tree.leaves(lowered.out_info)],
    )


def compile_serializable(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compile without JAX's disk cache, in this thread only.

    A CPU executable that was deserialized serializes without its machine code, and the copy then
    fails when it runs.
    """
    with config.persistent_cache_min_compile_time_secs(math.inf):
        return lowered.compile(_DISTINCT_OPTIONS)


def _create_sharding(template: Sharding, axes: list) -> Sharding:
    if not isinstance(template, NamedSharding):
        return template
    return template.update(spec=jax.P(*(tuple(x) if isinstance(x, list) else x for x in axes)))


def serialize_program(compiled: jax.stages.Compiled, template: Sharding) -> bytes:
    """Serialize a result of `compile_serializable`.

    Args:
        template: The sharding of any argument, which gives the device or the mesh.

    Raises:
        ValueError: If the program has effects or a placement that would not be restored.
    """
    source = compiled._executable._unloaded_executable  # type: ignore[attr-defined]
    output_axes = [[*getattr(x, "spec", ())] for x in source.output_shardings]
    if (
        not isinstance(template, NamedSharding | SingleDeviceSharding)
        or [_create_sharding(template, x) for x in output_axes] != [*source.output_shardings]
        or any((source.unordered_effects, source.ordered_effects, source.host_callbacks))
        or any((source.mut, source.keepalive, compiled._params.const_args))
        or any(source.dispatch_in_layouts)
    ):
        raise ValueError(f"The program {source.name} cannot be serialized.")
    executable = source.xla_executable.serialize()
    header = {
        "name": source.name,
        "used_arguments": sorted(source.kept_var_idx),
        "outputs": [(x.shape, np.dtype(x.dtype).name, x.weak_type) for x in source.output_avals],
        "output_axes": output_axes,
        "kernels": host.find_kernel_names(executable),
    }
    return json.dumps(header).encode() + b"\n" + executable


def deserialize_program(
    data: bytes, arguments: PyTree[jax.ShapeDtypeStruct], results: jax.tree_util.PyTreeDef
) -> jax.stages.Compiled:
    """Load a program for `arguments`, each of which has a sharding.

    Raises:
        ValueError: If one of its kernels is no longer in the cache.
    """
    text, _, executable = data.partition(b"\n")
    structure: PyTree
    header, (shapes, structure) = json.loads(text), jax.tree.flatten((arguments, {}))
    if not all(map(host.load_kernel, header["kernels"])):
        raise ValueError(f"A kernel of the program {header['name']} is missing.")
    if b"lapack_" in executable:  # lowering would load LAPACK; a call without it crashes
        initialize_lapack()
    template, used_indices = shapes[0].sharding, header["used_arguments"]
    devices = xla_client.DeviceList(template._device_assignment)
    inputs = [core.ShapedArray(x.shape, x.dtype, x.weak_type) for x in shapes]
    outputs = [core.ShapedArray(tuple(x), np.dtype(y), z) for x, y, z in header["outputs"]]
    client = devices[0].client
    program = pxla.UnloadedMeshExecutable(
        xla_executable=client.deserialize_executable(executable, executable_devices=devices),
        device_list=devices,
        backend=client,
        input_avals=[inputs[index] for index in used_indices],
        input_shardings=[shapes[index].sharding for index in used_indices],
        output_avals=outputs,
        output_shardings=[_create_sharding(template, axes) for axes in header["output_axes"]],
        committed=True,
        name=header["name"],
        unordered_effects=[],
        ordered_effects=[],
        keepalive=[],
        host_callbacks=[],
        kept_var_idx=set(used_indices),
        mut=None,
        xla_in_layouts=[None] * len(used_indices),
        dispatch_in_layouts=[None] * len(used_indices),
        xla_out_layouts=[None] * len(outputs),
        all_args_info=pxla.AllArgsInfo(inputs, core.DebugInfo("jit", header["name"], None, None)),
        pgle_profiler=None,
    ).load()
    argument_info = structure.unflatten(jax.stages.ArgInfo(x, False) for x in inputs)
    return jax.stages.Compiled(program, [], argument_info, results)
