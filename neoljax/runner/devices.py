"""Device lookup, memory estimates, and the placement of runs on devices."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding
from jaxtyping import PyTree

from neoljax.agents.normalization import GENE_NAMES
from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.platforms import use_platform
from neoljax.base.sharding import MESH_AXIS, RowLayout, population_layout
from neoljax.executors.base import EVALUATOR_LANE_COUNT, DeviceSpec, Executor
from neoljax.executors.compilation import convert_leaves_to_arrays, describe_shapes, start_compiling
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.normalized_inputs import select_normalized_inputs
from neoljax.genome.genes import Genome
from neoljax.kernels.mapping import enable_kernels
from neoljax.search.base import AbstractSearch, SearchState

Device = Any  # jax.Device, which mypy does not accept as a type
_INSTALL_HINTS = {
    "cpu": "",
    "gpu": " install the `cuda` extra,",
    "tpu": " install the `tpu` extra,",
}


def find_devices(request: object, *, across_hosts: bool = False) -> tuple[Device, ...]:
    """Return the devices that `request` names, or raise `UsageError`.

    Args:
        request: `all`, one device such as `gpu:1`, or JAX devices. `cpu`, `gpu`, `tpu` or None
            (the default platform) selects all of this process's devices of that platform.
        across_hosts: Whether `all` includes the devices of other processes.
    """
    if request is None or request == "all":
        return tuple(jax.devices() if request and across_hosts else jax.local_devices())
    if not isinstance(request, str):
        devices = tuple(request) if isinstance(request, list | tuple) else (request,)
        if not devices or not all(isinstance(device, jax.Device) for device in devices):
            raise UsageError(
                f"device must be a name such as 'gpu', or jax devices, not {request!r}."
            )
        return devices
    platform, _, index = request.strip().lower().replace("cuda", "gpu").partition(":")
    if platform not in _INSTALL_HINTS:
        raise make_unknown_name_error("device", request, [*_INSTALL_HINTS, "all"])
    try:
        devices = tuple(jax.local_devices(backend=platform))
    except RuntimeError:
        devices = ()
    if not (index or "0").isdecimal() or int(index or 0) >= len(devices):
        raise UsageError(
            f"There is no device {request!r}: jax finds {len(devices)} {platform.upper()} devices. "
            f"To continue,{_INSTALL_HINTS[platform] * (not devices)} choose another device, or "
            "omit `device`."
        )
    return (devices[int(index)],) if index else devices


def format_devices(*devices: Device) -> str:
    """Return the text of `Run.device`, such as `cpu`, `gpu:0 (NVIDIA H100)` or `4 x cpu`."""
    first = devices[0]
    model = "" if first.platform == "cpu" else f" ({first.device_kind})"
    if len(devices) > 1:
        return f"{len(devices)} x {first.platform}{model}"
    return f"{first.platform}:{first.id}{model}" if model else "cpu"


def _get_free_bytes(device: Device) -> int:
    """Return the memory that can still be allocated on `device`."""
    stats = device.memory_stats()
    return (
        stats["bytes_limit"] - stats["bytes_in_use"] if stats else psutil.virtual_memory().available
    )


def estimate_required_bytes(
    experiment: Experiment,
    capacity: tuple[int, int],
    executor: Executor,
    platform: str,
    device_count: int = 1,
    *,
    keeps_population: bool = False,
) -> int:
    """Estimate a run's peak memory on each of the `device_count` devices that split its lanes.

    The factors cover what XLA reports for the compiled step.
    """
    schema, search, (node_count, connection_count) = experiment.schema, experiment.search, capacity
    genome_bytes = 4 * (
        node_count * (1 + len(schema.node_attributes))
        + connection_count * (3 + len(schema.connection_attributes))
        + schema.global_value_count
        + len(GENE_NAMES) * schema.observation_count * bool(select_normalized_inputs(experiment))
    )
    with use_platform(platform), executor.configure_reproduction():
        # A kernel holds no matrix for each genome.
        reachability_bytes = 0 if enable_kernels.value else 4 * node_count * -(-node_count // 32)
    lane_count = -(-search.population // device_count)
    row_count = lane_count if search.can_shard_population else search.population
    reproduction_bytes = (
        row_count * (6 * genome_bytes + 4 * reachability_bytes) + search.population * 1024
    )
    stored_bytes = (3 * search.stored_genome_count + 1024) * genome_bytes  # includes the finalists
    stored_bytes += 2 * row_count * genome_bytes * keeps_population  # of two consecutive chunks
    evaluation_bytes = executor.estimate_bytes(
        executor.estimate_lane_bytes(experiment.evaluation_spec, capacity),
        max(lane_count, EVALUATOR_LANE_COUNT),
        platform,
    )
    return (
        search.estimate_memory_bytes(schema) + reproduction_bytes + stored_bytes + evaluation_bytes
    )


def compute_max_runs_per_device(
    experiment: Experiment,
    capacity: tuple[int, int],
    executor: Executor,
    devices: tuple[Device, ...],
    *,
    shards_lanes: bool = False,
    keeps_population: bool = False,
) -> int:
    """Return the number of runs that fit in each device's memory, or raise `UsageError` if 0.

    Args:
        shards_lanes: Whether `devices` split each run's lanes, instead of splitting the runs.
        keeps_population: Whether each chunk returns its last generation.
    """
    local_devices = [device for device in devices if device.process_index == jax.process_index()]
    device_count = len(devices) if shards_lanes else 1
    required_bytes = estimate_required_bytes(
        experiment,
        capacity,
        executor,
        devices[0].platform,
        device_count,
        keeps_population=keeps_population,
    )
    sharing_count = len(local_devices) if devices[0].platform == "cpu" else 1  # CPUs share memory
    free_bytes = min(map(_get_free_bytes, local_devices)) // sharing_count
    if required_bytes > free_bytes:
        raise UsageError(
            f"{experiment.search.population:,} genomes with a capacity of {capacity[0]:,} nodes "
            f"and {capacity[1]:,} links need about {required_bytes / 1e9:,.1f} GB"
            f"{f' on each of {device_count} devices' * (device_count > 1)}, but "
            f"{format_devices(local_devices[0])} has {free_bytes / 1e9:,.1f} GB free. Lower "
            "search.population, or set genome.max_nodes and genome.max_links."
        )
    return free_bytes // required_bytes


def _create_mesh(devices: tuple[Device, ...]) -> Mesh:
    return Mesh(np.array(devices), (MESH_AXIS,))


def create_device_spec(devices: tuple[Device, ...], *, shards_lanes: bool) -> DeviceSpec:
    """Describe `devices` to an executor. If `shards_lanes`, they split each run's lanes."""
    is_sharded = shards_lanes and len(devices) > 1
    return DeviceSpec(devices[0].platform, _create_mesh(devices) if is_sharded else None)


