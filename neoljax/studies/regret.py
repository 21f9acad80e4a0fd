"""NEOL's regret bound, measured on a learner that meets its assumptions."""

import functools
import itertools
import math
import os
from collections.abc import Callable

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neoljax.analysis import regret
from neoljax.analysis.study_report import StudyReport
from neoljax.analysis.style import create_figure, use_report_style
from neoljax.base.fields import validate_number
from neoljax.experiment import generation
from neoljax.experiment.experiment import Experiment
from neoljax.experiment.presets import configure
from neoljax.experiment.validation import validate_experiment
from neoljax.interactive.networks import evaluate_lifetimes
from neoljax.interactive.population import Population
from neoljax.studies.study_directory import StudyDirectory
from neoljax.tasks.convex import INPUT_COUNT, MAX_TARGET

WEIGHT_LIMIT, ARCHITECTURE_COUNT = 1.0, 12
LINEAR_NETWORK = {
    "task": "convex",
    "rule": "gradient",
    "rule.weight_limit": WEIGHT_LIMIT,
    "search": "exponential-weights",
    "search.population": ARCHITECTURE_COUNT,
    "genome.activations": "identity",
    "genome.max_nodes": INPUT_COUNT + 1,
    "genome.max_links": INPUT_COUNT,
    "genome.weight.stdev": 0,
    "genome.bias.stdev": 0,
}


def _compute_problem_constants(loss: str, connection_count: int) -> tuple[float, float]:
    """Return the diameter of the weight domain, and the largest norm of a gradient."""
    slope = 1 if loss == "linear" else WEIGHT_LIMIT * connection_count + MAX_TARGET
    return 2 * WEIGHT_LIMIT * math.sqrt(connection_count), slope * math.sqrt(connection_count)


def measure_inner_regret(
    loss: str, adversarial: bool, rate_multiplier: float, round_count: int, seed_count: int
) -> tuple[np.ndarray, float]:
    """Return each seed's regret at `rate_multiplier` times the optimal rate, and the bound."""
    diameter, max_gradient_norm = _compute_problem_constants(loss, INPUT_COUNT)
    rate = rate_multiplier * diameter / (max_gradient_norm * math.sqrt(round_count))
    task = {"task.loss": loss, "task.adversarial": adversarial, "task.rounds": round_count}
    network = Population(configure(LINEAR_NETWORK | task | {"rule.rate": rate})).ask()[0]
    outcome = jax.device_get(evaluate_lifetimes(network, lifetimes=seed_count, seed=round_count))
    comparator_losses = [
        regret.compute_comparator_loss(totals, WEIGHT_LIMIT)
        for totals in np.transpose(outcome.behaviour)
    ]
    bound = (
        regret.compute_gradient_descent_bound(diameter, max_gradient_norm, rate, round_count)
        if rate
        else math.nan
    )
    return -outcome.fitness - np.array(comparator_losses), bound


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, None))
def _run_rounds(experiment: Experiment, seed: jax.Array, round_count: int) -> tuple:
    def run_round(_: int, carry: tuple) -> tuple:
        state, loss, totals = carry
        outcome = generation.evaluate(experiment, state)
        state, stats = generation.tell(experiment, state, outcome)
        return state, loss - stats.mean, totals + jax.numpy.stack(outcome.behaviour)[:, 0]

    initial_carry = (
        generation.init(experiment, seed),
        0.0,
        np.zeros(experiment.task.behaviour_size, "f4"),
    )
    state, loss, totals = jax.lax.fori_loop(0, round_count, run_round, initial_carry)
    return -1 - generation.ask(state).links.source, loss, totals


