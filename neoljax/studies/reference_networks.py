"""Two fixed modulated networks that solve their tasks, for tests and for rule searches."""

from neoljax.base.typing import Settings
from neoljax.experiment.individual import Individual
from neoljax.experiment.plan import Cell
from neoljax.experiment.presets import configure

type Connection = tuple[int, int, float]  # source, target, weight


def _create_network(
    settings: Settings,
    modulator: int,
    connections: list[Connection],
    global_genes: dict[str, float],  # source, target, weight
) -> Individual:
    experiment = configure(settings | {"rule": "modulated"}, preset="soltoggio")
    schema = experiment.schema
    node_defaults = {"bias": 0.0, "response": 0.2, "activation": "tanh", "aggregation": "sum"}
    genome = {
        "num_inputs": schema.input_count,
        "num_outputs": schema.output_count,
        "nodes": [
            {"id": node, **node_defaults, "modulatory": node == modulator}
            for node in sorted({target for _, target, _ in connections})
        ],
        "connections": [
            {
                "from": source,
                "to": target,
                "innovation": innovation,
                "weight": float(weight),
                "enabled": True,
            }
            | ({"plastic": -1.0 if weight else 1.0} if settings.get("rule.flagged") else {})
            for innovation, (source, target, weight) in enumerate(connections)
        ],
        "shared": dict.fromkeys("abcd", 0.0) | global_genes,
    }
    return Individual(Cell.from_experiment(experiment), genome, 0, float("nan"))


def create_maze_learner() -> Individual:
    """Return a T-maze network in which a low reward flips the weight that selects the turn."""
    (bias, turn, _, maze_end, reward), (output, low_reward, side, right, left) = (
        range(-1, -6, -1),
        range(5),
    )
    connections = [
        (maze_end, low_reward, 10),
        (reward, low_reward, -10),
        (low_reward, side, 10),
        (bias, side, 10),
    ]
    for node, sign in ((right, 1), (left, -1)):
        connections += [
            (turn, node, 10),
            (bias, node, -10),
            (side, node, 5 * sign),
            (node, output, 2 * sign),
        ]
    return _create_network(
        {"task": "tmaze"}, low_reward, list(connections), {"gain": 3.0, "c": -1.0}
    )


def create_skinner_learner() -> Individual:
    """Return a Skinner-box network in which punishment weakens the chosen action's input weight."""
    punishment, modulator = -10, 4
    connections: list[Connection] = [(punishment, modulator, -10)]
    for action in range(4):
        connections += [(-1 - stimulus, action, 0) for stimulus in range(4)]
        connections += [(-5 - action, action, 10), (modulator, action, 10)]
    settings = {"task": "skinner", "rule.flagged": True, "rule.random_weights": True}
    return _create_network(settings, modulator, connections, {"gain": 0.03, "a": 1.0})
