"""NEAT (Stanley and Miikkulainen, 2002), with the variations of neat-python as settings."""
