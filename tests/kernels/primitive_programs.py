"""Functions of one lane that apply every primitive, and arguments with special values."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

CONSTANT_KEY = jax.random.key(5)
FLOATS = np.float32([0, -0.0, 0.3, -0.5, 1, -1.5, 2.5, 7.5, 9, -100, 3e9, np.inf, -np.inf, np.nan])
INTEGERS = np.int64([0, 1, -1, 2, -7, 8, 31, 32, 100, 2**31 - 1, -(2**31)])


def create_pairs(values):
    return [x.ravel() for x in np.meshgrid(values, values)]


def apply_float_primitives(x, y):
    unary = (
        *(lax.abs, lax.acos, lax.acosh, lax.asin, lax.asinh, lax.atan, lax.atanh, lax.cbrt),
        *(lax.ceil, lax.cos, lax.cosh, lax.erf, lax.erfc, lax.erf_inv, lax.exp, lax.exp2),
        *(lax.expm1, lax.floor, lax.is_finite, lax.log, lax.log1p, jnp.log2, lax.logistic),
        *(lax.neg, lax.round, jnp.round, lax.rsqrt, lax.sign, lax.sin, lax.sinh, lax.sqrt),
        *(lax.square, lax.tan, lax.tanh, jax.nn.softplus, jax.nn.gelu, jnp.signbit),
    )
    binary = lax.atan2, lax.div, lax.max, lax.min, lax.pow, lax.rem, jnp.mod, lax.le, lax.ne
    return (
        {f"{index} {f.__name__}": f(x) for index, f in enumerate(unary)},
        {f.__name__: f(x, y) for f in binary},
        [x.astype(dtype) for dtype in ("int32", "uint32", "int8", "uint16", "bool")],
        [x**3, x**-2, lax.clamp(-1.0, x, y)],
    )


def apply_integer_primitives(x, y):
    binary = (
        *(lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.lt, lax.bitwise_xor),
        *(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic, jnp.floor_divide),
    )
    unary = lax.neg, lax.sign, jnp.abs, lax.bitwise_not, lax.population_count, jnp.float32
    return {f.__name__: f(x, y) for f in binary}, [f(x) for f in unary], x**3, x + 1 > x


def apply_array_primitives(x, y):
    table = np.arange(50, dtype=np.float32) ** 2
    return (
        [x.argmax(0), x.argmin(1), x.max(1), x.min(), (x > 0).all(0), (x > 0).any(1)],
        [jnp.sort(x, 0), jnp.argsort(x), jnp.lexsort((x[0], x[1])), lax.top_k(y, 2)],
        [lax.cummax(x, 1, reverse=True), y.cumsum(0), jnp.searchsorted(jnp.sort(x[0]), x[1])],
        [y @ y.T, jnp.einsum("ij,ik->ikj", y, y), jnp.einsum("ij,ij", y, y), y[:2].prod(0)],
        [jnp.tile(x, (2, 3)), lax.pad(x, 1.0, [(2, -1, 1), (0, 3, 2)]), jnp.split(x, [1], 1)],
        [jnp.unstack(x), jnp.stack([x, y], 1), x[:0].sum(), jnp.asarray(table)[y.astype(int)]],
        [y.at[y[0].astype(int), 1].multiply(2), y.at[1:, ::2].min(0), jnp.tril(x)],
    )


def create_arrays(shape):
    """Return eight lanes of special floats and of small integers, for `apply_array_primitives`."""
    rng = np.random.default_rng(0)
    integers = rng.integers(-3, 4, (8, *shape)).astype(np.float32)
    return rng.choice(FLOATS, (8, *shape)), integers


def draw_random_values(seed):
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), 3), 6)
    return (
        jax.random.bits(keys[0], (5, 9)),
        jax.random.randint(keys[1], (3,), -4, 100),
        jax.random.normal(keys[2], (40,)),
        jax.random.permutation(keys[3], 10),
        jax.random.choice(keys[seed % 6], 4, p=jnp.array([0.1, 0.2, 0.3, 0.4])),
        jax.random.uniform(jax.random.fold_in(CONSTANT_KEY, seed)),
        jax.random.bernoulli(jax.random.PRNGKey(seed)),
    )
