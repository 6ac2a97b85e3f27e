"""What each rank gets for its own: rows of the data, and a random stream."""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

import slope
from slope.errors import ShapeError
from slope_mpi._world import world

T = TypeVar("T")


def _is_array(node: Any) -> bool:
    return hasattr(node, "shape")


def _count(name: str, data: Any) -> int:
    """The number of examples, which is the first dim of every array."""
    shapes: list[Any] = []
    slope.tree_map(lambda x: shapes.append(getattr(x, "shape", ())), data, is_leaf=_is_array)
    if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
        raise ShapeError(
            f"{name}: the data must be arrays with one first dim, but its leaves have the shapes "
            f"{shapes!s:.200}. To share out a list, pass np.arange(len(items))."
        )
    return int(shapes[0][0])


def _mine(start: int, stop: int) -> slice:
    """This rank's part of a range. The first ranks get one more if it does not divide."""
    each, extra = divmod(stop - start, world.size)
    return slice(*(start + n * each + min(n, extra) for n in (world.rank, world.rank + 1)))


def _rows(data: T, rows: Any) -> T:
    result: T = slope.tree_map(lambda x: x[rows], data, is_leaf=_is_array)
    return result


def shard(data: T) -> T:
    """This rank's rows of a pytree of tensors or arrays, which every rank passes whole.

    The shards follow each other in the order of the ranks, and differ in length by at most one.
    """
    count = _count("shard", data)
    world.agree("shard", [f"{count} examples"])
    return _rows(data, _mine(0, count))


def batches(data: T, batch_size: int, *, seed: int | None = None) -> Iterator[tuple[T, int]]:
    """One pass over the data: this rank's shard of each batch, and how many examples it has.

    `batch_size` counts the examples of all ranks together. No example is dropped or repeated, so a
    shard of the last batch may be shorter than the others, or empty; pass its count to `all_reduce`
    as the weight. A `seed` shuffles the data, in the same way for any number of ranks.
    """
    count = _count("batches", data)
    if (size := operator.index(batch_size)) < 1:
        raise ValueError(f"batches: batch_size must be at least 1, not {size}.")
    if seed is not None and operator.index(seed) < 0:
        raise ValueError(f"batches: seed must be None or at least 0, not {seed}.")
    world.agree("batches", [f"{count} examples", f"batch_size={size}", f"seed={seed}"])
    # RandomState's algorithms are frozen, so ranks with different NumPy versions agree.
    order = (
        None if seed is None else np.random.RandomState(np.random.PCG64(seed)).permutation(count)
    )
    spans = (_mine(start, min(start + size, count)) for start in range(0, count, size))
    return ((_rows(data, s if order is None else order[s]), s.stop - s.start) for s in spans)


def manual_seed(seed: int) -> None:
    """Start a random stream that differs on each rank. Rank 0 gets `slope.manual_seed(seed)`'s."""
    seed = operator.index(seed)
    if world.rank:  # `seed + rank` would give rank 1 the stream that the next seed gives rank 0
        digest = hashlib.blake2b(f"{seed} {world.rank}".encode(), digest_size=8).digest()
        seed = int.from_bytes(digest, "little")
    slope.manual_seed(seed)
