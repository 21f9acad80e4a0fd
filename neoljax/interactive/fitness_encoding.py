"""Converting float64 fitness to the float32 that a search computes in, and back."""

import math
from typing import NamedTuple

import numpy as np

_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal  # XLA flushes smaller values to zero
_SUBNORMAL_COUNT = 2**23 - 1
_MAX_CODE = 2.0**100  # so that sums and differences do not overflow
_ROUNDING_TOLERANCE = 2.0**-10
_MIN_RELATIVE_SPREAD = 2.0**-16
# Strategies add constants such as 1e-8 to fitness differences, and square them.
_MIN_SPREAD, _MAX_SPREAD = 2.0**-20, 2.0**40


class AffineMap(NamedTuple):
    """The map `(value - offset) / scale`. `scale` is a power of two, so dividing is exact."""

    offset: float = 0.0
    scale: float = 1.0

    def map_values(self, values: np.ndarray | float) -> np.ndarray:
        """Return the mapped values in float64, clipped to a range that float32 holds."""
        with np.errstate(over="ignore"):
            return np.clip(np.subtract(values, self.offset) / self.scale, -_MAX_CODE, _MAX_CODE)

    def unmap_values(self, values: np.ndarray) -> np.ndarray:
        """Return the float64 values that map to `values`."""
        with np.errstate(over="ignore"):
            return np.asarray(values, np.float64) * self.scale + self.offset


class FitnessRange(NamedTuple):
    """A generation's best fitness, and its distance from the median of the distinct values.

    The median keeps a penalty such as -1e30 from determining the scale.
    """

    best: float
    spread: float

    @classmethod
    def from_fitness(cls, fitness: np.ndarray, *, minimize: bool) -> "FitnessRange":
        """Measure the finite values of `fitness`."""
        values = np.unique(fitness[np.isfinite(fitness)]).tolist() or [0.0]
        values = values[::-1] if minimize else values
        spread = abs(values[-1] - values[(len(values) - 1) // 2])
        return cls(values[-1], min(spread, float(np.finfo(np.float64).max)))

    def is_resolved_by(self, mapping: AffineMap) -> bool:
        """Return whether `best` and the median are in range and distinct in float32."""
        best, spread = abs(float(mapping.map_values(self.best))), self.spread / mapping.scale
        return best < _MAX_CODE and (not spread or spread >= max(best * 2.0**-23, 1 / _MAX_CODE))

    def select_map(self, previous: AffineMap, *, may_center: bool) -> AffineMap:
        """Return `previous` if it is still accurate, and otherwise a map for this range."""
        for mapping in (previous, AffineMap()):
            best, spread = abs(float(mapping.map_values(self.best))), self.spread / mapping.scale
            needs_centering = may_center and 0 < spread < _MIN_RELATIVE_SPREAD * best
            magnitude = spread or best or 1.0
            if _MIN_SPREAD <= magnitude <= _MAX_SPREAD and not needs_centering:
                return mapping
        needs_centering = may_center and 0 < self.spread < _MIN_RELATIVE_SPREAD * abs(self.best)
        magnitude = self.spread or abs(self.best) or 1.0
        is_in_range = _MIN_SPREAD <= magnitude <= _MAX_SPREAD
        scale = 1.0 if is_in_range else math.ldexp(0.5, math.frexp(magnitude)[1])
        return AffineMap(self.best if needs_centering else 0.0, scale)

    def permits_rounding(self, fitness: np.ndarray) -> bool:
        """Return whether a cast to float32 changes no finite value by a significant amount."""
        values = fitness[np.isfinite(fitness) & (fitness != 0)]
        with np.errstate(over="ignore"):
            errors = np.abs(values.astype(np.float32) - values)
        tolerance = _ROUNDING_TOLERANCE * min(self.spread or 1.0, 1.0)
        return bool(((errors <= tolerance) & (np.abs(values) >= _SMALLEST_NORMAL)).all())


def _separate_duplicates(codes: np.ndarray) -> np.ndarray:
    """Make sorted float32 values strictly increasing, in steps of one ulp, without subnormals."""
    magnitudes = np.maximum(np.abs(codes).view(np.int32).astype(np.int64) - _SUBNORMAL_COUNT, 0)
    indices = np.arange(codes.size)
    ordinals = np.where(codes < 0, -magnitudes, magnitudes)
    ordinals = np.maximum.accumulate(ordinals - indices) + indices
    bits = np.where(ordinals == 0, 0, np.abs(ordinals) + _SUBNORMAL_COUNT).astype(np.int32)
    return np.copysign(bits.view(np.float32), ordinals).astype(np.float32)


class FitnessCodec:
    """A strictly increasing, nearly affine map from a set of float64 values to float32 codes.

    Values that are not finite pass through in both directions.

    Examples:
        >>> values = 1e9 + np.array([0.25, 0.5])
        >>> codec = FitnessCodec(values, AffineMap(offset=1e9))
        >>> codec.encode_values(values).tolist()
        [0.25, 0.5]
        >>> codec.decode_codes(np.float32([0.5, 0.375])).tolist()
        [1000000000.5, 1000000000.375]
    """

    def __init__(self, values: np.ndarray, mapping: AffineMap) -> None:
        self._mapping = mapping
        self._values = np.unique(values[np.isfinite(values)])
        self._codes = _separate_duplicates(mapping.map_values(self._values).astype(np.float32))

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        """Return the codes of `values`, each of which must have been given to the constructor."""
        indices = np.minimum(self._values.searchsorted(values), self._values.size - 1)
        return np.where(np.isfinite(values), self._codes[indices], values).astype(np.float32)

    def decode_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return the exact value of each code, and the inverse map of any other number."""
        indices = np.minimum(self._codes.searchsorted(codes), self._codes.size - 1)
        is_code = self._codes[indices] == codes
        return np.where(is_code, self._values[indices], self._mapping.unmap_values(codes))
