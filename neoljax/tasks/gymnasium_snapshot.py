"""Copying a Gymnasium environment object with every modification that was made to it."""

import dataclasses
import io
import pickle
import re
import types
from typing import Self

from neoljax.base.errors import UsageError, format_user_error
from neoljax.tasks.gymnasium_spaces import Env

# These packages' objects cannot be copied. An environment creates them on reset or render.
_NATIVE_PACKAGES = ("Box2D", "pygame")


def _restore_attributes(env: Env, attributes: dict[str, object]) -> None:
    vars(env).update(attributes)


def _construct_env(env_class: type, arguments: tuple, options: dict, gravity: tuple | None) -> Env:
    env = env_class(*arguments, **options)
    if gravity is not None:
        env.world.gravity = gravity
    return env


def _is_native(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_native, value))
    return type(value).__module__.startswith(_NATIVE_PACKAGES)


def _format_without_addresses(value: object) -> str:
    return re.sub(r"0x[0-9a-f]+", "", repr(value))


def _reduce_native_env(env: Env, native_names: set[str]) -> tuple:
    """Return a constructor call that recreates the attributes in `native_names`."""
    arguments = type(env), env._ezpickle_args, env._ezpickle_kwargs
    gravity = tuple(env.world.gravity) if "world" in native_names else None
    with _construct_env(*arguments, None) as new_env:
        for name in native_names - {"world"}:
            values = getattr(new_env, name, None), getattr(env, name)
            if _is_native(values[0]) and len(set(map(_format_without_addresses, values))) > 1:
                raise TypeError(f"its attribute {name!r} was modified, and is a native object")
    return _construct_env, (*arguments, gravity)


class _EnvPickler(pickle.Pickler):
    """Keeps code by reference, as `copy.deepcopy` does, and bypasses `EzPickle`."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.references: list[object] = []

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, type | types.FunctionType | types.ModuleType):
            return None
        self.references.append(value)
        return len(self.references) - 1

    def reducer_override(self, value: Env) -> tuple:
        from gymnasium.utils import EzPickle

        if not isinstance(value, EzPickle):  # which would only call the constructor again
            return NotImplemented
        native_names = {name for name, attribute in vars(value).items() if _is_native(attribute)}
        attributes = {name: x for name, x in vars(value).items() if name not in native_names}
        constructor_call = (
            _reduce_native_env(value, native_names)
            if native_names
            else (_create_instance, (type(value),))
        )
        return *constructor_call, attributes, None, None, _restore_attributes


def _create_instance(env_class: type) -> object:
    return object.__new__(env_class)


@dataclasses.dataclass(frozen=True, eq=False)
class EnvSnapshot:
    """An environment's state at one time. Each call returns an independent copy."""

    data: bytes
    references: tuple[object, ...]

    @classmethod
    def capture_env(cls, env: Env) -> Self:
        """Serialize `env`, or raise `UsageError` if it cannot be copied."""
        pickler = _EnvPickler(file := io.BytesIO())
        try:
            pickler.dump(env)
        except Exception as error:
            raise UsageError(
                f"The {type(env.unwrapped).__name__} object cannot be copied: "
                f"{format_user_error(error)}. Pass a function that builds it to "
                "nj.tasks.Gymnasium.make."
            ) from error
        return cls(file.getvalue(), tuple(pickler.references))

    def __call__(self, render_mode: str | None = None) -> Env:
        references = self.references

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, index: int) -> object:
                return references[index]

        env = Unpickler(io.BytesIO(self.data)).load()  # written by `capture_env`, never by a file
        env.unwrapped.render_mode = render_mode or env.unwrapped.render_mode
        return env

    def get_identity_value(self) -> tuple:
        """Return what `digest_source` examines in place of the bytes."""
        env = self()
        box2d_worlds = (
            x for x in vars(env.unwrapped).values() if _is_native(x) and hasattr(x, "gravity")
        )
        return env, [tuple(world.gravity) for world in box2d_worlds]
