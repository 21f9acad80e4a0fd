"""ES-HyperNEAT as a recursion in plain Python: the reference for tests and for timing."""

import math
import statistics
from collections.abc import Callable, Iterator

Point = tuple[float, float]
Field = Callable[[float, float], float]
_LAYERS = (
    (math.sin, lambda z: math.exp(-z * z), math.tanh, abs, float),
    (math.sin, lambda z: math.exp(-z * z), math.tanh, float),
    (math.tanh,),
)


def evaluate_cppn(genes: list[float], source: Point, target: Point) -> float:
    """Evaluate the dense CPPN."""
    values, start = [*source, *target, math.dist(source, target)], 0
    for functions in _LAYERS:
        unit_count, bias_start = len(functions), start + len(values) * len(functions)
        values = [
            function(
                genes[bias_start + unit]
                + sum(map(float.__mul__, values, genes[start + unit : bias_start : unit_count]))
            )
            for unit, function in enumerate(functions)
        ]
        start = bias_start + unit_count
    return values[0]


def _compute_variance(values: list[float]) -> float:
    mean = statistics.fmean(values)
    return statistics.fmean((value - mean) ** 2 for value in values)


class QuadtreeCell:
    """A square of the quadtree, with the value of the field at its center."""

    def __init__(self, field: Field, x: float, y: float, level: int) -> None:
        self.field, self.x, self.y, self.level, self.value = field, x, y, level, field(x, y)
        self.children: list[QuadtreeCell] = []

    def subdivide_cell(self) -> "QuadtreeCell":
        offset = 0.5 ** (self.level + 1)
        centers = [
            (self.x + dx, self.y + dy) for dx in (-offset, offset) for dy in (-offset, offset)
        ]
        self.children = [QuadtreeCell(self.field, x, y, self.level + 1) for x, y in centers]
        if self.level < 1 or (
            self.level < 2 and _compute_variance([c.value for c in self.children]) > 0.03
        ):
            for child in self.children:
                child.subdivide_cell()
        return self

    def list_leaf_values(self) -> list[float]:
        return [value for child in self.children for value in child.list_leaf_values()] or [
            self.value
        ]

    def iterate_connections(self) -> Iterator[tuple[Point, float]]:
        for child in self.children:
            if _compute_variance(child.list_leaf_values()) > 0.03:
                yield from child.iterate_connections()
                continue
            x, y, distance = child.x, child.y, 2 * 0.5**child.level
            neighbors = (x - distance, y), (x + distance, y), (x, y - distance), (x, y + distance)
            left, right, down, up = (abs(child.value - self.field(*point)) for point in neighbors)
            if max(min(left, right), min(down, up)) > 0.1:
                yield (x, y), 3 * child.value


def find_connection_weights(field: Field) -> dict[Point, float]:
    """Return the weight of each site that `field` connects to."""
    return dict(QuadtreeCell(field, 0.0, 0.0, 0).subdivide_cell().iterate_connections())


def _find_connected_sites(
    connections: dict, kept_sites: set, inputs: list, outputs: list, allow_cycles: bool
) -> set:
    def find_reachable(start_points: list, direction: slice) -> set:
        visited, frontier = set(), set(start_points)
        while frontier:
            frontier = {
                b
                for a, b in (pair[direction] for pair in connections)
                if a in frontier and b in kept_sites
            } - visited
            visited |= frontier
            frontier = frontier if allow_cycles else set()
        return visited

    return find_reachable(inputs, slice(None)) & find_reachable(outputs, slice(None, None, -1))


def _get_sort_key(site: Point) -> tuple:
    return site[0].as_integer_ratio()[1], *site


def build_network(
    genes: list[float],
    budget: float,
    inputs: list[Point],
    outputs: list[Point],
    *,
    allow_cycles: bool,
) -> dict[tuple[Point, Point], float]:
    """Return the weights of the network that a genome encodes, by source and target."""

    def find_outgoing(anchors: list[Point]) -> dict:
        return {
            (anchor, site): weight
            for anchor in anchors
            for site, weight in find_connection_weights(
                lambda x, y, a=anchor: evaluate_cppn(genes, a, (x, y))
            ).items()
            if site != anchor
        }

    def select_connections(kept_sites: set) -> dict:
        return {
            pair: weight
            for pair, weight in connections.items()
            if set(pair) <= {*kept_sites, *inputs, *outputs}
        }

    connections = find_outgoing(inputs)
    connections |= find_outgoing(list({site for _, site in connections}))
    for anchor in outputs:
        incoming = find_connection_weights(lambda x, y, a=anchor: evaluate_cppn(genes, (x, y), a))
        connections |= {(site, anchor): weight for site, weight in incoming.items()}
    sites = {point for pair in connections for point in pair} - {*inputs, *outputs}
    kept_sites = _find_connected_sites(connections, sites, inputs, outputs, allow_cycles)
    strength = dict.fromkeys(kept_sites, 0.0)
    for pair, weight in select_connections(kept_sites).items():
        for site in kept_sites.intersection(pair):
            strength[site] += abs(weight)
    max_site_count = 1 + math.floor(15 * abs((budget + 1) % 2 - 1) + 0.5)
    kept_sites = set(
        sorted(kept_sites, key=lambda site: (-strength[site], _get_sort_key(site)))[:max_site_count]
    )
    return select_connections(
        _find_connected_sites(connections, kept_sites, inputs, outputs, allow_cycles)
    )
