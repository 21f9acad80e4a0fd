"""Seeded fuzzing of each file type: a file must be usable, or raise a one-line `UsageError`."""

import json
import random
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import neoljax as nj
from neoljax.encodings.mushroom_body.tables import read_wiring
from neoljax.experiment.grid import build_cells, resolve_seeds
from neoljax.experiment.plan import Budget
from neoljax.experiment.validation import validate_experiment
from neoljax.storage.networks.documents import serialize_network
from neoljax.storage.networks.plain_python import RuntimeTranslator

CONFIG_DIRECTORY = Path(__file__).parents[1] / "neat-configs"
FUZZ_TOKENS = [
    *(
        "",
        "nan",
        "inf",
        "-1",
        "0",
        "1e400",
        "1e-400",
        "9" * 40,
        "0.5",
        "2147483648",
        "true",
        "None",
    ),
    *("[]", "{}", '""', '"', "[", "]", "=", ",", "\n", "\0", "é", "%(a)s", "1979-05-27", "[[1]]"),
]
FUZZ_VALUES = [
    None,
    True,
    -1,
    0,
    0.5,
    2**31,
    10**400,
    1e300,
    float("nan"),
    "",
    "x",
    [],
    [[]],
    {},
    [None],
]
TOML = """task = "cartpole"
preset = "neol"
seeds = 3
generations = 5
target = 400.0
[rule]
name = "bcm"
rate = 0.01
[search]
population = 20
crossover.rate = 0.5
[genome]
activations = ["tanh", "relu"]
max_nodes = 30
recurrent = false
[grid]
search.add_node = [0.1, 0.2]
rule.reward_scale = "log:0.1:1:2"
"""
NEAT_PYTHON_EXPORT = {
    "format_version": "1.0",
    "network_type": "feedforward",
    "metadata": {"fitness": 1.0},
    "topology": {"input_keys": [-1, -2], "output_keys": [0]},
    "nodes": [
        {"id": key, "type": "hidden", "bias": 0.1, "response": 1.0}
        | {"activation": {"name": "tanh"}, "aggregation": {"name": "sum"}}
        for key in (0, 4)
    ],
    "connections": [
        {"from": source, "to": target, "weight": 0.5, "enabled": True}
        for source, target in ((-1, 4), (4, 0), (-2, 0))
    ],
}


def corrupt_text(rng, text):
    tokens = re.findall(r"[\w.+-]+|.", text, re.DOTALL)
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.choice([index for index, token in enumerate(tokens) if token != " "] or [0])
        tokens[start : start + rng.choice([0, 1, 1, 1, 9])] = [
            rng.choice([*FUZZ_TOKENS, *rng.choices(tokens, k=9)])
        ]
    data = "".join(tokens).encode(rng.choice(["utf-8"] * 8 + ["utf-16", "latin-1"]))
    return data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data


def corrupt_json(rng, document):
    document = container = json.loads(json.dumps(document))
    while True:
        key = rng.choice(list(container) if isinstance(container, dict) else range(len(container)))
        if not (container[key] and isinstance(container[key], dict | list)) or rng.random() < 0.2:
            break
        container = container[key]
    if rng.random() < 0.2:
        del container[key]
    else:
        container[key] = rng.choice(FUZZ_VALUES)
    return json.dumps(document).encode()


def validate_config_file(path):
    config = nj.read_config(path)
    experiment = validate_experiment(config.experiment())
    cells = build_cells(experiment, config.grid)
    resolve_seeds(config.options.get("seeds", 1), config.options.get("seed", 0), len(cells))
    Budget.from_limits(*map(config.options.get, ("generations", "target", "steps")))


def validate_network_file(path):
    network = nj.load_network(path)
    network.to_arrays()
    json.dumps(serialize_network(network), allow_nan=False)
    RuntimeTranslator(network.cell.require_experiment())


def validate_wiring_file(path):
    assert all(np.isfinite(table).all() and table.min() >= 0 for table in read_wiring(path))


def make_network_document():
    population = nj.Population(nj.Experiment("xor", "bcm"))
    return serialize_network(population.ask()[0].individual)


def make_wiring_table():
    rows = (f"G{cell % 7},{100 + cell},{1 + cell % 5},9" for cell in range(110))
    return "\n".join(["glomerulus,kc_id,synapses,kc_mbon_synapses", *rows])


def make_edge_list():
    rows = (f"{cell % 7},{100 + cell},3,G{cell % 7}_PN,KCg" for cell in range(110))
    return "\n".join(
        ["bodyId_pre,bodyId_post,weight,type_pre,type_post", "100,9,2,KCg,MBON1", *rows]
    )


FILE_TYPES = {
    "config.toml": (lambda: TOML, corrupt_text, validate_config_file),
    "config.ini": (
        (CONFIG_DIRECTORY / "current.ini").read_text,
        corrupt_text,
        validate_config_file,
    ),
    "old.cfg": (
        (CONFIG_DIRECTORY / "format-0.7.cfg").read_text,
        corrupt_text,
        validate_config_file,
    ),
    "neoljax.json": (make_network_document, corrupt_json, validate_network_file),
    "text.json": (lambda: json.dumps(NEAT_PYTHON_EXPORT), corrupt_text, validate_network_file),
    "neat-python.json": (lambda: NEAT_PYTHON_EXPORT, corrupt_json, validate_network_file),
    "table.csv": (make_wiring_table, corrupt_text, validate_wiring_file),
    "edges.csv": (make_edge_list, corrupt_text, validate_wiring_file),
}


@pytest.mark.parametrize("seed_count", [150, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FILE_TYPES)
def test_corrupted_file_loads_or_raises_one_line_usage_error(name, seed_count, tmp_path):
    (create_content, corrupt_content, load_file), path, rejected_count = (
        FILE_TYPES[name],
        tmp_path / name,
        0,
    )
    original = create_content()
    for seed in range(seed_count):
        path.write_bytes(corrupt_content(random.Random(seed), original))
        try:
            with warnings.catch_warnings(action="ignore"):
                load_file(path)
        except nj.UsageError as error:
            message, rejected_count = str(error).replace(str(path), ""), rejected_count + 1
            assert "\n" not in message and 10 < len(message) < 900, (seed, message)
            assert not re.search("NoneType|object (is|has)|operand|unhashable|indices", message), (
                seed
            )
    assert seed_count / 10 < rejected_count < seed_count
