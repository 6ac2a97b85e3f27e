"""What a seed decides about a program, in a form from which parts can be taken away."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from typing import NamedTuple

import slope
from slope.testing._cases import DTYPES

FLOATS = [slope.float32] * 9 + [slope.float64] * 3 + [slope.float16, slope.bfloat16]
ALL_DTYPES = FLOATS * 3 + DTYPES
MOST_THREADS = 8
_SMALLEST_LIMIT = 400


class Recipe(NamedTuple):
    """Each step and transform has a seed of its own, and so stays the same without the others."""

    shape: tuple[int, ...]  # of the first input, from which the program grows
    dtype: slope.DType
    limit: int  # the most elements in any array
    steps: tuple[int, ...]
    transforms: tuple[int, ...]
    dynamic_axes: tuple[int, ...]  # of the first input
    dynamic_batch: bool  # whether the outermost transform is a vmap over a dynamic dim
    donates: bool
    threads: int
    seed: int  # of the inputs' contents
    declares: bool = True  # its dynamic dims to `jit`, which otherwise finds that they vary

    @property
    def is_dynamic(self) -> bool:
        return bool(self.dynamic_axes) or self.dynamic_batch


def extent(rng: random.Random, most: int) -> int:
    """A length up to `most`. It is often at or beside a multiple of a vector's or a tile's."""
    length = round(math.exp(rng.uniform(math.log(most) * rng.choice([0, 0.5]), math.log(most))))
    if rng.random() < 0.4:
        unit = rng.choice([8, 16, 64])
        length = round(length / unit) * unit + rng.choice([-1, 0, 0, 1])
    return max(1, min(length, most))


def recipe_of(seed: int, largest: int) -> Recipe:
    """Every third seed has dynamic dims."""
    rng = random.Random(seed)
    limit = min(largest, rng.choice([_SMALLEST_LIMIT, 20_000, largest, largest]))
    shape, room = [], limit // rng.choice([1, 2, 2, 8]) or 1
    for left in reversed(range(rng.choice([1, 2, 2, 2, 2, 3, 3, 4]))):
        most = min(room, 4200, round(room ** (1.5 / (left + 1))))
        shape.append(extent(rng, most) if left else extent(rng, most) // 2 + most // 2 or 1)
        room //= shape[-1]
    rng.shuffle(shape)
    dynamic = seed % 3 == 2
    batch = dynamic and rng.random() < 0.4
    axes = rng.choice([(0,), (0,), (0,), (1,), (0, 1)]) if dynamic and not batch else ()
    return Recipe(
        tuple(shape),
        rng.choice(ALL_DTYPES),
        limit,
        tuple(rng.getrandbits(32) for _ in range(rng.randint(2, 6))),
        tuple(rng.getrandbits(32) for _ in range(rng.choice([0, 0, 1, 1, 1, 2]))),
        tuple(sorted({axis % len(shape) for axis in axes})),
        batch,
        rng.random() < 0.5,
        rng.randint(1, MOST_THREADS),
        seed,
        seed % 12 != 11,
    )


def simpler(recipe: Recipe) -> Iterator[Recipe]:
    """The recipes that have one thing less."""

    def without_one(items: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        return (items[:i] + items[i + 1 :] for i in reversed(range(len(items))))

    candidates = [
        *(recipe._replace(transforms=fewer) for fewer in without_one(recipe.transforms)),
        *(recipe._replace(steps=fewer) for fewer in without_one(recipe.steps)),
        *(recipe._replace(dynamic_axes=fewer) for fewer in without_one(recipe.dynamic_axes)),
        recipe._replace(dynamic_batch=False),
        recipe._replace(declares=True),
        recipe._replace(donates=False),
        recipe._replace(threads=1),
        recipe._replace(dtype=slope.float32),
        recipe._replace(limit=min(recipe.limit, max(recipe.limit // 8, _SMALLEST_LIMIT))),
    ]
    for axis, size in enumerate(recipe.shape):
        shape = (*recipe.shape[:axis], -(-size // 4), *recipe.shape[axis + 1 :])
        candidates.append(recipe._replace(shape=shape))
    return (candidate for candidate in candidates if candidate != recipe)
