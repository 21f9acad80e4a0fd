"""Seeded random JAX programs over int32, whose results are exact in any order of evaluation.

A program reuses its intermediate arrays freely, so views, in-place updates and loop carries alias.
"""

import math
import random

import jax.numpy as jnp
from jax import lax

# Sizes lie on both sides of the limit up to which the generator unrolls arrays.
SHAPES = ((), (3,), (7,), (2, 3), (40,), (40,), (5, 8), (8, 5), (6, 6), (2, 5, 4))


def resize_array(array, shape):
    if array.size == math.prod(shape):
        return array.reshape(shape)
    return jnp.resize(array, shape) if array.size > 1 else jnp.broadcast_to(array.ravel()[0], shape)


class ProgramBuilder:
    def __init__(self, seed, arrays, depth):
        self.rng, self.arrays, self.depth = random.Random(seed), list(arrays), depth

    def pick_array(self, shape=None):
        rng = self.rng
        matching = [x for x in self.arrays if shape in (None, x.shape)]
        if not matching or (shape is not None and rng.random() < 0.2):
            return resize_array(rng.choice(self.arrays), shape)
        return rng.choice(matching[-3:] if rng.random() < 0.5 else matching)

    def pick_nonscalar(self):
        array = self.pick_array()
        return array if array.ndim else resize_array(array, (40,))

    def pick_indices(self, shape, limit):
        """Some indices lie out of bounds at either end."""
        return self.pick_array(shape) % (limit + 4) - 2

    def apply_elementwise(self):
        first = self.pick_array()
        second = self.pick_array(self.rng.choice([first.shape, ()]))
        functions = jnp.add, jnp.subtract, jnp.multiply, jnp.bitwise_xor, jnp.maximum, lax.rem
        return [self.rng.choice(functions)(first, second)]

    def apply_select(self):
        first = self.pick_array()
        mask = self.pick_array(self.rng.choice([first.shape, ()])) % 2 == 0
        return [jnp.where(mask, first, self.pick_array(first.shape))]

    def apply_view(self):
        x = self.pick_nonscalar()
        views = (
            lambda: x.T,
            lambda: x[::-1],
            lambda: x.ravel(),
            lambda: x[::2],
            lambda: x[self.pick_indices((), len(x))],
            lambda: jnp.roll(x, 1, -1),
            lambda: lax.pad(x, self.pick_array(()), [(1, -1, 0)] * x.ndim),
            lambda: jnp.take(x, self.pick_indices((len(x),), len(x)), 0, mode="clip"),
            lambda: jnp.take(x, self.pick_indices((len(x),), len(x)), 0, fill_value=7),
        )
        return [self.rng.choice(views)()]

    def apply_update(self):
        x = self.pick_nonscalar()
        index, indices = self.pick_indices((), len(x)), self.pick_indices((3,), len(x))
        updates = (
            lambda: x.at[index].set(self.pick_array(x.shape[1:]), mode="drop"),
            lambda: x.at[indices].add(self.pick_array((3, *x.shape[1:])), mode="drop"),
            lambda: x.at[indices].max(x[0], mode="clip"),
            # The generator ignores the barrier. Without it, XLA's CPU back end in jax 0.11.2
            # compiles this overlapping update wrongly in some programs: jit and eager differ.
            lambda: lax.dynamic_update_slice_in_dim(
                x, lax.optimization_barrier(x[: (len(x) + 1) // 2]), index, 0
            ),
            lambda: lax.dynamic_update_slice_in_dim(x, x[::-1], index, 0),
        )
        return [self.rng.choice(updates)()]

    def apply_reduction(self):
        x = self.pick_nonscalar()
        functions = jnp.sum, jnp.max, jnp.argmin, jnp.cumsum, jnp.sort, jnp.argsort
        return [self.rng.choice(functions)(x, axis=self.rng.randrange(x.ndim))]

    def create_body(self, shapes):
        """Return a function that also reads this scope's arrays, and returns arrays of `shapes`."""
        seed, captured = self.rng.random(), [self.pick_array() for _ in range(2)]

        def run_body(*arguments):
            builder = ProgramBuilder(seed, [*captured, *arguments], self.depth - 1)
            builder.append_operations(4)
            return [builder.pick_array(shape) for shape in shapes]

        return run_body

    def pick_carries(self):
        first = self.pick_array()
        return [first, self.pick_array(first.shape), self.pick_array()]

    def apply_while(self):
        carries = self.pick_carries()
        body = self.create_body([x.shape for x in carries])
        return lax.fori_loop(
            0, self.pick_array(()) % 4, lambda i, x: body(jnp.int32(i), *x), carries
        )

    def apply_scan(self):
        carries, items = self.pick_carries(), self.pick_nonscalar()
        body = self.create_body([*(x.shape for x in carries), items.shape[1:]])

        def step(carries, item):
            *carries, output = body(item, *carries)
            return carries, output

        carries, outputs = lax.scan(step, carries, items, reverse=self.rng.random() < 0.5)
        return [*carries, outputs]

    def apply_switch(self):
        operands = self.pick_carries()
        branches = [self.create_body([x.shape for x in operands]) for _ in range(3)]
        return lax.switch(self.pick_indices((), 3), branches, *operands)

    def append_operations(self, count):
        operations = [self.apply_elementwise, self.apply_update, self.apply_view] * 3
        operations += [self.apply_select, self.apply_reduction]
        operations += [self.apply_while, self.apply_scan, self.apply_switch] * (self.depth > 0)
        for _ in range(count):
            self.arrays += self.rng.choice(operations)()


def create_program(seed):
    """Return a function of one array for each of `SHAPES`."""

    def run_program(*arrays):
        builder = ProgramBuilder(seed, arrays, depth=2)
        builder.append_operations(14)
        return builder.arrays[-4:] + [builder.pick_array() for _ in range(3)]

    return run_program
