"""Supervised learning as a task: one row per step, with the negative loss as the reward."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from neoljax.base import random
from neoljax.base.codec import Codec
from neoljax.base.conversions import Space, restore_offset
from neoljax.base.errors import UsageError
from neoljax.base.fields import fixed, number
from neoljax.base.fingerprints import digest_arrays
from neoljax.base.random import Key
from neoljax.base.registry import get_registry_entry
from neoljax.base.spaces import Box, Discrete, Vector
from neoljax.base.stored_keys import stored_keys
from neoljax.base.streams import Stream
from neoljax.tasks.base import StepResult, Task
from neoljax.tasks.column_offsets import fit_transform, restore_box_offset, transform_table

Loss = Callable[[Array, Array], Array]  # a function of one row's prediction and target
_LOGIT_LIMIT = 5.0  # allows a probability of 99.99% for one class against another
_STRIDE_COUNT = 64
_MAX_TARGET_RATIO = 2**16  # of magnitude to range, above which float32 has under 256 values


# Stored digests include the names of the four loss functions, so do not rename them.
def _cross_entropy(logits: Array, label: Array) -> Array:
    label_logit = jnp.where(jnp.arange(logits.size) == label, logits, 0.0).sum()
    return jnp.log(jnp.exp(logits).sum()) - label_logit


def _compute_squared_error(prediction: Array, target: Array) -> Array:
    return jnp.square(prediction - target).mean()


def _compute_absolute_error(prediction: Array, target: Array) -> Array:
    return jnp.abs(prediction - target).mean()


def _count_error(prediction: Array, label: Array) -> Array:
    return jnp.where(prediction == label, 0.0, 1.0)


_REGRESSION: dict[str, Loss] = {"mse": _compute_squared_error, "mae": _compute_absolute_error}
_CLASSIFICATION: dict[str, Loss] = {"cross_entropy": _cross_entropy, "error_rate": _count_error}


@stored_keys(row_index="row", stride="stride")
class DatasetState(NamedTuple):
    row_index: Array
    stride: Array


class Dataset(Task[DatasetState]):
    """A supervised task whose fitness is the negative mean loss. Build one with `Dataset.of`."""

    stored_name = "neoljax.tasks.dataset:Dataset"  # not an import path

    inputs: Float[np.ndarray, "rows inputs"]
    targets: Shaped[np.ndarray, "rows ..."]
    strides: Int[np.ndarray, "strides"]  # each is coprime to the row count, so it visits every row
    loss: Loss = struct.field(pytree_node=False)
    input_range: Box = struct.field(pytree_node=False)
    predictions: Box | Discrete = struct.field(pytree_node=False)
    sequence: bool = struct.field(pytree_node=False)
    batch: int | None = number(None, "Rows in an episode. By default, all.", low=1)
    centre: bool = fixed(True, "Subtract a column's offset where float32 would lose its values.")
    # How `inputs` and `targets` were shifted, and the fingerprint of the unshifted tables.
    transforms: Codec = struct.field(pytree_node=False, default=Codec())
    source_fingerprint: str = struct.field(pytree_node=False, default="")

    @classmethod
    def of(
        cls,
        inputs: ArrayLike,
        targets: ArrayLike,
        loss: str | Loss = "mse",
        *,
        batch: int | None = None,
        sequence: bool = False,
    ) -> Self:
        """Validate a data set, and create its task.

        Args:
            inputs: Finite values of shape `(rows, ...)`. Each row is flattened.
            targets: Finite values of shape `(rows, ...)`, or class numbers of shape `(rows,)`.
            loss: `mse` or `mae`; `cross_entropy` or `error_rate` for class numbers; or a JAX
                function of one row's prediction and target. `cross_entropy` takes logits in ±5.
            batch: The number of rows in an episode, resampled in each generation. By default, all.
            sequence: Whether to keep the rows in order, and make networks recurrent by default.
                Otherwise the rows are shuffled.

        Returns:
            A task whose spaces span the ranges of the columns.

        Raises:
            UsageError: If a table is empty or not finite, the row counts differ, `loss` is an
                unknown name, or `targets` are not valid for it.
        """
        input_table = _convert_to_table("inputs", inputs)
        target_table = _convert_to_table("targets", targets)
        if (row_count := len(input_table)) != len(target_table):
            raise UsageError(
                f"inputs has {row_count:,} rows, but targets has {len(target_table):,}. "
                "Make them equal."
            )
        if isinstance(loss, str):
            loss = get_registry_entry("loss", loss, _REGRESSION | _CLASSIFICATION)
        is_classification = loss in _CLASSIFICATION.values()
        target_table = _convert_to_labels(target_table) if is_classification else target_table
        order, strides = _sample_row_order(row_count, is_sequence=sequence)
        input_table, target_table = input_table[order], target_table[order]
        transforms = Codec(
            fit_transform(input_table, np.shape(inputs)[1:]),
            None if is_classification else _fit_target_transform(target_table, loss),
        )
        fingerprint = (
            digest_arrays([input_table, target_table, strides]) if transforms != Codec() else ""
        )
        input_table = transform_table(transforms.observations, input_table)
        predictions: Box | Discrete
        if is_classification:
            class_count = max(int(target_table.max()) + 1, 2)
            logits = Box((-_LOGIT_LIMIT,) * class_count, (_LOGIT_LIMIT,) * class_count)
            predictions = logits if loss is _cross_entropy else Discrete(class_count)
        else:
            target_table = transform_table(transforms.actions, target_table)
            predictions = Box(target_table.min(0), target_table.max(0))
        return cls(
            inputs=input_table,
            targets=target_table,
            strides=strides,
            loss=loss,
            input_range=Box(input_table.min(0), input_table.max(0)),
            predictions=predictions,
            sequence=sequence,
            batch=batch,
            centre=True,
            transforms=transforms,
            source_fingerprint=fingerprint,
        )

    @property
    def codec(self) -> Codec:
        return self.transforms if self.centre else Codec()

    @property
    def _restored_transforms(self) -> Codec:
        """The transforms that are undone when a row is read."""
        return Codec() if self.centre else self.transforms

    def align_with_codec(self, codec: Codec) -> Task:
        inputs = transform_table(
            codec.observations, restore_offset(self.transforms.observations, self.inputs)
        )
        targets = self.targets
        if self.loss not in _CLASSIFICATION.values():
            if codec.actions and self.loss not in _REGRESSION.values():
                super().align_with_codec(Codec(actions=codec.actions))  # rejects a target offset
            targets = transform_table(
                codec.actions, restore_offset(self.transforms.actions, targets)
            )
        return self.replace(inputs=inputs, targets=targets, centre=True, transforms=codec)

    @property
    def needs_memory(self) -> bool:  # type: ignore[override]
        return self.sequence

    @property
    def observations(self) -> Box:
        return restore_box_offset(self._restored_transforms.observations, self.input_range)

    @property
    def actions(self) -> Box | Discrete:
        return restore_box_offset(self._restored_transforms.actions, self.predictions)

    @property
    def accepts_logits(self) -> bool:
        return isinstance(self.actions, Discrete)

    @property
    def step_limit(self) -> int:
        return len(self.inputs) if self.batch is None else self.batch

    def check(self) -> None:
        if self.step_limit > len(self.inputs):
            raise UsageError(
                f"task.batch={self.batch:,} is more than the {len(self.inputs):,} rows. "
                "Lower it, or leave it out."
            )

    def reset(self, key: Key, episode: Array) -> DatasetState:
        start_count = len(self.inputs) - (self.step_limit - 1) * self.sequence
        stride_index = random.integer(random.fold(key, Stream.DATASET_STRIDE), _STRIDE_COUNT)
        stride = _read_row(self.strides, stride_index)
        return DatasetState(random.integer(key, start_count), stride)

    def observe(self, state: DatasetState) -> Array:
        return _read_row(self.inputs, state.row_index, self._restored_transforms.observations)

    def step(self, state: DatasetState, action: Vector, key: Key) -> StepResult[DatasetState]:
        target = _read_row(self.targets, state.row_index, self._restored_transforms.actions)
        loss = self.loss(jnp.asarray(action), target)
        next_state = state._replace(row_index=(state.row_index + state.stride) % len(self.inputs))
        return next_state, -loss / self.step_limit, state.row_index < 0


def _read_row(table: np.ndarray, index: Array, transform: Space | None = None) -> Array:
    """Return `table[index]`, with `transform` undone."""
    row = jnp.take(table, index, axis=0, mode="clip")
    return row if transform is None else restore_offset(transform, row)


def _sample_row_order(row_count: int, *, is_sequence: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a fixed permutation of the rows, and the strides by which episodes traverse it."""
    if is_sequence:
        return np.arange(row_count), np.ones(_STRIDE_COUNT, np.int32)
    # If the rows were sorted by target, a recurrent network could predict the next one.
    rng = np.random.RandomState(0)
    coprimes = np.flatnonzero(np.gcd(np.arange(1, row_count + 1), row_count) == 1) + 1
    return rng.permutation(row_count), rng.choice(coprimes, _STRIDE_COUNT).astype(np.int32)


