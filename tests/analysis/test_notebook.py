"""Figures and results, as IPython and a fresh Jupyter kernel display them."""

import ast
import base64
import copy
import io
from pathlib import Path

import jax
import nbclient
import nbformat
import pytest
from IPython.core.formatters import DisplayFormatter
from PIL import Image

import neoljax as nj
from neoljax.analysis.animation import ReplayPath
from neoljax.analysis.style import FigureDict, create_figure
from neoljax.experiment.plan import Cell
from tests.helpers import make_genome_dict, make_node

MARKUP = "<img src=x>"


def format_object(value):
    return DisplayFormatter().format(value)[0]


def test_figure_is_displayed_as_png_and_is_not_managed_by_pyplot():
    figure = create_figure("Title")[0]
    assert Image.open(io.BytesIO(format_object(figure)["image/png"])).width > 400
    assert figure.canvas.manager is None
    html = format_object(FigureDict({MARKUP: figure}))["text/html"]
    assert html.count("<img") == 1


def test_package_creates_no_plain_figure():
    callers = {
        path.name
        for path in Path(nj.__file__).parent.rglob("*.py")
        if "Figure(" in (source := path.read_text(encoding="utf-8"))
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Figure"
    }
    assert callers == set()


def test_experiment_representation_lists_only_changed_settings():
    experiment = nj.Experiment("cartpole", "bcm", nj.NEAT(population=32))
    assert repr(experiment.with_settings({"genome.bias.stdev": 0.25})) == (
        "Experiment(task='cartpole', rule='bcm', search='neat', encoding='direct', "
        "search.population=32, genome.bias.stdev=0.25)"
    )
    assert "search.population" in format_object(experiment)["text/html"]
    descriptions = []
    jax.eval_shape(lambda x: descriptions.append(repr(x)), experiment)
    assert "rule.rate=" in descriptions[0]


def test_html_escapes_user_text():
    task = type(MARKUP, (nj.tasks.Interface,), {})(1, 1)
    experiment, genome = nj.Experiment(task), make_genome_dict(1, 1, [make_node(0)], [])
    cell = Cell({}, experiment.settings, {}, None)  # as if it was loaded without its task
    for value in (experiment, nj.Individual(cell, genome, 3, 1.5)):
        html = format_object(value)["text/html"]
        assert "&lt;img src=x&gt;" in html
        assert MARKUP not in html


def test_replay_path_embeds_file_and_behaves_as_path(tmp_path):
    path = ReplayPath(tmp_path / "a.gif")
    assert "text/html" not in format_object(path)
    path.write_bytes(b"GIF89a")
    assert base64.b64encode(b"GIF89a").decode() in format_object(path)["text/html"]
    assert path == copy.deepcopy(path) == tmp_path / "a.gif"
    assert type(path.parent) is type(tmp_path)


@pytest.mark.slow
def test_fresh_kernel_displays_each_figure_once(tmp_path):
    setup = (
        "import sys; import neoljax as nj\n"
        "run = nj.evolve(nj.Experiment('xor'), generations=2, progress=False)"
    )
    figure_cells = ["nj.plots.curves(run)", "nj.portraits.network(run)"]
    sources = [
        setup,
        *figure_cells,
        "assert 'matplotlib.pyplot' not in sys.modules",
        "%matplotlib inline",
        *figure_cells,
        *("nj.figures(run)", "nj.replay(run, 'a.gif')", "nj.record_lifetime(run)", "run.champion"),
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    resources = {"metadata": {"path": str(tmp_path)}}
    nbclient.NotebookClient(notebook, kernel_name="python3", resources=resources).execute()
    mime_types = [
        [name for output in cell.outputs for name in output.get("data", ()) if name != "text/plain"]
        for cell in notebook.cells
    ]
    png, html = ["image/png"], ["text/html"]
    assert mime_types == [[], png, png, [], [], png, png, html, html, html, html]
