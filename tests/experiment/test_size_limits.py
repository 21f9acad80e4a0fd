"""An experiment that cannot fit in memory is rejected before anything is allocated."""

import pytest

import neoljax as nj


def test_init_rejects_oversized_module():
    settings = {"encoding": "mlp", "encoding.layers": 2, "encoding.width": 10**6}  # 4 TB
    with pytest.raises(nj.UsageError, match="1,000,005,000,001 parameters"):
        nj.init(nj.configure({"task": "xor"} | settings))


def test_population_rejects_oversized_population():
    experiment = nj.configure(
        {"task": nj.tasks.Interface(1000, 50), "search.population": 8_000_000}
    )
    with pytest.raises(nj.UsageError, match="GB free"):
        nj.Population(experiment)
