"""The calls that every rank makes together. Each sends a whole pytree in few messages."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Literal, SupportsFloat, TypeVar

import numpy as np

import slope
from slope.errors import DTypeError, ShapeError, TransformError
from slope.extend import current_trace
from slope_mpi._leaves import Array, Leaves, new_message, parts, size_of, slope_dtype
from slope_mpi._world import world

T = TypeVar("T")

PIECE = 1 << 26  # the most bytes in one MPI call, whose counts may be 32-bit


def _pieces(size: int, itemsize: int = 1) -> Iterator[slice]:
    step = max(PIECE // itemsize, 1)
    return (slice(start, start + step) for start in range(0, size, step))


def _leaves(name: str, tree: Any) -> Leaves:
    if current_trace() is not None:
        raise TransformError(
            f"{name} cannot run inside jit, grad or vmap. Return the values, and call it between "
            "the transformed functions."
        )
    return Leaves(name, tree)


def barrier() -> None:
    """Wait until every rank has called this."""
    _leaves("barrier", None)
    world.agree("barrier")


def broadcast(tree: T, root: int = 0) -> T:
    """Rank `root`'s tree, on every rank. The others pass one of the same shapes and dtypes."""
    if not 0 <= (root := operator.index(root)) < world.size:
        raise ValueError(f"broadcast: root must be a rank from 0 to {world.size - 1}, not {root}.")
    leaves = _leaves("broadcast", tree)
    world.agree("broadcast", [f"root={root}", *leaves.facts()])
    message, arrays = new_message([(x.shape, x.dtype) for x in leaves.arrays])
    if world.rank == root:
        for part, array in zip(arrays, leaves.arrays, strict=True):
            part[...] = array
    for piece in _pieces(message.size) if world.comm else ():
        world.comm.Bcast(message[piece], root)
    result: T = leaves.rebuilt(arrays)
    return result


def _gathered(arrays: Sequence[Array]) -> list[tuple[Array, ...]]:
    """For each array, its counterpart on every rank. The first dims may differ."""
    if not world.comm or not arrays:
        return [(array,) for array in arrays]
    layouts = world.comm.allgather([x.shape for x in arrays])
    layouts = [[(s, x.dtype) for s, x in zip(shapes, arrays, strict=True)] for shapes in layouts]
    message, mine = new_message(layouts[world.rank], max(map(size_of, layouts)))
    for part, array in zip(mine, arrays, strict=True):
        part[...] = array
    received = np.empty((world.size, message.size), np.uint8)
    for piece in _pieces(message.size, world.size):
        block = np.empty(received[:, piece].shape, np.uint8)
        world.comm.Allgather(message[piece], block)
        received[:, piece] = block
    return list(zip(*map(parts, received, layouts), strict=True))


def all_gather(tree: Any, *, concatenate: bool = False) -> Any:
    """Each leaf stacked along a new first dim, with one row for each rank.

    With `concatenate`, the leaves are joined along the first dim that they have, whose size may
    differ between ranks. That undoes `shard`.
    """
    leaves = _leaves("all_gather", tree)
    slope.tree_map(lambda leaf: leaf, tree, is_leaf=_refuse_dims)
    world.agree("all_gather", [f"concatenate={bool(concatenate)}", *leaves.facts(concatenate)])
    if concatenate and not all(x.ndim for x in leaves.arrays):
        raise ShapeError("all_gather: a 0-d leaf cannot be concatenated. Leave concatenate out.")
    return leaves.rebuilt(
        map(np.concatenate if concatenate else np.stack, _gathered(leaves.arrays))
    )


def _refuse_dims(node: Any) -> bool:
    if hasattr(type(node), "__slope_function__"):
        raise ShapeError("all_gather: a tensor has named dims. Make them positional with order().")
    return False


def _summed(arrays: dict[int, Array], dtype: np.dtype[Any], scale: float) -> dict[int, Array]:
    """The sums over the ranks of `scale` times each array, computed in `dtype` as one message."""
    message, sums = new_message([(x.shape, dtype) for x in arrays.values()])
    for part, array in zip(sums, arrays.values(), strict=True):
        if scale in (0, 1):  # a rank with no examples has a NaN for their mean
            part[...] = array if scale else 0
        else:
            np.multiply(array, scale, out=part, dtype=dtype)
    if world.comm:
        from mpi4py import MPI

        numbers = message.view(dtype)
        for piece in _pieces(numbers.size, dtype.itemsize):
            world.comm.Allreduce(MPI.IN_PLACE, numbers[piece])
    return dict(zip(arrays, sums, strict=True))


def _common(arrays: dict[int, Array]) -> dict[int, Array]:
    """Integer leaves, whose mean is one of their own only if the ranks agree on them."""
    for i, (first, *rest) in zip(arrays, _gathered(list(arrays.values())), strict=True):
        if not all(np.array_equal(first, other) for other in rest):
            raise DTypeError(
                f"all_reduce: leaf {i} is {first.dtype} and differs between the ranks, so its mean "
                "is not one. Cast it to a float first."
            )
    return {i: array.copy() for i, array in arrays.items()}


@np.errstate(all="ignore")
def all_reduce(
    tree: T, op: Literal["sum", "mean"] = "sum", *, weight: SupportsFloat | None = None
) -> T:
    """The sum or the mean of each leaf over the ranks, in one message for each dtype.

    A mean gives each rank a say in proportion to its `weight`, such as its number of examples. A
    rank of weight 0 has none, even if it holds NaN. An integer or bool tensor, such as the gradient
    of a counter, passes through a mean if it is equal on all ranks. A sum of bools counts them.
    """
    if op not in ("sum", "mean"):
        raise ValueError(f"all_reduce: op must be 'sum' or 'mean', not {op!r}.")
    if weight is not None and op != "mean":
        raise ValueError("all_reduce: only a mean takes a weight. Pass op='mean'.")
    leaves = _leaves("all_reduce", tree)
    for i, leaf in enumerate(leaves.given):
        if op == "mean" and isinstance(leaf, int):
            leaves.arrays[i] = np.asarray(float(leaf))
    facts = [f"op={op!r}" + ("" if weight is None else " with a weight"), *leaves.facts()]
    weights = world.agree("all_reduce", facts, 1.0 if weight is None else float(weight))
    if min(weights) < 0 or not 0 < sum(weights) < math.inf:
        raise ValueError(
            f"all_reduce: the ranks' weights are {weights}. They must be finite, not negative, "
            "and not all 0."
        )

    groups: dict[np.dtype[Any], dict[int, Array]] = {}
    for i, array in enumerate(leaves.arrays):
        groups.setdefault(array.dtype, {})[i] = array
    scale = weights[world.rank] / sum(weights) if op == "mean" else 1
    results: dict[int, Array] = {}
    for dtype, group in groups.items():
        floating = slope_dtype(dtype).kind in "fc"
        if op == "mean" and not floating:
            results |= _common(group)
        elif floating and dtype.itemsize == 2:
            sums = _summed(group, np.dtype(np.float32), scale)
            results |= {i: total.astype(dtype) for i, total in sums.items()}
        else:
            results |= _summed(group, np.dtype(np.int64) if dtype.kind == "b" else dtype, scale)
    result: T = leaves.rebuilt(results[i] for i in range(len(results)))
    return result
