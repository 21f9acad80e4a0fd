"""Type aliases for values whose structure is decided at run time."""

from typing import Any

# Values by dotted key, such as {"rule.rate": 0.1}. Each key has its own type.
Settings = dict[str, Any]
# A parsed JSON or TOML object.
JsonDict = dict[str, Any]
