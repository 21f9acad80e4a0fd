"""Reading a config file of any supported format."""

import os
import warnings
from pathlib import Path

from neoljax.base.errors import UsageError
from neoljax.base.text import StorageError, read_text
from neoljax.storage.configs import neat_python, toml
from neoljax.storage.configs.config import Config, ConfigWarning
from neoljax.storage.configs.sections import parse_sections

MAX_CONFIG_BYTES = 1_000_000


def parse_config_file(path: str | os.PathLike) -> Config:
    """Parse a config file like `read_config`, without emitting its notes as warnings."""
    path = Path(path).expanduser()
    text = read_text(path, MAX_CONFIG_BYTES)
    try:
        if path.suffix.lower() == ".toml":
            return toml.translate_toml(text)
        return neat_python.translate_sections(parse_sections(text))
    except UsageError as error:
        raise StorageError(f"{path}: {error}") from None


def read_config(path: str | os.PathLike) -> Config:
    """Read a config file, without importing any module that it names.

    Args:
        path: A file of at most 1 MB. A name ending in `.toml` is parsed as TOML, which may be a
            saved run's or sweep's settings.toml. Other names are parsed as neat-python's INI.

    Returns:
        The config, for use as `evolve(config.experiment(), **config.options)`. Each ignored key,
        and the applied defaults, are reported as a `ConfigWarning`.

    Raises:
        UsageError: If the file is unreadable or malformed. Unknown TOML keys and invalid TOML
            values are reported later, by `Config.experiment`.
    """
    config = parse_config_file(path)
    for note in config.notes:
        warnings.warn(f"{path}: {note}", ConfigWarning, stacklevel=2)
    return config
