"""Elementary functions of one float32 without branches, for CPU kernels to inline and vectorize.

They are accurate to 3 ulp, and `compute_tanh` to 5. The polynomials of the exponential, the
logarithm, the sine and the cosine are from S. L. Moshier's Cephes library. That of the hyperbolic
tangent is Eigen's, which XLA also uses.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from neoljax.kernels.clang import has_fused_multiply_add

# Adding this rounds a small float to an integer, which the low bits of the sum then hold.
_ROUNDING_OFFSET = 1.5 * 2**23
# Each sum of parts is the constant. Small multiples of the leading parts are exact.
_LOG_2_PARTS = (0.693359375, -2.12194440e-4)
_HALF_PI_PARTS = (1.5703125, 4.8351287841796875e-4, 3.1385570764541626e-7, 6.0771006282767104e-11)
_SQRT_HALF_BITS = 0x3F3504F3
_MAX_ANGLE = 8192.0

# Coefficients, highest first.
_EXP_HIGH = (1.9875691500e-4, 1.3981999507e-3, 8.3334519073e-3)
_EXP_LOW = (4.1665795894e-2, 1.6666665459e-1, 5.0000001201e-1)
_LOG_GROUPS = (
    (7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1),
    (-1.2420140846e-1, 1.4249322787e-1, -1.6668057665e-1),
    (2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1),
)
_SINE = (-1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1)
_COSINE = (2.443315712e-5, -1.388731625e-3, 4.166664568e-2, -0.5, 1.0)
_TANH_NUMERATOR = (
    *(-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-8),
    *(1.48572235717979e-5, 6.37261928875436e-4, 4.89352455891786e-3),
)
_TANH_DENOMINATOR = (
    1.19825839466702e-6,
    1.18534705686654e-4,
    2.268434632439e-3,
    4.89352518554385e-3,
)


def _evaluate_polynomial(coefficients: Sequence[float | Array], x: Array) -> Array:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def _subtract_multiple(x: Array, count: Array, parts: Sequence[float]) -> Array:
    for part in parts:
        x -= count * part
    return x


def _clip_value(x: Array, low: float, high: float) -> Array:
    """Clip in two instructions, where `jnp.clip` takes more to propagate NaN in its limits."""
    x = jnp.where(x < low, low, x)
    return jnp.where(x > high, high, x)


def _to_bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.int32)


def _from_bits(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float32)


def compute_exp(x: Array) -> Array:
    """Return the exponential, with subnormal results flushed to 0."""
    x = _clip_value(x, -87.8, 88.8)
    rounded = x * (1 / math.log(2)) + _ROUNDING_OFFSET
    rounded = jnp.where(rounded > _ROUNDING_OFFSET + 127, _ROUNDING_OFFSET + 127, rounded)
    r = _subtract_multiple(x, rounded - _ROUNDING_OFFSET, _LOG_2_PARTS)
    square = r * r
    high, low = _evaluate_polynomial(_EXP_HIGH, r), _evaluate_polynomial(_EXP_LOW, r)
    scale = _from_bits(((_to_bits(rounded) + 127) & 255) << 23)
    return ((high * (square * r) + low) * square + r + 1) * scale


def compute_log(x: Array) -> Array:
    """Return the natural logarithm."""
    bits = (_to_bits(x) & 0x7FFFFFFF) - _SQRT_HALF_BITS
    exponent = (bits >> 23).astype(jnp.float32)
    r = _from_bits((bits & 0x7FFFFF) + _SQRT_HALF_BITS) - 1
    square = r * r
    cube = square * r
    groups = [_evaluate_polynomial(group, r) for group in _LOG_GROUPS]
    tail = _evaluate_polynomial([*groups, exponent * _LOG_2_PARTS[1]], cube)
    result = exponent * _LOG_2_PARTS[0] + (square * -0.5 + tail + r)
    special = jnp.where(x == 0, -jnp.inf, jnp.where(x < 0, jnp.nan, x))
    return jnp.where((x > 0) & (x < jnp.inf), result, special)


def compute_log1p(x: Array) -> Array:
    """Return `log(1 + x)`, corrected for the rounding error of the sum."""
    total = x + 1
    return jnp.where((total == 1) | (x == jnp.inf), x, compute_log(total) * (x / (total - 1)))


def compute_tanh(x: Array) -> Array:
    """Return the hyperbolic tangent, which is exactly ±1 from the same limit on as XLA's."""
    limit = 7.99881172180175781 if has_fused_multiply_add() else 7.90531110763549805
    r = _clip_value(x, -limit, limit)
    square = r * r
    numerator = _evaluate_polynomial(_TANH_NUMERATOR, square) * r
    return jnp.where(abs(x) < 4e-4, x, numerator / _evaluate_polynomial(_TANH_DENOMINATOR, square))


def compute_sine(x: Array, *, quarter_turns: int) -> tuple[Array, Array]:
    """Return `sin(x + quarter_turns * pi / 2)`, and whether `x` is too large for it to be valid."""
    rounded = x * (2 / math.pi) + _ROUNDING_OFFSET
    r = _subtract_multiple(x, rounded - _ROUNDING_OFFSET, _HALF_PI_PARTS)
    square, quadrant = r * r, _to_bits(rounded) + quarter_turns
    sine = _evaluate_polynomial(_SINE, square) * (square * r) + r
    magnitude = jnp.where(quadrant << 31 < 0, _evaluate_polynomial(_COSINE, square), sine)
    return _from_bits(_to_bits(magnitude) ^ ((quadrant & 2) << 30)), abs(x) > _MAX_ANGLE


def compute_remainder(x: Array, y: Array) -> tuple[Array, Array]:
    """Return `fmod(x, y)`, and whether the quotient is too large for it to be exact."""
    dividend, divisor = abs(x), abs(y)
    quotient = lax.floor(dividend / divisor)  # at most 1 too large
    remainder = dividend - quotient * divisor  # exact if it is fused
    magnitude = jnp.where(remainder < 0, remainder + divisor, remainder)
    max_quotient = 2.0**22 if has_fused_multiply_add() else 2.0
    result = _from_bits(_to_bits(magnitude) | (_to_bits(x) & -(2**31)))
    return result, (quotient >= max_quotient) | (divisor == jnp.inf)