def measure_outer_regret(round_count: int, seed_count: int) -> tuple[np.ndarray, float]:
    """Return the mixture's expected regret against the best mask and weights, and the bound."""
    connection_count = INPUT_COUNT // 2
    diameter, max_gradient_norm = _compute_problem_constants("quadratic", connection_count)
    loss_range = (WEIGHT_LIMIT * connection_count + MAX_TARGET) ** 2 / 2
    rate = diameter / (max_gradient_norm * math.sqrt(round_count))
    settings = {
        "task.rounds": 1,
        "rule.rate": rate,
        "write_back": True,
        "genome.initial_connection": "partial_direct",
        "search.rate": math.sqrt(8 * math.log(ARCHITECTURE_COUNT) / round_count),
        "search.worst": -loss_range,
        "search.best": 0,
    }
    experiment = validate_experiment(configure(LINEAR_NETWORK | settings))
    masks, losses, totals = jax.device_get(
        _run_rounds(experiment, np.arange(seed_count), round_count)
    )
    comparator_losses = [
        min(
            regret.compute_comparator_loss(seed_totals, WEIGHT_LIMIT, mask[:connection_count])
            for mask in seed_masks
        )
        for seed_totals, seed_masks in zip(totals, masks, strict=True)
    ]
    bounds = (
        regret.compute_gradient_descent_bound(diameter, max_gradient_norm, rate, round_count),
        regret.compute_exponential_weights_bound(loss_range, ARCHITECTURE_COUNT, round_count),
    )
    return losses - np.array(comparator_losses), sum(bounds)


@use_report_style
def _plot_regret_curves(
    horizons: list[int], results: dict[str, tuple[np.ndarray, np.ndarray]]
) -> Figure:
    figure, axes = create_figure(
        "Mean regret, under its dashed bound", xlabel="Rounds", xscale="log", yscale="log"
    )
    for name, (regrets, bounds) in results.items():
        (line,) = axes.plot(horizons, regrets.mean(0), marker="o", label=name)
        axes.plot(horizons, bounds, "--", color=line.get_color())
    axes.legend()
    return figure


def run_study(
    *, quick: bool = False, seeds: int | str = 30, out: str | os.PathLike | None = None
) -> StudyReport:
    """Measure regret against the bound, over 100 to 100,000 rounds, or to 10,000 if `quick`."""
    seed_count = validate_number("seeds", seeds, int, 2, 10**4)
    horizons = [10**exponent for exponent in range(2, 5 if quick else 6)]
    config = {"study": "regret", "seeds": seed_count, "rounds": horizons}
    directory = StudyDirectory(out, config, options={})
    arms: dict[str, Callable[[int, int], tuple[np.ndarray, float]]] = {}
    for loss, adversarial, rate_multiplier in itertools.product(
        ("linear", "quadratic"), (False, True), (1, 0.1, 10)
    ):
        name = f"{loss}, {'adversarial' if adversarial else 'random'}, rate x{rate_multiplier}"
        arms[name] = functools.partial(measure_inner_regret, loss, adversarial, rate_multiplier)
    arms |= {
        "mixture of masks": measure_outer_regret,
        "frozen weights": functools.partial(measure_inner_regret, "quadratic", False, 0),
    }
    results, rows = {}, []
    for name, measure_regret in arms.items():
        regrets, bounds = map(
            np.array,
            zip(
                *(measure_regret(round_count, seed_count) for round_count in horizons), strict=True
            ),
        )
        results[name], bound_fractions = (regrets.T, bounds), regrets.T / bounds
        slope = (
            regret.estimate_growth_exponent(horizons, regrets.T)
            if (regrets.mean(1) > 0).all()
            else [math.nan] * 3
        )
        row = {
            "learner": name,
            "runs": bound_fractions.size,
            "largest share of bound": bound_fractions.max(),
        }
        verdict = (
            "no bound"
            if np.isnan(bounds).any()
            else "held"
            if (bound_fractions <= 1).all()
            else "not held"
        )
        rows.append(
            row | {"bound": verdict} | dict(zip(("slope", "low", "high"), slope, strict=True))
        )
    plotted_arms = (
        "linear, random, rate x1",
        "quadratic, adversarial, rate x1",
        "mixture of masks",
        "frozen weights",
    )
    report = StudyReport(
        "Regret of the two-timescale learner",
        f"{seed_count} seeds at {', '.join(f'{n:,}' for n in horizons)} rounds. Rates are "
        "multiples of the tuned one. The slope is of log mean regret on log rounds, with its 95% "
        "interval.",
        {"Regret": pd.DataFrame(rows)},
        {"Regret": _plot_regret_curves(horizons, {name: results[name] for name in plotted_arms})},
        ["The bound does not cover NEAT, or rules that follow no gradient of the return."],
    )
    if directory.path:
        report.write_files(directory.path)
    return report
