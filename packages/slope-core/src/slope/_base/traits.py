"""What a compiler may know of a primitive without knowing which one it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from slope._base.dispatch import Primitive
    from slope._base.dtypes import DType
    from slope._base.sizes import Extent


class Strides(NamedTuple):
    """Where a view's elements lie among those of its operand, counted in row-major order."""

    offset: Extent
    steps: tuple[Extent, ...]  # for each axis of the view


class Routine(NamedTuple):
    """A C function that computes one application of a primitive.

    Its type is `int name(void *const *arrays, const int64_t *settings)`. The arrays are the
    operands and then the results, dense and in row-major order. It returns 0 unless it fails.
    """

    name: str
    settings: tuple[int, ...] = ()
    address: int = 0  # in this process. With none, a call goes back to the primitive's `run`.
    source: str = ""  # its definition in C, which an export needs
    # How many of the first results already hold the first operands, which may be the same memory.
    overwrites: int = 0


class Traits(NamedTuple):
    """A primitive's `traits`."""

    cost: int = 1  # roughly, in vector instructions for each element
    # If it only rearranges its operand: from `(operand's shape, result's shape, **params)`.
    view: Callable[..., Strides] | None = None
    # If it reduces over `axes`, or is `running` along `axis`: the op that combines two terms.
    combiner: Primitive | None = None
    running: bool = False
    # If it is such an op: for a dtype, the number that leaves any other as it is.
    identity: Callable[[DType], Any] | None = None
    widens: bool = False  # whether it is a product that takes the parameter `accumulator`
    # If a library computes it: from `(*operands, **params)`. None leaves it to the decomposition.
    routine: Callable[..., Routine | None] | None = None
    # Whether a backend may well have a library for it. `rewrite` then sees complex operands too.
    library: bool = False
