"""The labels of the package's random streams."""

from enum import StrEnum, unique


@unique
class Stream(StrEnum):
    """A label that `random.fold` hashes into a key, to derive an independent stream from it.

    Names may change. Never edit a value: it raises no error, and changes the results of every
    seed. A label only has to be unique among those folded into the same key, so some are used
    for several purposes.

    Gene names and flax parameter paths are folded too. They are stored in network files, so they
    are fixed already.
    """

    # Runs, episodes and analysis
    RUN = "run"
    FIRST = "first"
    GENERATION = "generation"
    TRAINING = "training"
    VALIDATION = "validation"
    TEST = "fresh"
    RESET = "reset"
    AGENT_INIT = "birth"
    SCORE = "score"
    TRAJECTORY = "portrait"
    AUDIT = "audit"
    AUDIT_SCREENING = "screen"
    AUDIT_CONFIRMATION = "confirm"
    TUNING = "tune"
    MATCH = "match"
    OPPONENTS = "opponents"

    # Samplers
    ANGLE = "angle"
    JAX_KEY_WORD = "second word"
    SECOND = "second"
    THIRD = "third"

    # Parent selection
    OFFSPRING = "child"
    PARENTS = "parents"
    PRIMARY_PARENT = "parent"
    SECONDARY_PARENT = "mate"
    CROSSOVER_MASK = "mates"
    INTERSPECIES_CROSSOVER = "travels"
    OTHER_SPECIES = "abroad"
    SKIP_MUTATION = "rests"
    SPECIES = "species"
    REPRESENTATIVE = "representative"

    # Novelty search
    NOVELTY_ARCHIVE = "novelty archive"

    # Genetic operators
    MUTATION_MASK = "wanted"
    ADD_NODE = "add_node"
    ADD_CONNECTION = "add_link"
    DELETE_NODE = "delete_node"
    DELETE_CONNECTION = "delete_link"
    MUTATE_VALUES = "mutate_values"
    CROSSOVER = "crossover"
    CROSSOVER_AVERAGE = "average"
    CROSSOVER_ENABLED = "mix"
    NODE_GENES = "nodes"
    CONNECTION_GENES = "links"
    GLOBAL_GENES = "shared"
    NODE = "node"
    CONNECTION = "link"
    CONNECTION_TARGET = "target"
    INITIAL_CONNECTIONS = "chosen"
    VALUE_MUTATION_CHOICE = "choice"
    BYPASS_MASK = "bypasses"
    BYPASS_NODE = "bypassed"
    RANDOM_GENOME = "stranger"
    RANDOM_GENOME_MASK = "strange"

    # Steady-state searches
    CONTINUOUS_EPISODES = "bodies"
    TICK = "tick"
    BEFORE_TICK = "before"
    REPLACEMENT = "renewal"
    EPISODE_RESTART = "revived"

    # cgNEAT
    SPAWN = "spawn"
    SPAWN_POOL = "pool"
    SPAWN_POOL_INDEX = "pooled"
    ITEM_ORIGIN = "origin"
    ITEM_PARENT_1 = "1"
    ITEM_PARENT_2 = "2"
    SCRIPTED_PLAYERS = "players"

    # Evolution strategies
    STRATEGY = "strategy"
    STRATEGY_INIT = "init"
    STRATEGY_ASK = "ask"
    STRATEGY_TELL = "tell"
    EMITTER = "emitter"
    EMITTER_RESTART = "restart"

    # Agents
    ACTION = "act"
    EXPLORATION = "explores"
    REPLAY_BATCH = "replay"
    UPDATE_GATE = "gate"
    NOISE = "noise"
    ODOR_BASE = "base"
    ODOR_RETAINED = "kept"
    ODOR_ADDED = "added"
    TIE_BREAK = "ties"
    OUTPUT_LAYER = "output"

    # Tasks
    X = "x"
    Y = "y"
    POSITION = "position"
    VELOCITY = "velocity"
    ANGULAR_VELOCITY = "spin"
    START_POSITION = "start"
    HEADING = "heading"
    ROBOT_HEADING = "h"
    WHEEL_NOISE = "wheels"
    SENSOR_NOISE = "senses"
    AGENT_POSITIONS = "agents"
    FOOD_POSITIONS = "food"
    FOOD_CONSUMER = "eater"
    TERRAIN = "ground"
    ENGINE_DISPERSION_1 = "a"
    ENGINE_DISPERSION_2 = "b"
    SMALL_SQUARE = "small"
    DATASET_STRIDE = "stride"
    SHIFT_DELAY = "shift"
    ASSOCIATION_SETS = "sets"
    PATTERN_FLIP = "flip"
    NEXT = "next"
