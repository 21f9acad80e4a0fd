"""Cycle detection and evaluation order, against NetworkX."""

import jax
import networkx as nx
import numpy as np
import pytest

from neoljax.genome.reachability import compute_evaluation_order, would_close_cycle
from neoljax.genome.slots import Graph, map_genomes
from neoljax.kernels.mapping import enable_kernels
from neoljax.kernels.rows import map_rows
from tests.genome.builders import SCHEMA
from tests.helpers import (
    make_connection,
    make_genome_dict,
    make_node,
    stack_genomes,
)


@map_rows(static=(3,))
def analyze_graphs(genomes, source, target, output_count):
    def find_cycles(genome, source, target):
        return would_close_cycle(Graph.from_genome(genome), source, target)

    closes_cycle = map_genomes(find_cycles, genomes, source, target)
    return closes_cycle, *compute_evaluation_order(genomes, output_count)


@pytest.mark.parametrize("uses_kernel", [False, True])
def test_reachability_matches_networkx_beyond_32_nodes(uses_kernel):
    rng, size = np.random.default_rng(0), 40
    order = rng.permutation(size).tolist()
    graph = nx.empty_graph(size, nx.DiGraph)
    graph.add_edges_from(
        (a, b) for i, a in enumerate(order) for b in order[i + 1 :] if rng.random() < 0.12
    )
    output_count = 6
    genome_dict = make_genome_dict(
        1,
        output_count,
        [make_node(n) for n in range(size)],
        [make_connection(a, b) for a, b in graph.edges],
    )
    genomes = stack_genomes([genome_dict], SCHEMA.replace(output_count=output_count), (48, 200))
    source, target = np.divmod(np.arange(size * size)[None], size)
    expected = [nx.has_path(graph, b, a) for a, b in zip(source[0], target[0], strict=True)]
    with enable_kernels(uses_kernel):
        results = jax.jit(analyze_graphs, static_argnums=3)(genomes, source, target, output_count)
    closes_cycle, order_index, is_live = (x[0].tolist() for x in results)
    assert closes_cycle == expected
    live_nodes = set(range(output_count)).union(
        *(nx.ancestors(graph, output) for output in range(output_count))
    )
    assert set(np.flatnonzero(is_live)) == live_nodes
    assert sorted(order_index[n] for n in live_nodes) == list(range(len(live_nodes)))
    assert all(order_index[a] < order_index[b] for a, b in graph.subgraph(live_nodes).edges)
