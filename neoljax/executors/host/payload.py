"""A Gymnasium task as a worker receives it, with the parent's values of its globals."""

import contextlib
import functools
import os
import pickle
import sys
import types
from collections.abc import Callable
from typing import NamedTuple

import cloudpickle

from neoljax.base.code_caches import register_cache
from neoljax.base.source_digest import digest_source
from neoljax.base.tracing import wrap_user_errors


class Payload(NamedTuple):
    """A pickled environment factory.

    Attributes:
        variables: Pickled (module or class, name, value). A worker imports the user's modules from
            their files, and would otherwise miss what the program has assigned since.
        file_times: The modification time of each of those modules' files.
    """

    factory: bytes
    variables: tuple[bytes, ...]
    file_times: tuple[tuple[str, float], ...]

    def load_factory(self) -> Callable:
        """Return the factory. The bytes come from the parent process, never from a file."""
        for assignment in self.variables:
            with contextlib.suppress(AttributeError):  # it is read-only, as an enum's member is
                setattr(*pickle.loads(assignment))
        return pickle.loads(self.factory)


@register_cache
@functools.lru_cache(maxsize=16)
def create_payload(factory: Callable) -> Payload:
    """Pickle `factory`, or raise `UsageError`."""
    variables, file_times = [], {}
    for owner, name in dict.fromkeys(digest_source(factory).variables):
        module = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
        path = getattr(module, "__file__", None)
        # cloudpickle sends the main module's objects, and local classes, by value.
        if (
            not path
            or module is sys.modules["__main__"]
            or "<" in getattr(owner, "__qualname__", "")
        ):
            continue
        with contextlib.suppress(OSError):
            file_times[path] = os.stat(path).st_mtime
        if not isinstance(value := vars(owner)[name], _DESCRIPTOR_TYPES):
            with contextlib.suppress(Exception):  # the worker's own import provides it
                variables.append(cloudpickle.dumps((owner, name, value)))
    with wrap_user_errors("Sending the environment to a worker"):
        return Payload(cloudpickle.dumps(factory), tuple(variables), tuple(file_times.items()))


_DESCRIPTOR_TYPES = (
    property,
    classmethod,
    staticmethod,
    functools.cached_property,
    types.MemberDescriptorType,
)
