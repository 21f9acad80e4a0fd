"""Compilation for tests that call a large program only a few times."""

import functools

import jax

jit_unoptimized = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
