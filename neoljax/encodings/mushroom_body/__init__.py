"""The mushroom body of the fruit fly: wirings, connectome tables and the encoding."""
