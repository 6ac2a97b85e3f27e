"""A call of a library's function as a primitive. foreign.ll makes the call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import slope
from slope import primitives as p
from slope.backend import Extent, Primitive, Routine, Shape, Traits, Value, numel, sym_max, sym_min

_CONSTANTS, _SIZES, _ARGUMENTS, _NOWHERE = -1, -2, -3, -4
_WORD = 8
_MOST_THREADS = 64  # that OpenBLAS has buffers for
_SHARED_WORK = 1 << 16  # operations; fewer are done before another thread could help


class Function(NamedTuple):
    """Where a function is, and those that get and set the number of its library's threads."""

    name: str
    address: int
    threads: tuple[int, int] = (0, 0)


class Read(NamedTuple):
    """An operand, whose items lie `step` elements apart."""

    value: Value
    step: Extent = 0


class Changed(Read):
    """An operand that becomes a result."""


class Made(NamedTuple):
    """A result, with the shape that each of the stack has."""

    shape: Shape
    dtype: slope.DType
    step: Extent = 0


class Scratch(NamedTuple):
    """Memory for each thread."""

    count: Extent
    dtype: slope.DType


class Fixed(NamedTuple):
    """An address that does not depend on an array."""

    base: int
    offset: int = 0


ITEMS = Fixed(_SIZES)  # how many this call has, followed by `Split.sizes`


def at_address(address: int) -> Fixed:
    """An address as it is."""
    return Fixed(_NOWHERE, address)


def arguments_from(position: int) -> Fixed:
    """The later arguments, as an array."""
    return Fixed(_ARGUMENTS, position * _WORD)


# A list of words, a word or a letter is passed by its address, as in Fortran.
Argument: TypeAlias = "Read | Made | Scratch | Fixed | list[Extent] | Extent | str"


class Split(NamedTuple):
    """A stack of independent problems, each of which may have independent items."""

    stack: Shape
    work: Extent  # operations, in each of the stack
    items: Extent = 1
    sizes: tuple[Extent, Extent] = (0, 0)
    own_threads: Extent = 1  # that the library may use, if the pool does not


class _Foreign(Primitive):
    multiple = True

    def infer(self, *args: Value, results: Any, **_: Any) -> Any:
        return results


def _routine(*_: Any, name: str, settings: Any, overwrites: int, results: Any) -> Routine:
    from slope_halide._runtime.native import runtime  # llvmlite is imported only to compile

    return Routine(name, settings, runtime().address("slope_foreign"), overwrites=overwrites)


_foreign = _Foreign("slope.foreign")
_foreign.traits = Traits(routine=_routine)


def _real_type(shape: Shape, dtype: slope.DType) -> tuple[Shape, slope.DType]:
    return ((*shape, 2), slope.finfo(dtype).dtype) if dtype.is_complex else (shape, dtype)


def call(function: Function, split: Split, threads: int, *arguments: Argument) -> list[Value]:
    """What is `Changed` and then what is `Made`, each in the order of the arguments."""
    count, lead = numel(split.stack), len(split.stack)
    pieces = sym_min(count * split.items, count * split.work // _SHARED_WORK)
    pool = sym_max(sym_min(pieces, min(threads, _MOST_THREADS)), 1)
    chunks = -(-pool // sym_max(count, 1))
    chunk = sym_max(-(-split.items // (chunks * 8)) * 8, 1)  # in whole cache lines
    own = sym_max(split.own_threads // pool, 1)

    def of(kind: type) -> list[int]:
        return [i for i, x in enumerate(arguments) if type(x) is kind]

    given: Sequence[Any] = arguments
    operands, results = of(Changed) + of(Read), of(Changed) + of(Made) + of(Scratch)
    slots = {i: slot for slot, i in enumerate(operands + results)}
    types: dict[int, tuple[Shape, slope.DType]] = {}
    table, constants = list[Extent](), list[Extent]()
    for i, x in enumerate(arguments):
        if isinstance(x, Read | Made):
            shape, dtype = x.value.spec if isinstance(x, Read) else (split.stack + x.shape, x.dtype)
            types[i] = shape, dtype
            table += slots[i], 0, numel(shape[lead:]) * dtype.itemsize, x.step * dtype.itemsize, 0
        elif isinstance(x, Scratch):
            each = (x.count + 15) // 16 * 16
            types[i] = (pool, each), x.dtype
            table += slots[i], 0, 0, 0, each * x.dtype.itemsize
        elif isinstance(x, Fixed):
            table += *x, 0, 0, 0
        else:
            table += _CONSTANTS, len(constants) * _WORD, 0, 0, 0
            constants += x if isinstance(x, list) else [ord(x) if isinstance(x, str) else x]
    heading = function.address, *function.threads, own, pool, count, split.items, chunk
    values = [given[i].value for i in operands]
    outs = _foreign.bind(
        [p.as_pairs(x) if x.dtype.is_complex else x for x in values],
        {
            "name": function.name,
            "settings": (*heading, *split.sizes, len(arguments), *table, *constants),
            "overwrites": len(of(Changed)),
            "results": tuple(_real_type(*types[i]) for i in results),
        },
    )
    wanted = zip(outs, of(Changed) + of(Made), strict=False)
    return [p.from_pairs(x) if types[i][1].is_complex else x for x, i in wanted]


def one(dtype: slope.DType) -> list[Extent]:
    """The number 1 in a real or a complex dtype, as words."""
    return [0x3F800000 if slope.finfo(dtype).bits == 32 else 0x3FF << 52, 0]
