"""Two-timescale neuroevolution in JAX: evolution between lifetimes, plasticity within them."""

import pkgutil
from typing import TYPE_CHECKING, Any

from neoljax.base.garbage_collection import pause_garbage_collection

with pause_garbage_collection():
    from neoljax import encodings, rules, tasks
    from neoljax.agents.policy import Policy
    from neoljax.base import random
    from neoljax.base.errors import UsageError
    from neoljax.base.fields import fixed, number
    from neoljax.base.package_state import record_package_state
    from neoljax.base.trigonometry import sin_cos
    from neoljax.base.version import __version__ as __version__
    from neoljax.experiment.ancestry import starting_from
    from neoljax.experiment.decoding import decode_genome
    from neoljax.experiment.experiment import Experiment
    from neoljax.experiment.generation import ask, evaluate, init, step, tell
    from neoljax.experiment.growth import grow, needs_growth
    from neoljax.experiment.individual import Individual
    from neoljax.experiment.presets import configure
    from neoljax.experiment.schedule import Schedule
    from neoljax.genome.attributes import Gene
    from neoljax.genome.spec import GenomeSpec
    from neoljax.interactive.content import Content
    from neoljax.interactive.matches import score_match
    from neoljax.interactive.networks import load_network, score
    from neoljax.interactive.population import Population
    from neoljax.interactive.team import Team
    from neoljax.lifetime.descriptors import register_descriptor
    from neoljax.network.activations import register_activation
    from neoljax.results.run import Run
    from neoljax.results.sweep import Sweep
    from neoljax.runner.api import RunFailed, evolve, load, resume, sweep
    from neoljax.runner.diagnostics import check_task
    from neoljax.runner.lineage import trace_lineage
    from neoljax.search import (
        CGNEAT,
        CMAMAE,
        CMAME,
        ES,
        IPOPCMAES,
        NEAT,
        ODNEAT,
        RTNEAT,
        ExponentialWeights,
        MAPElites,
        Search,
    )
    from neoljax.search.base import SearchState
    from neoljax.search.genetic import Parents
    from neoljax.search.neat.phases import Pruning
    from neoljax.search.quality_diversity.archive import Axis
    from neoljax.search.quality_diversity.cvt import CVT
    from neoljax.storage.configs.reader import read_config
    from neoljax.storage.networks.neat_python import from_neat

    record_package_state()

# SciPy, pandas and matplotlib take longer to import than a short run takes.
_LAZY_IMPORTS = {
    "compare": "analysis.comparison:compare",
    "learning": "analysis.learning",
    "tune": "studies.tuning:tune",
    "maps": "analysis.maps",
    "shots": "analysis.shots",
    "figures": "analysis.report:figures",
    "report": "analysis.report:report",
    "plots": "analysis.plots",
    "portraits": "analysis.portraits",
    "stats": "analysis.statistics",
    "export": "analysis.exporting:export",
    "record_lifetime": "analysis.lifetime_recording:record_lifetime",
    "LifetimeRecording": "analysis.lifetime_recording:LifetimeRecording",
    "to_sympy": "analysis.exporting:to_sympy",
    "replay": "analysis.animation:replay",
    "as_flax": "storage.networks.flax_module:as_flax",
}

if TYPE_CHECKING:  # the same names, for editors, type checkers and the API reference
    from neoljax.analysis import learning, maps, plots, portraits, shots
    from neoljax.analysis import statistics as stats
    from neoljax.analysis.animation import replay
    from neoljax.analysis.comparison import compare
    from neoljax.analysis.exporting import export, to_sympy
    from neoljax.analysis.lifetime_recording import LifetimeRecording, record_lifetime
    from neoljax.analysis.report import figures, report
    from neoljax.storage.networks.flax_module import as_flax
    from neoljax.studies.tuning import tune
else:  # a type checker that saw `__getattr__` would accept any misspelled name

    def __getattr__(name: str) -> Any:
        if name not in _LAZY_IMPORTS:
            raise AttributeError(f"module 'neoljax' has no attribute {name!r}")
        return pkgutil.resolve_name(f"neoljax.{_LAZY_IMPORTS[name]}")


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


__all__ = [
    "CGNEAT",
    "CMAMAE",
    "CMAME",
    "CVT",
    "ES",
    "IPOPCMAES",
    "NEAT",
    "ODNEAT",
    "RTNEAT",
    "Axis",
    "Content",
    "Experiment",
    "ExponentialWeights",
    "Gene",
    "GenomeSpec",
    "Individual",
    "LifetimeRecording",
    "MAPElites",
    "Parents",
    "Policy",
    "Population",
    "Pruning",
    "Run",
    "RunFailed",
    "Schedule",
    "Search",
    "SearchState",
    "Sweep",
    "Team",
    "UsageError",
    "as_flax",
    "ask",
    "check_task",
    "compare",
    "configure",
    "decode_genome",
    "encodings",
    "evaluate",
    "evolve",
    "export",
    "figures",
    "fixed",
    "from_neat",
    "grow",
    "init",
    "learning",
    "load",
    "load_network",
    "maps",
    "needs_growth",
    "number",
    "plots",
    "portraits",
    "random",
    "read_config",
    "record_lifetime",
    "register_activation",
    "register_descriptor",
    "replay",
    "report",
    "resume",
    "rules",
    "score",
    "score_match",
    "shots",
    "sin_cos",
    "starting_from",
    "stats",
    "step",
    "sweep",
    "tasks",
    "tell",
    "to_sympy",
    "trace_lineage",
    "tune",
]
