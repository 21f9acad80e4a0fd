"""Search algorithms, which propose genomes and update their state from the genomes' fitness."""

from neoljax.base.registry import get_registry_entry, get_stored_class_name
from neoljax.search.base import AbstractSearch
from neoljax.search.cgneat import CGNEAT
from neoljax.search.exponential_weights import ExponentialWeights
from neoljax.search.neat.algorithm import NEAT
from neoljax.search.parent_selection import Search as Search
from neoljax.search.quality_diversity.cma_mae import CMAMAE
from neoljax.search.quality_diversity.cma_me import CMAME
from neoljax.search.quality_diversity.map_elites import MAPElites
from neoljax.search.steady_state.odneat import ODNEAT
from neoljax.search.steady_state.rtneat import RTNEAT
from neoljax.search.strategies.es import ES
from neoljax.search.strategies.ipop import IPOPCMAES

SEARCHES: dict[str, type[AbstractSearch]] = {
    "neat": NEAT,
    "rtneat": RTNEAT,
    "odneat": ODNEAT,
    "cgneat": CGNEAT,
    "es": ES,
    "ipop-cma-es": IPOPCMAES,
    "map-elites": MAPElites,
    "cma-me": CMAME,
    "cma-mae": CMAMAE,
    "exponential-weights": ExponentialWeights,
}


def create_search(name: str) -> AbstractSearch:
    """Return the built-in search registered as `name`, with its default settings."""
    return get_registry_entry("search", name, SEARCHES, "module:object")()


def get_search_name(search: AbstractSearch) -> str:
    """Return the name under which the class of `search` is stored in files."""
    return get_stored_class_name(search, SEARCHES)
