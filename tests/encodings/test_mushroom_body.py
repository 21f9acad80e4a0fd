"""The wirings of the mushroom body, and the connectome tables that define them."""

import hashlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import neoljax as nj
from neoljax.encodings.mushroom_body import wirings
from neoljax.encodings.mushroom_body.encoding import HEMIBRAIN_PATH
from neoljax.encodings.mushroom_body.tables import read_wiring

EXPERIMENT = nj.configure({"task": "forager"}, preset="fly")
HEMIBRAIN = read_wiring(HEMIBRAIN_PATH)


@pytest.fixture
def table_path(tmp_path):
    path = tmp_path / "wiring.csv"
    path.write_text(HEMIBRAIN_PATH.read_text())
    return path


def edit_table(path, old="D,332344670,21", new="D,332344670,122"):
    path.write_text(path.read_text().replace(old, new, 1))


def test_hemibrain_wiring_has_published_counts():
    assert hashlib.sha256(HEMIBRAIN_PATH.read_bytes()).hexdigest().startswith("dae93fe94a45eeb8")
    assert HEMIBRAIN.inputs.shape == (60, 1776)
    assert ((HEMIBRAIN.inputs > 0).sum(), HEMIBRAIN.inputs.sum()) == (10925, 175274)


def test_random_wirings_have_specified_degrees():
    rng = np.random.default_rng(0)
    shuffled = wirings.shuffle_inputs(HEMIBRAIN, rng).inputs
    is_connected = wirings.sample_synthetic_wiring(rng).inputs > 0
    assert (np.sort(shuffled, 0) == np.sort(HEMIBRAIN.inputs, 0)).all()
    assert shuffled.sum(1).std() < HEMIBRAIN.inputs.sum(1).std() / 3
    assert (wirings.sample_sparse_inputs(HEMIBRAIN, rng).inputs.sum(0) == 6).all()
    assert is_connected.sum() == pytest.approx(10_800, rel=0.03)
    assert np.median(is_connected.sum(1)) == pytest.approx(164, rel=0.1)


def test_read_wiring_returns_same_wiring_for_neuprint_edge_list(tmp_path):
    table = pd.read_csv(HEMIBRAIN_PATH)
    cells, first_row = table.drop_duplicates("kc_id"), table.iloc[0]
    rows = [
        *(
            (1, x.kc_id, x.synapses - (x.Index == 0), f"{x.glomerulus}_adPN", "KCg")
            for x in table.itertuples()
        ),
        (2, first_row.kc_id, 1, f"{first_row.glomerulus}_lPN", "KCg"),
        *((x.kc_id, 3, x.kc_mbon_synapses, "KCg", "MBON01") for x in cells.itertuples()),
        (4, first_row.kc_id, 9, None, "KCg"),
    ]
    edges = pd.DataFrame(
        rows[::-1], columns=["bodyId_pre", "bodyId_post", "weight", "type_pre", "type_post"]
    )
    edges.to_csv(tmp_path / "edges.csv", sep=";", encoding="utf-8-sig", lineterminator="\r\n")
    np.testing.assert_equal(read_wiring(tmp_path / "edges.csv"), HEMIBRAIN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("synapses,kc", "count,kc", "lacks the columns synapses"),
        ("D,332344670,21", "D,332344670,-21", "line 2 has '-21'"),
        ("D,332344670,21", "D,332344670,inf", "line 2 has 'inf'"),
        ("D,332344670,21", "D,3.32345E+08,21", "every digit"),
        ("D,332344670,21,91", "D,332344670,21,92", "Repeat one total"),
        ("D,332344670,21", "D,332344670,1,021", "line 2 has 5 fields"),
    ],
)
def test_read_wiring_rejects_invalid_table(old, new, message, table_path):
    edit_table(table_path, old, new)
    with pytest.raises(nj.UsageError, match=message):
        read_wiring(table_path)


def test_load_data_rejects_table_modified_after_pinning(table_path):
    encoding = nj.encodings.MushroomBody(wiring=str(table_path)).pin_data_files()
    np.testing.assert_array_equal(encoding.load_data().output_weights, HEMIBRAIN.outputs)
    edit_table(table_path)
    with pytest.raises(nj.UsageError, match="has changed"):
        encoding.load_data()


@pytest.mark.slow
def test_run_with_modified_table_loads_but_does_not_resume(table_path, tmp_path):
    settings = {"encoding.wiring": str(table_path), "task.max_steps": 50, "search.audit": False}
    run = nj.evolve(EXPERIMENT.with_settings(settings), generations=1, out=tmp_path / "run")
    edit_table(table_path)
    assert nj.load(tmp_path / "run").fresh_fitness == run.fresh_fitness
    with pytest.raises(nj.UsageError, match="has changed"):
        nj.resume(tmp_path / "run", generations=2)


def test_evolve_rejects_per_synapse_rule_without_full_circuit():
    with pytest.raises(nj.UsageError, match=r"encoding\.full=true"):
        nj.evolve(replace(EXPERIMENT, rule=nj.rules.ABCD(shared=False)))
