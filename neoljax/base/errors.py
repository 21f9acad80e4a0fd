"""Errors that name a cause and a fix."""

import difflib
import os
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

LIBRARY_DIRECTORIES = (
    *(sysconfig.get_path(scheme_key) for scheme_key in ("stdlib", "purelib", "platlib")),
    os.path.join(Path(__file__).parent.parent, ""),
    "<frozen",
)


class UsageError(ValueError):
    """An invalid argument, setting or file. The message names the cause and the fix.

    The command line prints the message and exits with status 2.
    """


def make_unknown_name_error(
    category: str, name: object, valid_names: Iterable[str], listed_by: str = ""
) -> UsageError:
    """Return the error for a `name` that is not in `valid_names`, with the closest match.

    Args:
        category: What the name identifies, such as "task".
        name: The name that was not found.
        valid_names: The accepted names.
        listed_by: The command that lists the names, if they are too many for a message.
    """
    names = {valid_name.lower(): valid_name for valid_name in valid_names}
    matches = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {names[matches[0]]!r}?" if matches else ""
    name_list = ", ".join(names.values())
    choices = f"`{listed_by}` shows them all" if listed_by else f"Choose from: {name_list}"
    return UsageError(f"Unknown {category} {name!r}.{hint} {choices}.")


def format_user_error(error: BaseException) -> str:
    """Format `error` as one line, with the innermost traceback location that is in user code."""
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if not frame.filename.startswith(LIBRARY_DIRECTORIES)]
    location = (
        f" ({Path(user_frames[-1].filename).name}, line {user_frames[-1].lineno})"
        if user_frames
        else ""
    )
    first_line = next(iter(str(error).strip().splitlines()), "").rstrip(".")
    return f"{type(error).__name__}: {first_line}".rstrip(": ") + location
