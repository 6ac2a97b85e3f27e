"""Complex arrays as pairs of real ones, for the backends that have no complex dtypes.

During a rewrite, each complex value is the result of one of the `JOINS`. An op on such values
becomes ops on their parts and another join, so that in the end nothing reads a join.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from slope._base import dtypes
from slope._base.dispatch import Params, Primitive, Values
from slope._base.sizes import numel
from slope._base.values import Literal, TensorSpec, Value
from slope._compiler.complex_functions import FUNCTIONS
from slope._control.branch import cond, either
from slope._control.loops import Loop, scan_over, sections
from slope._primitives import elementwise as p
from slope._primitives import shape as shapes
from slope._primitives.families import Axes, others
from slope._primitives.indexing import gather, scatter
from slope._primitives.markers import Identity, barrier
from slope._primitives.moving import moving_add, moving_slice
from slope._primitives.pairs import as_pairs, from_pairs, halves, interleaved
from slope._primitives.products import Product
from slope._primitives.reductions import cumprod, cumsum, reduce_prod
from slope._primitives.shape import expand_scalar, narrow, padded, permuted, reshaped
from slope._primitives.transfer import transfer
from slope._primitives.windows import fold
from slope._program.ir import Program
from slope._program.staging import made_by, stage_closed
from slope.errors import DTypeError

JOINS = p.make_complex, from_pairs
# These treat the real and the imaginary parts alike, as views do.
_PARTWISE = {
    *(p.add, p.sub, p.neg, p.select, p.round_even, shapes.reduce_sum, shapes.concatenate),
    *(cumsum, fold, gather, scatter, moving_slice, moving_add, transfer),
}


class Paired(NamedTuple):
    """The positions of a Program's complex inputs and outputs."""

    inputs: frozenset[int]
    outputs: frozenset[int]

    @staticmethod
    def of(program: Program) -> Paired | None:
        """None if it has none."""
        inputs, outputs = (
            frozenset(i for i, x in enumerate(atoms) if x.dtype.is_complex)
            for atoms in (program.inputs, program.outputs)
        )
        return Paired(inputs, outputs) if inputs or outputs else None

    def operands(self, args: Values) -> list[Value]:
        """Concrete operands for `with_pairs` of the Program."""
        return [as_pairs.run([x], {}) if i in self.inputs else x for i, x in enumerate(args)]

    def joined(self, results: Values) -> list[Value]:
        """Its concrete results as those of the original."""
        return [from_pairs.run([x], {}) if i in self.outputs else x for i, x in enumerate(results)]


def with_pairs(program: Program) -> Program:
    """The Program with `as_pairs` of each complex input and output in its place."""
    flags = [x.dtype.is_complex for x in program.inputs]

    def fn(*args: Value) -> Values:
        outs = program(*(from_pairs(x) if has else x for x, has in zip(args, flags, strict=True)))
        return [as_pairs(x) if x.dtype.is_complex else x for x in outs]

    specs = [
        TensorSpec((*x.shape, *[2] * has), dtypes.real_part(x.dtype))
        for x, has in zip(program.inputs, flags, strict=True)
    ]
    return stage_closed(fn, specs)


def touches_complex(primitive: Primitive, args: Values, params: Params) -> bool:
    """Whether an operand or a result is complex."""
    if any(x.dtype.is_complex for x in args):
        return True
    inferred = primitive.infer(*args, **params)
    return any(dtype.is_complex for _, dtype in (inferred if primitive.multiple else [inferred]))


def decomposed(primitive: Primitive, args: Values, params: Params, backend: str) -> Any:
    """The last resort for a primitive on complex numbers."""
    if primitive.decompose is None and primitive.traits.library:
        raise primitive.unsupported(backend)
    if primitive.decompose is None:
        raise DTypeError(
            f"{primitive}: the {backend} backend takes complex numbers only as pairs of reals, and "
            'this primitive has no decomposition. Give it one, or pass backend="numpy".'
        )
    return primitive.decompose(*args, **params)


def _parts(x: Value) -> tuple[Value, Value]:
    if isinstance(x, Literal):
        dtype = dtypes.real_part(x.dtype)
        return Literal(x.number.real, dtype), Literal(x.number.imag, dtype)
    if made := made_by(x, from_pairs):
        return halves(made[0][0])
    made = made_by(x, p.make_complex)
    assert made is not None
    return expand_scalar(made[0][0], x.shape), expand_scalar(made[0][1], x.shape)


def _flat(values: Values) -> list[Value]:
    """The values, with the two parts of each complex one in its place."""
    return [y for x in values for y in ((p.real(x), p.imag(x)) if x.dtype.is_complex else [x])]