@functools.cache
def _map_over_runs(function: Callable, devices: tuple[Device, ...], static: tuple) -> Callable:
    """Vectorize `function` over a leading axis of runs that is sharded across `devices`."""
    vectorized = jax.vmap(functools.partial(function, **dict(static)))
    mesh, spec = _create_mesh(devices), jax.P(MESH_AXIS)
    return jax.jit(
        jax.shard_map(vectorized, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    )


@functools.cache
def _loop_over_runs(function: Callable, static: tuple) -> Callable:
    """Apply `function` to one run after another along a leading axis, in one program."""

    def call_for_each_run(*arguments: PyTree) -> PyTree:
        return jax.lax.map(lambda x: function(*x, **dict(static)), arguments)

    return jax.jit(call_for_each_run)


def _map_population[T](function: Callable[[Genome], Genome], tree: T) -> T:
    """Apply `function` to `genomes` of each `SearchState` in `tree`."""

    def is_state(node: object) -> bool:
        return isinstance(node, SearchState)

    return jax.tree.map(
        lambda x: x.replace(genomes=function(x.genomes)) if is_state(x) else x,
        tree,
        is_leaf=is_state,
    )


def _describe_sharded_arrays(tree: PyTree, layout: RowLayout) -> PyTree:
    """Return the shapes and shardings of `tree` on the devices, where its population is padded."""

    def describe_population(genomes: Genome) -> Genome:
        padded = layout.add_padding(genomes)
        return jax.tree.map(lambda x: x.update(sharding=layout.get_sharding(x)), padded)

    replicated = describe_shapes(tree, NamedSharding(layout.mesh, jax.P()))
    return _map_population(describe_population, replicated)


def _get_shardings(tree: PyTree, layout: RowLayout) -> PyTree:
    return jax.tree.map(lambda x: x.sharding, _describe_sharded_arrays(tree, layout))


@functools.cache
def _shard_population(function: Callable, layout: RowLayout, static: tuple) -> Callable:
    """Adapt `function` to arguments and results whose population is padded and sharded."""

    def call_sharded(*arguments: PyTree) -> PyTree:
        with population_layout(layout):
            results = function(*_map_population(layout.remove_padding, arguments), **dict(static))
        return jax.lax.with_sharding_constraint(
            _map_population(layout.add_padding, results), _get_shardings(results, layout)
        )

    return jax.jit(call_sharded)


def _put_population(layout: RowLayout, genomes: Genome) -> Genome:
    """Transfer only its own shard of `genomes` to each device of this process."""
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, layout.get_sharding(x), x.__getitem__),
        layout.add_padding(genomes),
    )


