"""Config files: TOML, a saved run's settings.toml, and neat-python's INI."""
