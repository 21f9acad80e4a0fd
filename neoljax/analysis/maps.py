"""Spatial figures: an archive's cells, a substrate's nodes, and a CPPN's weight pattern."""

from collections.abc import Sequence
from typing import Any

import jax
import matplotlib
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from neoljax.analysis.style import create_figure, use_report_style
from neoljax.base.errors import UsageError, make_unknown_name_error
from neoljax.base.precision import with_single_precision
from neoljax.experiment.individual import Individual
from neoljax.interactive.networks import resolve_network
from neoljax.results.collection import Archive
from neoljax.storage.networks.dot import NEGATIVE_WEIGHT_COLOR, POSITIVE_WEIGHT_COLOR
from neoljax.storage.networks.graphs import compute_substrate_tables

_MAX_CONNECTION_COUNT, _RESOLUTION, _VORONOI_RESOLUTION = 2000, 96, 400


def _project_grid(elites: Archive, indices: list[int]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the bin edges of the axes at `indices`, and the maximum fitness over the others."""
    edges = [list(elites.edges.values())[index] for index in indices]
    grid = np.moveaxis(elites.fitness, indices, range(len(indices)))
    return edges, np.fmax.reduce(grid.reshape(*grid.shape[: len(indices)], -1), -1)


def _project_cvt(elites: Archive, indices: list[int]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the edges and the fitness of a raster over the descriptors at `indices`.

    If those are all the descriptors, the raster shows the Voronoi cells. Otherwise each of its
    bins has the maximum over the centroids that project into it.
    """
    centroids, dimension = elites.arrays["centroids"][:, indices], len(indices)
    if dimension == len(elites.bounds):
        ticks = (np.arange(_VORONOI_RESOLUTION) + 0.5) / _VORONOI_RESOLUTION
        points = np.stack(np.meshgrid(*[ticks] * dimension, indexing="ij"), -1)
        raster = elites.fitness[KDTree(centroids).query(points)[1]]
    else:
        bin_count = int(np.clip((len(centroids) / 4) ** (1 / dimension), 1, 64))
        raster = np.full((bin_count,) * dimension, np.nan)
        bins = np.minimum((centroids * bin_count).astype(int), bin_count - 1)
        np.fmax.at(raster, tuple(bins.T), elites.fitness)
    bounds = list(elites.bounds.values())
    return [np.linspace(*bounds[index], len(raster) + 1) for index in indices], raster


@use_report_style
def archive(source: object, descriptors: Sequence[str] | None = None) -> Figure:
    """Color each cell of an archive by its elite's fitness.

    With more descriptors than are shown, the color is the maximum over the others.

    Args:
        source: A `Run` of `map-elites`, `cma-me` or `cma-mae`, or its `archive`.
        descriptors: The names of one or two descriptors to show. By default, the first two.

    Returns:
        A matplotlib figure.

    Raises:
        UsageError: If `source` has no archive, or `descriptors` are not one or two of its own.
    """
    if not isinstance(elites := getattr(source, "archive", source), Archive):
        raise UsageError(
            "Only a run of map-elites, cma-me or cma-mae has an archive to draw, not "
            f"source={source!r:.80}."
        )
    all_names = list(elites.bounds)
    names = all_names[:2] if descriptors is None else np.atleast_1d(descriptors).tolist()
    for name in (name for name in names if name not in all_names):
        raise make_unknown_name_error("descriptor", name, all_names)
    if len(names) not in (1, 2) or len(set(names)) < len(names):
        raise UsageError(f"descriptors={descriptors!r} must be one or two different names.")
    project = _project_grid if elites.centroids is None else _project_cvt
    edges, grid = project(elites, [all_names.index(name) for name in names])
    (x_label, x_edges), (y_label, y_edges), *_ = *zip(names, edges, strict=True), ("", [0, 1])
    title = f"The archive: {len(elites):,} of {elites.fitness.size:,} cells filled"
    figure, axes = create_figure(title, height=4, xlabel=x_label, ylabel=y_label)
    colormap = matplotlib.colormaps["viridis"].with_extremes(bad="0.92")
    grid = np.ma.masked_invalid(grid).reshape(len(x_edges) - 1, -1)
    mesh = axes.pcolormesh(x_edges, y_edges, grid.T, cmap=colormap, rasterized=True)
    figure.colorbar(mesh, label="Fitness on entry")
    return figure


def _resolve_cppn(source: object) -> Individual:
    network = resolve_network(source)
    if not network.cell.require_experiment().encoding.has_substrate:
        raise UsageError(
            "Only the encodings hyperneat and es-hyperneat have a CPPN and a substrate, but "
            f"encoding={network.cell.settings['encoding']}."
        )
    return network


@use_report_style
def draw_substrate(source: object) -> Figure:
    """Draw a substrate's nodes at their first two coordinates, and its strongest connections.

    Args:
        source: A HyperNEAT network, as for `pattern`.
    """
    network = _resolve_cppn(source)
    connections, _, _, coordinates = compute_substrate_tables(network)
    weights = connections["weight"] + connections.get("modulation", 0)
    positions = np.pad(coordinates, ((0, 0), (0, 1)))[:, :2]
    input_count = weights.shape[1] - len(weights)
    output_count = network.cell.require_experiment().task.actions.size
    count = int(np.count_nonzero(weights))
    strongest = np.argsort(-np.abs(weights), None)[: min(count, _MAX_CONNECTION_COUNT)]
    rows, columns = np.unravel_index(strongest[::-1], weights.shape)
    title_suffix = f", of which the {strongest.size:,} strongest" if count > strongest.size else ""
    title = f"The substrate: {count:,} links{title_suffix}"
    figure, axes = create_figure(title, height=4.6, aspect="equal")
    magnitudes = np.abs(weights[rows, columns])
    axes.add_collection(
        LineCollection(
            list(np.stack([positions[columns], positions[input_count + rows]], 1)),
            colors=np.where(
                weights[rows, columns] > 0, POSITIVE_WEIGHT_COLOR, NEGATIVE_WEIGHT_COLOR
            ),
            linewidths=0.2 + 1.8 * magnitudes / magnitudes.max(initial=1e-9),
            alpha=0.5,
        )
    )
    is_connected = weights.any(0) | np.pad(weights.any(1), (input_count, 0))
    hidden_indices = input_count + np.flatnonzero(is_connected[input_count:-output_count])
    node_size = 70 if len(positions) < 100 else 14
    for label, (x, y), marker, color in (
        ("input", positions[:input_count].T, "s", "white"),
        ("hidden", positions[hidden_indices].T, "o", "0.7"),
        ("output", positions[-output_count:].T, "^", "0.2"),
    ):
        axes.scatter(x, y, node_size, color, marker=marker, edgecolors="0.2", zorder=3, label=label)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


@use_report_style
@with_single_precision
def pattern(source: object, origin: np.typing.ArrayLike | None = None) -> Figure:
    """Plot the CPPN's weight from `origin` to each point of the square from -1 to 1.

    Args:
        source: An `Individual`, a `Run` (its champion) or a `Sweep` (its best champion).
        origin: One value for each substrate dimension. By default, the middle input's coordinates.
            The targets are 0 in every dimension after the second.

    Returns:
        A matplotlib figure.

    Raises:
        UsageError: If the encoding has no CPPN, or `origin` has the wrong length.
    """
    network = _resolve_cppn(source)
    decoder = network.cell.require_experiment().evaluation_spec.decoder
    coordinates = compute_substrate_tables(network).coordinates
    default_origin = coordinates[decoder.observations.size // 2]
    point = np.asarray(default_origin if origin is None else origin, "f4")
    if point.shape != default_origin.shape:
        raise UsageError(f"origin={point.tolist()} must have {default_origin.size} coordinates.")
    ticks = np.linspace(-1, 1, _RESOLUTION)
    planes = [*np.meshgrid(ticks, ticks), *np.zeros((point.size, _RESOLUTION, _RESOLUTION))]
    targets = np.stack(planes, -1).reshape(_RESOLUTION**2, -1)[:, : point.size].astype("f4")
    encoding: Any = decoder.encoding  # `has_substrate` guarantees `query_weights`
    weights = jax.jit(
        lambda genome: encoding.query_weights(decoder, genome[None], 0 * targets + point, targets)
    )(network.to_arrays())
    title = f"The CPPN's pattern of weights from ({', '.join(f'{x:.2g}' for x in point)})"
    figure, axes = create_figure(title, height=4)
    axes.set(xticks=(-1, 0, 1), yticks=(-1, 0, 1))
    image = np.reshape(weights, (_RESOLUTION, _RESOLUTION))
    figure.colorbar(
        axes.imshow(image, "RdBu", vmin=-1, vmax=1, origin="lower", extent=(-1, 1, -1, 1))
    )
    return figure