def _take_genomes(state: SearchState, indices: jax.Array) -> Genome:
    return state.genomes[indices]


def _fetch_population(layout: RowLayout, genomes: Genome) -> Genome:
    """Transfer `genomes` to the host. If the mesh spans processes, all of them must call this."""
    if not layout.mesh.is_multi_process:
        return layout.remove_padding(jax.device_get(genomes))
    # One shard at a time, because a device may not have memory for the whole population.
    take_genomes = _shard_population(_take_genomes, layout, ())
    shards = [
        jax.device_get(take_genomes(SearchState(genomes, None), indices))  # type: ignore[arg-type]
        for indices in np.arange(layout.mesh.size * layout.shard_size).reshape(layout.mesh.size, -1)
    ]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: layout.row_count], *shards)


@dataclasses.dataclass(frozen=True)
class Placement:
    """The layout of a batch on devices. On the host, every array has a leading axis of runs.

    Attributes:
        batch_size: The number of runs in one program, sharded evenly across the devices. If None,
            a program has one run and no axis of runs, and the devices split its lanes.
        layout: The shards of that one run's population, or None if each device holds all of it.
        is_sequential: Whether the program loops over the runs on one device, instead of
            vectorizing them. Each run then executes the operations of a single run.
    """

    executor: Executor
    devices: tuple[Device, ...]
    batch_size: int | None = None
    layout: RowLayout | None = None
    is_sequential: bool = False

    @classmethod
    def for_single_run(
        cls, executor: Executor, devices: tuple[Device, ...], search: AbstractSearch
    ) -> "Placement":
        """Return the placement of one run, with its population sharded if `search` allows it."""
        if len(devices) == 1 or not search.can_shard_population:
            return cls(executor, devices)
        return cls(executor, devices, layout=RowLayout(_create_mesh(devices), search.population))

    @functools.cached_property
    def sharding(self) -> jax.sharding.Sharding:
        """The sharding of every array, except those that `layout` shards."""
        if (self.batch_size is None or self.is_sequential) and len(self.devices) == 1:
            return SingleDeviceSharding(self.devices[0])
        return NamedSharding(
            _create_mesh(self.devices), jax.P() if self.batch_size is None else jax.P(MESH_AXIS)
        )

    def start_compiling(self, function: Callable, *arguments: PyTree, **static: object) -> Future:
        """Start compiling a jitted function, given the shapes of one run's arguments."""
        if self.layout:
            sharded_function = _shard_population(function, self.layout, tuple(static.items()))
            return start_compiling(
                sharded_function, *_describe_sharded_arrays(arguments, self.layout)
            )
        if self.batch_size is None:
            return start_compiling(function, *describe_shapes(arguments, self.sharding), **static)
        stacked = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((self.batch_size, *x.shape), x.dtype), arguments
        )
        batched_function = (
            _loop_over_runs(function, tuple(static.items()))
            if self.is_sequential
            else _map_over_runs(function, self.devices, tuple(static.items()))
        )
        return start_compiling(batched_function, *describe_shapes(stacked, self.sharding))

    def put_on_devices(self, trees: Sequence[PyTree]) -> PyTree:
        """Transfer one tree per run to the devices, padding the batch with copies of the last."""
        if self.batch_size is not None:
            padded = [*trees, *[trees[-1]] * (self.batch_size - len(trees))]
            stacked = jax.tree.map(lambda *x: np.array(x, jax.dtypes.result_type(x[0])), *padded)
            return jax.device_put(stacked, self.sharding)
        tree = convert_leaves_to_arrays(trees[0])
        if self.layout:
            shardings = _get_shardings(tree, self.layout)
            tree = _map_population(functools.partial(_put_population, self.layout), tree)
            return jax.device_put(tree, shardings)
        return jax.device_put(tree, self.sharding)

    def pad_to_batch[T](self, tree: T) -> T:
        """Pad the leading axis of runs to `batch_size`, or remove it if that is None."""
        if (size := self.batch_size) is None:
            return jax.tree.map(lambda x: x[0], tree)
        return jax.tree.map(
            lambda x: x if len(x) == size else x.take(np.arange(size), 0, mode="clip"), tree
        )

    def to_host(self, tree: PyTree, run_count: int) -> PyTree:
        """Transfer `tree` to the host, with a leading axis of `run_count` runs."""
        if self.layout:
            tree = _map_population(functools.partial(_fetch_population, self.layout), tree)
        index = None if self.batch_size is None else slice(run_count)
        return jax.tree.map(lambda x: np.asarray(x)[index], jax.device_get(tree))
