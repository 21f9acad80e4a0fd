"""Complete generations on the fused executor: reproduction, sweeps, and the GPU program."""

import functools
import re

import chex
import jax
import numpy as np
import pytest

import neoljax as nj
from neoljax.executors.base import DeviceSpec
from neoljax.executors.registry import EXECUTORS
from neoljax.experiment import chunk, generation
from neoljax.experiment.state import SearchSpec
from neoljax.kernels.cuda import measure_resources
from neoljax.kernels.mapping import enable_kernels, find_kernel_sources
from neoljax.kernels.memory import MAX_FRAME_BYTES
from neoljax.lifetime.spec import Outcome
from neoljax.runner import scheduler
from neoljax.runner.compilation import TracedParameters
from tests.helpers import HIGH_MUTATION_EXPERIMENTS, assert_same_run

SLOW = pytest.mark.slow


def trace_batched_chunk(experiment, executor_name, platform):
    arguments = (
        *TracedParameters.from_experiment(experiment),
        chunk.ChunkLimits.from_budget(9),
        jax.eval_shape(lambda: nj.init(experiment)),
    )
    batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((3, *x.shape), x.dtype), arguments)
    static_options = {"executor": EXECUTORS[executor_name], "devices": DeviceSpec(platform)}
    return jax.jit(jax.vmap(functools.partial(chunk.run_chunk_on_device, **static_options))).trace(
        *batch
    )


@SLOW
@pytest.mark.parametrize("name", HIGH_MUTATION_EXPERIMENTS)
def test_reproduction_with_kernels_equals_plain_jax(name):
    experiment = HIGH_MUTATION_EXPERIMENTS[name].with_settings(
        {"search.compatibility_threshold": 1.5}
    )
    search_spec, state = SearchSpec.from_experiment(experiment), nj.init(experiment)
    for fitness in np.random.default_rng(0).normal(size=(8, experiment.search.population)):
        results = []
        for is_enabled in (False, True):
            with enable_kernels(is_enabled):
                results.append(
                    generation._advance_generation_jit(
                        search_spec, state, Outcome.from_fitness(fitness)
                    )
                )
        chex.assert_trees_all_close(*results, rtol=1e-5, atol=1e-5)
        state = results[0][0]
    assert state.search.species_count > 1


@SLOW
def test_batched_runs_equal_single_runs(monkeypatch):
    create_batches = scheduler.create_batches

    def create_merged_batches(trackers, *arguments, **options):  # as on a GPU, but on any device
        first = create_batches(trackers, *arguments, **options)[0]
        executor, devices = first.placement.executor, first.placement.devices
        return scheduler.split_into_batches(
            trackers, executor, devices, first.capacity, first.group
        )

    experiment = nj.configure({"task": "cartpole", "rule": "bcm", "search.population": 40})
    grid, options = {"rule.rate": [0.01, 0.1]}, {"generations": 4, "executor": "fused"}
    with monkeypatch.context() as patch:
        patch.setattr(scheduler, "create_batches", create_merged_batches)
        runs = nj.sweep(experiment, grid, seeds=2, **options).runs
    assert len({run.history["mean"][-1] for run in runs}) == 4
    for run in runs:
        assert_same_run(run, nj.evolve(run.experiment, seed=run.seed, **options))


@pytest.mark.parametrize(
    ("task", "platform", "target"),
    [("cartpole", "tpu", "tpu"), pytest.param("lunarlander-shifting", "gpu", "cuda", marks=SLOW)],
)
def test_portable_batch_lowers_without_host_callbacks(task, platform, target):
    traced = trace_batched_chunk(nj.Experiment(task, "bcm", write_back=True), "portable", platform)
    text = traced.lower(lowering_platforms=(target,)).as_text()
    assert "stablehlo.while" in text
    assert "callback" not in text
    assert "dot_general" not in text  # which an accelerator would round to fewer bits


@pytest.mark.parametrize("task", ["cartpole", pytest.param("bipedalwalker", marks=SLOW)])
def test_fused_batch_compiles_for_cuda_with_no_loop_over_genes_or_steps(task):
    pytest.importorskip("cuda.bindings")
    traced = trace_batched_chunk(nj.Experiment(task, "bcm", write_back=True), "fused", "gpu")
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "callback" not in text
    assert set(re.findall(r"\.version ([\d.]+)", text)) == {"9.0"}
    assert text.count("stablehlo.while") == 2  # over generations, and over groups of species
    for source in find_kernel_sources(traced.jaxpr, "cuda"):
        assert measure_resources(source.text).frame_bytes < 2 * MAX_FRAME_BYTES  # with spills
