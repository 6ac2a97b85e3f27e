"""Sliding windows, and the three products that make up a convolution and its gradients."""

from __future__ import annotations

from typing import Any

from slope._base.dispatch import Flags, Params, Values
from slope._base.sizes import Extent, Shape, taken_as_at_most
from slope._base.traits import Strides
from slope._base.values import TensorSpec, Value
from slope._primitives.families import (
    Axes,
    Linear,
    View,
    check_axes,
    check_kind,
    in_table,
    row_major,
)
from slope._primitives.products import Product
from slope._primitives.shape import all_batched, move_axis, replaced, reshaped
from slope.errors import ShapeError


def window_count(op: object, length: Extent, size: int, step: int, dilation: int) -> Extent:
    """How many windows fit along an axis."""
    span = (size - 1) * dilation + 1
    if (
        min(step, dilation) < 1
        or not taken_as_at_most(1, size)
        or not taken_as_at_most(span, length)
    ):
        raise ShapeError(
            f"{op}: a window of {size} with stride {step} and dilation {dilation} does not fit a "
            f"padded length of {length}. Use positive sizes, a smaller window or more padding."
        )
    return (length - span) // step + 1


class Unfold(View):
    """Windows along `axis`: result[k, ..., i, ...] is x[..., i * step + k * dilation, ...]."""

    def strides(self, x: Shape, out: Shape, *, axis: int, **window: int) -> Strides:
        whole = row_major(x)
        tap, step = whole[axis] * window["dilation"], whole[axis] * window["step"]
        return Strides(0, (tap, *replaced(whole, axis, step)))

    def infer(self, x: Value, *, axis: int, size: int, step: int, dilation: int) -> Any:
        check_axes(self, (axis,), len(x.shape))
        count = window_count(self, x.shape[axis], size, step, dilation)
        return (size, *replaced(x.shape, axis, count)), x.dtype

    def transpose(self, ct: Value, x: TensorSpec, *, axis: int, size: int, **window: int) -> Value:
        return fold(ct, axis=axis, length=x.shape[axis], **window)

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return move_axis(self(*args, **{**params, "axis": params["axis"] + 1}), 1, 0)


class Fold(Linear):
    """The transpose of `unfold`: adds windows back into an axis of `length`."""

    def infer(self, x: Value, *, axis: int, length: Extent, step: int, dilation: int) -> Any:
        check_kind(self, x, "uifc")
        check_axes(self, (axis,), len(x.shape) - 1)
        if x.shape[axis + 1] != window_count(self, length, x.shape[0], step, dilation):
            raise ShapeError(f"fold: shape {x.shape} does not hold the windows of {length}.")
        return replaced(x.shape[1:], axis, length), x.dtype

    def transpose(self, ct: Value, x: TensorSpec, *, length: Extent, **window: int) -> Value:
        return unfold(ct, size=x.shape[0], **window)

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self(move_axis(args[0], 0, 1), **{**params, "axis": params["axis"] + 1})


def _output_shape(
    x: Shape, w: Shape, *, stride: Axes, padding: Any, dilation: Axes, groups: Extent
) -> Shape:
    if not len(x) == len(w) == len(stride) + 2 == len(padding) + 2 == len(dilation) + 2:
        raise ShapeError(
            f"conv: an input of shape {x} and weights of shape {w} must both have two dims "
            f"followed by {len(stride)} spatial ones."
        )
    if groups < 1 or x[1] != w[1] * groups or w[0] % groups != 0:
        raise ShapeError(
            f"conv: weights of shape {w} in {groups} group(s) do not fit an input of shape {x}. "
            "They must be (out, in / groups, ...), with out a multiple of groups."
        )
    spatial = zip(x[2:], padding, w[2:], stride, dilation, strict=True)
    return x[0], w[0], *(window_count("conv", n + sum(pad), *rest) for n, pad, *rest in spatial)


_INPUT, _WEIGHT, _OUTPUT = range(3)
_GROUPED_AXIS = (1, 0, 1)


class Convolution(Product):
    """One of an input (N, C, ...), weights (O, C / groups, ...) and an output, from the others.

    The sum of output * conv(input, weights) is linear in all three, and each primitive is its
    gradient for one of them, so the transposes of each are the other two. `padding` has a
    (before, after) pair per spatial axis, and negative padding crops. `conv_input` and
    `conv_weight` also take the spatial `size` of their result.
    """

    def __init__(self, name: str, makes: int) -> None:
        super().__init__(name, in_table)
        self._makes = makes
        self._takes = [role for role in range(3) if role != makes]

    def result_shape(self, a: Value, b: Value, *, size: Shape = (), **geometry: Any) -> Shape:
        if self._makes == _OUTPUT:
            return _output_shape(a.shape, b.shape, **geometry)
        groups = geometry["groups"]
        if self._makes == _INPUT:
            x = result = (b.shape[0], a.shape[1] * groups, *size)
            w = a.shape
        else:
            w = result = (b.shape[1], a.shape[1] // groups, *size)
            x = a.shape
        if b.shape != _output_shape(x, w, **geometry):
            raise ShapeError(f"{self}: an input {x} and weights {w} do not give shape {b.shape}.")
        return result

    def adjoint(self, side: int, ct: Value, other: Value, x: TensorSpec, params: Params) -> Value:
        role, known = self._takes[side], {self._makes: ct, self._takes[1 - side]: other}
        params = {key: value for key, value in params.items() if key != "size"}
        if role != _OUTPUT:
            params["size"] = x.shape[2:]
        return (conv_input, conv_weight, conv)[role](*(known[r] for r in sorted(known)), **params)

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        shape = self.infer(*map(_example, args, batched), **params)[0]
        if _WEIGHT in self._takes and not batched[self._takes.index(_WEIGHT)]:
            # With shared weights, the batch joins the images.
            side = list(batched).index(True)
            size, operands = args[side].shape[0], list(args)
            operands[side] = _merged(args[side], 0)
            return reshaped(self.bind(operands, params), (size, *shape))
        # Otherwise each example becomes a set of groups.
        a, b = all_batched(args, batched)
        size, axis = a.shape[0], _GROUPED_AXIS[self._makes]
        a, b = (_merged(x, _GROUPED_AXIS[r]) for x, r in zip((a, b), self._takes, strict=True))
        out = self(a, b, **{**params, "groups": params["groups"] * size})
        return move_axis(reshaped(out, (*shape[:axis], size, *shape[axis:])), axis, 0)


def _example(x: Value, batched: bool) -> Any:
    return TensorSpec(x.shape[batched:], x.dtype)


def _merged(x: Value, axis: int) -> Value:
    """Merge the batch axis, as the slower part, into an example's `axis`."""
    shape = replaced(x.shape[1:], axis, x.shape[0] * x.shape[axis + 1])
    return reshaped(move_axis(x, 0, axis), shape)


unfold = Unfold("unfold", in_table)
fold = Fold("fold", in_table)
conv_input = Convolution("conv_input", _INPUT)  # (weights, output)
conv_weight = Convolution("conv_weight", _WEIGHT)  # (input, output)
conv = Convolution("conv", _OUTPUT)  # (input, weights)
