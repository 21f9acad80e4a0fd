"""The `search.*` settings of NEAT."""

import jax.numpy as jnp
from jaxtyping import Array

from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number, probability, subcomponent
from neoljax.lifetime.spec import EvaluationSpec
from neoljax.search.base import SearchState
from neoljax.search.neat.phases import Pruning
from neoljax.search.neat.speciation import NEAT_VARIANTS, SpeciatedSearch


class NEATSettings[S: SearchState](SpeciatedSearch[S]):
    """The settings of offspring allocation, elitism, stagnation and pruning."""

    selection: str = fixed(
        "neat-python",
        "`2002`: offspring in proportion to mean fitness. `neat-python`: in proportion to its "
        "excess over the worst genome's, moving halfway to that size each generation.",
        choices=NEAT_VARIANTS,
    )
    survival: float = probability(
        0.15, "Fraction of each species, best first, that may be parents."
    )
    elitism: int = number(1, "Best genomes of each species that are copied unchanged.", low=0)
    elite_species_size: int = number(1, "Members a species needs to have elites.", low=1)
    min_species_size: int = number(2, "Minimum offspring of a species that reproduces.", low=0)
    species_fitness: str = fixed(
        "max",
        "The statistic that must improve to avoid stagnation. For an even count, `median` averages "
        "the two middle values and `upper-median` takes the greater.",
        choices=("max", "mean", "median", "upper-median", "min"),
    )
    max_stagnation: int = number(
        15, "Generations without improvement after which a species is removed.", low=1
    )
    species_elitism: int = number(2, "Best species that are exempt from stagnation.", low=0)
    population_stagnation: int = number(
        0,
        "Past this many generations without improvement, only two species reproduce; 0: never.",
        low=0,
    )
    pruning: Pruning = subcomponent(Pruning())
    minimise: bool | None = fixed(
        None, "Select the lowest fitness, in `nj.Population` and `nj.tell`. By default, false."
    )

    @property
    def minimizes_fitness(self) -> bool:
        return bool(self.minimise)

    @property
    def depends_on_fitness_offset(self) -> bool:
        # Offspring counts are proportional to fitness. Only a species mean needs centering.
        return self.selection == "2002" and self.species_fitness != "mean"

    @property
    def species_limit(self) -> Array:
        """The maximum species count at which each gets its minimum size and one non-elite."""
        min_size = jnp.maximum(self.elitism + 1, self.min_species_size)
        return jnp.clip(self.population // min_size, 1, self.max_species)

    @property
    def metric_names(self) -> tuple[str, ...]:
        return super().metric_names + ("complexity", "pruning") * self.pruning.phased

    def validate(self, spec: EvaluationSpec) -> None:
        super().validate(spec)
        if self.elitism >= self.population:
            raise UsageError(
                f"search.elitism={self.elitism} would copy all of search.population="
                f"{self.population}, so nothing could evolve. Lower one or raise the other."
            )
        if self.min_species_size > self.population:
            raise UsageError(
                f"search.min_species_size={self.min_species_size} is more than search.population="
                f"{self.population}. Lower one or raise the other."
            )
        if not self.pruning.phased and self.pruning != Pruning():
            raise UsageError(
                "search.pruning.* has no effect with search.pruning.phased=false. Set it to true."
            )
