"""Rules that whole kinds of primitives share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values
from slope._base.sizes import Extent, Shape, numel
from slope._base.traits import Strides, Traits
from slope._base.values import TensorSpec, Value
from slope.errors import DTypeError, ShapeError

Axes = tuple[int, ...]


def in_table(*args: Value, **params: Any) -> Value:
    """Stands for a primitive's entry in `slope._decompositions.table`, which lies above this layer.

    `slope._wiring` puts the entry in its place.
    """
    raise AssertionError("this primitive was defined after `slope._wiring.connect` had run")


def total(terms: Iterable[Value | None]) -> Value | None:
    """The sum of the terms, where None is zero."""
    result = None
    for term in terms:
        if term is not None:
            result = term if result is None else result + term
    return result


def shifted(axes: Iterable[int]) -> Axes:
    """The same axes after a batch axis has been put in front."""
    return tuple([axis + 1 for axis in axes])


def others(axes: Sequence[int], ndim: int) -> Axes:
    """The axes that are not among `axes`, in order."""
    return tuple([axis for axis in range(ndim) if axis not in axes])


def inverse(order: Sequence[int]) -> Axes:
    """The permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def row_major(shape: Shape) -> tuple[Extent, ...]:
    """How many elements apart the neighbours along each axis are."""
    return tuple([numel(shape[axis + 1 :]) for axis in range(len(shape))])


def check_axes(op: Primitive, axes: Sequence[int], ndim: int) -> None:
    """Raise unless the axes are increasing and in range."""
    previous = -1
    for axis in axes:
        if not previous < axis < ndim:
            raise ShapeError(f"{op}: the axes {axes} must increase and lie in range({ndim}).")
        previous = axis


def check_same_dtype(op: Primitive, a: Value, b: Value) -> None:
    """Raise unless both operands have one dtype."""
    if a.dtype is not b.dtype:
        raise DTypeError(f"{op}: the dtypes {a.dtype} and {b.dtype} differ. Cast one of them.")


def check_kind(op: Primitive | str, x: Value, kinds: str) -> None:
    """Raise unless the operand's dtype is of one of the kinds."""
    if x.dtype.kind not in kinds:
        names = {"b": "bool", "i": "integer", "f": "floating-point", "c": "complex"}
        taken = " or ".join(name for kind, name in names.items() if kind in kinds)
        raise DTypeError(f"{op}: takes {taken} tensors, not {x.dtype}. Cast it with .to(dtype).")


class Constant(Primitive):
    """A primitive whose derivative is zero wherever it exists."""

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        return self.bind(args, params), None

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        return self.bind(args, params), None


class Linear(Primitive):
    """A linear function of one operand. It is its own derivative, so it declares a transpose."""

    def transpose(self, *args: Any, **params: Any) -> Value:
        """From `(cotangent, the operand's spec, **params)` to the operand's cotangent."""
        raise self._no_rule("transpose")

    def for_batch(self, *args: Any, **params: Any) -> Params:
        """From `(batch size, **params)` to the params for a batch."""
        raise self._no_rule("for_batch")

    def _lacks(self, rule: str) -> bool:
        needs = {"vjp": "transpose", "batch": "for_batch"}.get(rule)
        return needs is not None and self._inherits(Linear, rule, needs)

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        assert tangents[0] is not None
        return self.bind(args, params), self(tangents[0], **params)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        spec = args[0].spec
        return self.bind(args, params), lambda ct: [self.transpose(ct, spec, **params)]

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self.bind(args, self.for_batch(args[0].shape[0], **params))


class View(Linear):
    """Only rearranges or repeats the elements of its operand."""

    def __init__(self, name: str, decompose: Callable[..., Any] | None = None) -> None:
        super().__init__(name, decompose)
        self.traits = Traits(cost=0, view=self.strides)

    def strides(self, *args: Any, **params: Any) -> Strides:
        """The trait `view`."""
        raise NotImplementedError


class Bilinear(Primitive):
    """A function of two operands that is linear in each."""

    def transpose(self, side: int, ct: Value, other: Value, x: TensorSpec, params: Params) -> Value:
        """The cotangent of operand number `side`, of type `x`, given the other operand."""
        raise self._no_rule("transpose")

    def _lacks(self, rule: str) -> bool:
        return (
            self._inherits(Bilinear, rule, "transpose") if rule == "vjp" else super()._lacks(rule)
        )

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        (a, b), (da, db) = args, tangents
        left = None if da is None else self(da, b, **params)
        right = None if db is None else self(a, db, **params)
        return self.bind(args, params), total([left, right])

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        needs = {side: (args[1 - side], args[side].spec) for side in (0, 1) if wanted[side]}

        def pullback(ct: Value) -> Tangents:
            return [
                self.transpose(i, ct, *needs[i], params) if i in needs else None for i in (0, 1)
            ]

        return self.bind(args, params), pullback