def _rejoined(flat: Values, like: Sequence[Any]) -> list[Value]:
    """Undo `_flat`."""
    parts: Iterator[Value] = iter(flat)
    return [
        p.make_complex(next(parts), next(parts)) if x.dtype.is_complex else next(parts)
        for x in like
    ]


def _branch(args: Values, params: Params) -> list[Value]:
    flat = _flat(args[1:])
    results = either(args[0], params, lambda side: _flat(side(*_rejoined(flat, args[1:]))))
    return _rejoined(results, params["if_true"].outputs)


def _loop(loop: Loop, args: Values, params: Params) -> list[Value]:
    (consts, init, xs), body = sections(args, params), params["body"]
    fixed = _flat(consts)

    def step(carry: list[Value], rows: list[Value]) -> tuple[Values, Values]:
        outs = body(*_rejoined([*fixed, *carry, *rows], args))
        return _flat(outs[: len(init)]), _flat(outs[len(init) :])

    carry, ys = loop.rebuild(step, _flat(init), _flat(xs), params)
    return _rejoined(carry + ys, body.outputs)


def _is_zero(x: Value) -> bool:
    while made := made_by(x, shapes.broadcast):
        x = made[0][0]
    return isinstance(x, Literal) and x.number == 0


def _product(multiply: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    (a, b), (c, d) = _parts(x), _parts(y)
    if _is_zero(b):  # a real operand halves the work
        return p.make_complex(multiply(a, c), multiply(a, d))
    if _is_zero(d):
        return p.make_complex(multiply(a, c), multiply(b, c))
    return p.make_complex(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


def _cast(x: Value, dtype: dtypes.DType) -> Value:
    if dtype.kind == "b":
        return p.ne(x, 0)
    part = dtypes.real_part(dtype)
    a, b = _parts(x) if x.dtype.is_complex else (x, Literal(0, part))
    return p.make_complex(p.to_dtype(a, part), p.to_dtype(b, part))


def _multiplied_over(x: Value, axes: Axes) -> Value:
    kept = others(axes, x.ndim)
    shape, length = [x.shape[axis] for axis in kept], numel(x.shape[axis] for axis in axes)
    rows = padded(reshaped(permuted(x, kept + axes), (*shape, length)), [(1, 0)], fill=1)
    return reshaped(narrow(cumprod(rows, axis=len(kept)), len(kept), length, 1), shape)


def _scaled_in_turn(x: Value, updates: Value, *indices: Value, axes: Axes, mode: str) -> Value:
    def step(carry: list[Value], row: list[Value]) -> tuple[Values, Values]:
        scaled = gather(carry[0], *row[1:], axes=axes) * row[0]
        return [scatter(carry[0], scaled, *row[1:], axes=axes, mode="set")], []

    count, lead = numel(indices[0].shape), indices[0].ndim
    rows = [reshaped(each, (count, *each.shape[lead:])) for each in (updates, *indices)]
    return scan_over(step, [x], rows, count)[0][0]


def on_parts(primitive: Primitive, args: Values, params: Params) -> Any:
    """An application in terms of the parts of its complex operands, or None if there is no rule."""
    if primitive is p.real or primitive is p.imag:
        return _parts(args[0])[primitive is p.imag]
    if primitive is as_pairs:
        return as_pairs.simplify(args, params) or interleaved(*_parts(args[0]))
    if primitive is p.cast:
        return _cast(args[0], params["dtype"])
    if primitive in FUNCTIONS:
        return FUNCTIONS[primitive](*args)
    if isinstance(primitive, Product):
        if "accumulator" in params:
            return primitive.widened(args, params)
        return _product(lambda a, b: primitive(a, b, **params), *args)
    if primitive is cond:
        return _branch(args, params)
    if isinstance(primitive, Loop):
        return _loop(primitive, args, params)
    if primitive is barrier:
        return _rejoined(barrier.bind(_flat(args), {}), args)
    if primitive is reduce_prod:
        return _multiplied_over(args[0], params["axes"])
    if primitive is scatter and params["mode"] == "mul":
        return _scaled_in_turn(*args, **params)
    if primitive is shapes.pad:
        fills = complex(params["fill"]).real, complex(params["fill"]).imag
        pairs = zip(_parts(args[0]), fills, strict=True)
        return p.make_complex(*(primitive(x, **{**params, "fill": fill}) for x, fill in pairs))
    if primitive in _PARTWISE or primitive.traits.view or isinstance(primitive, Identity):
        sides = zip(*(_parts(x) if x.dtype.is_complex else (x, x) for x in args), strict=True)
        return p.make_complex(*(primitive.bind(side, params) for side in sides))
    return primitive.simplify(args, params) if primitive.multiple else None
