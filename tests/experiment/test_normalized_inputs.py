"""Which inputs `genome.normalize_inputs` selects, and where a request is refused."""

import pytest

import neoljax as nj
from neoljax.experiment.normalized_inputs import select_normalized_inputs
from neoljax.experiment.presets import PRESETS
from neoljax.experiment.validation import validate_experiment

KEY = "genome.normalize_inputs"
UNSUPPORTED_SETTINGS = {
    "search=rtneat": {"task": "cartpole", "search": "rtneat"},
    "encoding=vector": {"task": "sphere", "encoding": "vector"},
    "task=.*Interface": {"task": nj.tasks.Interface(2, 1)},
    "task=.*Fitness": {"task": nj.tasks.Fitness(2, 1, function=lambda network, key: 0.0)},
}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (1, 3)),
        ({KEY: "off"}, ()),
        ({KEY: "all"}, (0, 1, 2, 3)),
        ({"genome.scale_inputs": False}, ()),
        ({"genome.scale_inputs": False, KEY: "unbounded"}, (1, 3)),
        ({"task": "cartpole-shifting"}, (1, 3)),
        ({"task": "gymnasium:CartPole-v1"}, (1, 3)),
        ({"task": "mountaincar"}, ()),
        ({"task": "mountaincar", KEY: "all"}, (0, 1)),
        ({"task": "tmaze"}, ()),
        ({"task": "tmaze", KEY: "unbounded"}, (0, 1, 2, 3, 4)),
    ],
)
def test_settings_select_inputs(settings, expected):
    assert select_normalized_inputs(nj.configure({"task": "cartpole"} | settings)) == expected


@pytest.mark.parametrize(
    "preset",
    ["neat-2002", "neat-python", "neol", "soltoggio", "odneat", "cgneat", "fly", "self-reward"],
)
def test_faithful_preset_turns_normalization_off(preset):
    assert PRESETS[preset](nj.Experiment("cartpole"))[KEY] == "off"


@pytest.mark.parametrize("cause", UNSUPPORTED_SETTINGS)
def test_unsupported_component_is_off_by_default_and_refuses_a_request(cause):
    experiment = nj.configure(UNSUPPORTED_SETTINGS[cause])
    assert select_normalized_inputs(experiment) == ()
    with pytest.raises(nj.UsageError, match=f"{KEY}=all cannot be applied: {cause}"):
        validate_experiment(experiment.with_settings({KEY: "all"}))


def test_population_refuses_a_request():
    with pytest.raises(nj.UsageError, match="a Population does not run the episodes"):
        nj.Population(nj.configure({"task": "cartpole", KEY: "unbounded"}))
