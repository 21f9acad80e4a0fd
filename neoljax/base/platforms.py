"""The platform for which code is traced."""

import contextlib

import jax


def get_default_platform() -> str:
    """Return the platform on which JAX places new arrays, or that `use_platform` has set."""
    device = jax.config.jax_default_device
    return getattr(device, "platform", device) or jax.default_backend()


def use_platform(platform: str) -> contextlib.AbstractContextManager[object]:
    """Return a context in which `platform` is the default.

    The default device is part of the key of jit's cache, so it is set only if it differs.
    """
    is_default = platform == get_default_platform()
    return contextlib.nullcontext() if is_default else jax.default_device(platform)
