"""Parsing and translation of TOML and neat-python config files."""

import json
import re
import sys
from pathlib import Path

import neat
import pytest

import neoljax as nj
from neoljax.cli.main import main
from neoljax.storage.configs import neat_python
from neoljax.storage.configs.reader import parse_config_file

CONFIG_DIRECTORY = Path(__file__).parents[1] / "neat-configs"
EXPECTED = json.loads((CONFIG_DIRECTORY / "expected.json").read_text())
CURRENT_INI = (CONFIG_DIRECTORY / "current.ini").read_text()
TOML = """task = "cartpole"
seed = 42
[rule]
name = "bcm"
rate = 0.5
[genome]
recurrent = true
activations = ["tanh", "relu"]
"""
TEXT_VARIANTS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "comments": lambda text: text.replace("\n", "  # 5% at 20°, = [x]\n").encode("cp1252"),
    "upper case": lambda text: text.upper().encode(),
    "indented": lambda text: re.sub(r"\n(?=[a-m])", "\n    ", text).encode(),
}


@pytest.fixture
def resolve_config(tmp_path, capsys):
    """Return a function that runs `neoljax config --json`, and returns its output and stderr."""

    def run_config_command(content, name="config"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main(["config", str(tmp_path / name), "--json"])
        stdout, stderr = capsys.readouterr()
        assert status == 0 or (status, stdout, stderr.count("\n")) == (2, "", 1)
        return json.loads(stdout or "null"), stderr

    return run_config_command


@pytest.mark.parametrize("name", EXPECTED)
def test_config_command_resolves_each_neat_python_format(name, resolve_config):
    resolved, stderr = resolve_config((CONFIG_DIRECTORY / name).read_bytes(), name)
    if "error_names" in EXPECTED[name]:
        assert f"{EXPECTED[name]['error_names']} in [DefaultGenome]" in stderr
        assert resolved is None
        return
    assert EXPECTED[name] == {
        "pop_size": resolved["search.population"],
        "num_inputs": resolved["num_inputs"],
        "num_outputs": resolved["num_outputs"],
        "feed_forward": not resolved["genome.recurrent"],
        "compatibility_threshold": resolved["search.compatibility_threshold"],
        "activation_options": resolved["genome.activations"],
    }


@pytest.mark.parametrize("encode_text", TEXT_VARIANTS.values(), ids=TEXT_VARIANTS)
def test_text_encoding_and_formatting_do_not_change_settings(encode_text, resolve_config):
    legacy_text = (CONFIG_DIRECTORY / "format-0.7.cfg").read_text()
    for name, text in (("a.ini", CURRENT_INI), ("a.cfg", legacy_text), ("a.toml", TOML)):
        expected = resolve_config(text, name)[0]
        assert expected
        assert resolve_config(encode_text(text), name)[0] == expected


def test_read_config_warns_of_ignored_keys_and_applied_defaults():
    with pytest.warns(UserWarning) as recorded_warnings:
        settings = nj.read_config(CONFIG_DIRECTORY / "extra-keys.ini").experiment().settings
    messages = " ".join(str(warning.message) for warning in recorded_warnings)
    for phrase in ("generations in [NEAT]", "sensor_layout", "[Experiment]", "bias_init_type = "):
        assert phrase in messages
    assert settings["episodes"] is None


def test_neat_python_keys_translate_to_equivalent_settings(resolve_config):
    resolved, stderr = resolve_config((CONFIG_DIRECTORY / "no-termination-key.txt").read_text())
    assert (resolved["search.mutations"], resolved["target"]) == ("independent", 480)
    assert "single_structural_mutation = false" in stderr
    assert resolved["genome.enabled.disable_rate"] == 0.01
    resolved = resolve_config(
        CURRENT_INI.replace("= 11", "= 42 # note").replace(
            "termination = False", "termination = on"
        )
    )[0]
    assert (resolved["seed"], resolved.get("target")) == (42, None)


def test_new_nodes_use_default_activation_that_is_not_listed_first(tmp_path):
    (tmp_path / "c").write_text(CURRENT_INI.replace("options       = tanh", "options = relu tanh"))
    attribute = parse_config_file(tmp_path / "c").experiment().schema.node_attributes["activation"]
    assert attribute.sample_values(nj.random.fold(0, "any")) == 1


def test_legacy_format_has_unscaled_activations_and_conditional_rates():
    experiment = parse_config_file(CONFIG_DIRECTORY / "format-0.7.cfg").experiment()
    sigmoid, tanh = experiment.evaluation_spec.decoder.activations.functions
    assert (sigmoid(1.0), tanh(1.0)) == pytest.approx((0.7310586, 0.7615942))
    weight = experiment.genome.weight
    assert (weight.mutate_rate, weight.replace_rate) == pytest.approx((0.665, 0.035))
    assert experiment.genome.response.mean == 4.924273


def test_neat_config_object_translates_like_its_file():
    classes = neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet
    neat_config = neat.Config(*classes, neat.DefaultStagnation, CONFIG_DIRECTORY / "current.ini")
    neat_config.pop_size = 7
    expected = parse_config_file(CONFIG_DIRECTORY / "current.ini")
    actual = neat_python.translate_sections(neat_python.extract_sections(neat_config))
    assert (actual.settings, actual.options) == (
        expected.settings | {"search.population": 7},
        expected.options,
    )


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        (
            "node_add_prob            = 0.12",
            "node_add_prob = 1.5",
            "node_add_prob in [DefaultGenome] must be between 0 and 1",
        ),
        (
            "weight_init_stdev        = 0.8",
            "weight_init_stdev = 0,8",
            "must be a number, not '0,8'",
        ),
        ("num_outputs              = 1", "", "num_outputs is missing from [DefaultGenome]"),
        ("pop_size ", "PopSize ", "PopSize in [NEAT]. Did you mean pop_size"),
        ("seed ", "pop_size ", "'pop_size' in section 'NEAT' already exists"),
        ("[DefaultSpeciesSet]", "", "belongs in [DefaultSpeciesSet]"),
        ("full_direct", "partial_direct", "a fraction follows"),
        ("[NEAT]", "[Mine]", "no [NEAT] section"),
        ("[NEAT]", "[NEAT]" + " " * 1_000_000, "past the limit of 1 MB"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_ini_error_names_key_and_section(old_text, new_text, message, resolve_config):
    resolved, stderr = resolve_config(CURRENT_INI.replace(old_text, new_text))
    assert resolved is None
    assert message in stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("search.add_nod = 0.1", "Did you mean 'search.add_node'"),
        ('rule = "bcm"\nrule.rate = 1', 'rule.name = "bcm"'),
        ("population = 9\nsearch.population = 8", "set twice"),
        ("generations = 0", "at least 1"),
        ('task = "xor"\n[grid]\n"search.add_node" = [2]', "between 0 and 1"),
        ('task = "this:s"', "reading a file runs no code"),
        ('grid.rule = ["this:s"]', "--import this"),
    ],
)
def test_invalid_toml_is_rejected(text, message, resolve_config):
    resolved, stderr = resolve_config(text, "a.toml")
    assert resolved is None
    assert message in stderr


