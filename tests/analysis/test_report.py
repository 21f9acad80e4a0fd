"""The report's figures show the runs' data, and names are escaped."""

import csv
from html.parser import HTMLParser

import numpy as np
import pytest

import neoljax as nj
from neoljax.analysis.recording import record_episode
from neoljax.cli.main import main

NAMES = ["=cmd|'/c calc'!A1", '<script>alert("x")</script>', '_$\\frac{$, "quoted"']


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def sweep():
    grid = {"rule.rate": [0.1, 0.0], "task.force": [5, 10, 20]}
    return nj.sweep(nj.Experiment("cartpole", "bcm"), grid, seeds=3, generations=4)


def test_heat_map_and_curves_plot_the_values_of_the_runs(sweep):
    axes = nj.plots.heat_map(sweep, "rule.rate", "task.force", "env_steps").axes[0]
    expected = np.reshape([run.env_steps for run in sweep.runs], (2, 3, 3)).mean(-1)
    np.testing.assert_allclose(axes.images[0].get_array(), expected)
    assert [label.get_text() for label in axes.get_yticklabels()] == ["0.1", "0"]
    line = nj.plots.curves(sweep, "mean").axes[0].lines[-1]
    np.testing.assert_allclose(
        line.get_ydata(), np.median([run.history["mean"] for run in sweep.runs[-3:]], 0)
    )


def test_recorded_weights_start_at_the_genome_and_change(sweep):
    champion = sweep.runs[3].champion
    weights = record_episode(champion).weights
    np.testing.assert_array_equal(
        weights[0], [connection["weight"] for connection in champion.genome["connections"]]
    )
    assert np.abs(weights[-1] - weights[0]).max() > 0.01


def test_figures_include_every_applicable_figure(sweep):
    expected = {
        "heat map of rule.rate and task.force",
        "final scores",
        "best by steps",
        "species",
        "hidden",
        "network",
        "weight traces",
    }
    assert expected <= nj.figures(sweep).keys()


def test_cell_names_are_escaped_in_the_report_and_in_csv_files(tmp_path):
    cells = [{"name": name, "task.gravity": -index} for index, name in enumerate(NAMES)]
    directory = tmp_path / "<b>&"
    nj.sweep(nj.Experiment("cartpole", "bcm"), cells, seeds=2, generations=2, out=directory)
    assert main(["report", str(directory), "--baseline", "task.gravity=-1"]) == 0
    page = ParsedPage((directory / "report.html").read_text(encoding="utf-8"))
    assert {*NAMES, "<b>&", "too few seeds"} <= set(page.texts)
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) > 5
    assert all(source.startswith("data:") for source in sources)
    for name in ("table.csv", "history.csv"):
        with (directory / name).open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        assert {(row["name"], row["task.gravity"]) for row in rows} == {
            ("'" + NAMES[0], "0.0"),
            (NAMES[1], "-1.0"),
            (NAMES[2], "-2.0"),
        }
    assert nj.load(directory).table["name"].unique().tolist() == NAMES


def test_report_replaces_only_an_earlier_report(sweep, tmp_path):
    for _ in range(2):
        nj.report(sweep.runs[0], tmp_path / "page.html")
    (tmp_path / "notes.html").write_text("user notes")
    with pytest.raises(nj.UsageError, match="not a report"):
        nj.report(sweep, tmp_path / "notes.html")
    assert (tmp_path / "notes.html").read_text() == "user notes"