def _convert_to_table(name: str, values: ArrayLike) -> np.ndarray:
    """Return `values` as a finite float64 matrix, or raise `UsageError`."""
    try:
        table = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be a table of numbers: {error}.") from None
    if not table.size or not table.ndim:
        raise UsageError(f"{name} has shape {table.shape}. Pass one row for each example.")
    table = table.reshape(len(table), math.prod(table.shape[1:]))
    for row, column in np.argwhere(~np.isfinite(table))[:1]:
        raise UsageError(
            f"{name} has {table[row, column]} in row {row}, column {column}. Impute or drop it."
        )
    return table


def _fit_target_transform(targets: np.ndarray, loss: Loss) -> Space | None:
    """Return the offsets of the target columns, which only a loss of differences allows.

    Raises:
        UsageError: If a column needs an offset that `loss` does not allow, or a scale, which would
            change the unit of the fitness.
    """
    transform = fit_transform(targets, targets.shape[1:], keeps_constants=True)
    allows_offset = loss in _REGRESSION.values()
    ranges, magnitudes = np.ptp(targets, axis=0), np.abs(targets).max(0)
    is_coarse = (ranges > 0) & (ranges * _MAX_TARGET_RATIO < magnitudes) & (not allows_offset)
    for column in (
        np.flatnonzero(is_coarse | (np.array(transform["scale"]) != 1)) if transform else ()
    ):
        raise UsageError(
            f"Column {column} of targets reaches {magnitudes[column]:.6g} and spans "
            f"{ranges[column]:.6g}, which this loss cannot resolve in float32. Standardise it."
        )
    return transform if allows_offset else None


def _convert_to_labels(targets: np.ndarray) -> np.ndarray:
    if targets.shape[1] > 1 or (targets < 0).any() or (targets % 1).any() or targets.max() > 1023:
        raise UsageError(
            "With this loss, targets must be one column of class numbers from 0 to at most 1,023, "
            f"not shape {targets.shape} with values from {targets.min():g} to {targets.max():g}. "
            "Use np.unique(labels, return_inverse=True)[1], or argmax(1) for one-hot rows."
        )
    return targets[:, 0].astype(np.int32)