def test_printed_toml_resolves_to_same_settings(resolve_config, capsys):
    assert main(["config", str(CONFIG_DIRECTORY / "renamed-sections.ini")]) == 0
    toml_text = capsys.readouterr().out
    assert (
        resolve_config(toml_text, "b.toml")[0]
        == resolve_config((CONFIG_DIRECTORY / "renamed-sections.ini").read_text())[0]
    )


@pytest.mark.parametrize(
    ("module", "text", "command"),
    [
        ("unlisted", 'task = "unlisted:Task"', "sweep --grid task=no-such-task"),
        ("unlisted", 'rule = "unlisted:Rule"', "sweep xor --grid rule=no-such-rule"),
        ("xor", 'rule = "xor:Rule"', "run xor"),
        ("unlisted", 'grid.task = ["damaged:unlisted:Task"]', "sweep"),
    ],
)
def test_config_imports_no_unlisted_module(module, text, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / f"{module}.py").write_text("")
    (tmp_path / "config.toml").write_text(text)
    assert main([*command.split(), "--config", "config.toml"]) == 2
    assert module not in sys.modules


@pytest.mark.parametrize("quotes", ['"', "'", '"""', "'''"])
def test_toml_strings_are_unchanged(quotes, tmp_path):
    text = " my True, FALSE\N{NO-BREAK SPACE}# table\N{LINE SEPARATOR}.csv "
    lines = f"# it's\nwrite_back =\N{NO-BREAK SPACE}True\nencoding.wiring = {quotes}{text}{quotes}"
    (path := tmp_path / "config.toml").write_text(lines, encoding="utf-8")
    assert nj.read_config(path).settings == {"write_back": True, "encoding.wiring": text}


@pytest.mark.parametrize("value", ["9" * 5000, "0x" + "f" * 5000, "[" * 5000 + "]" * 5000], ids=len)
def test_oversized_toml_values_are_rejected(value, tmp_path):
    (path := tmp_path / "settings.toml").write_text(f"seed = {value}")
    for read, argument in ((nj.read_config, path), (nj.load, tmp_path)):
        with pytest.raises(nj.UsageError, match=r"settings\.toml"):
            read(argument)
