"""Optional rewrites for `Backend.rewrite`. Each returns None where it does not apply."""

from __future__ import annotations

from typing import Any

from slope._base import dtypes
from slope._base.dispatch import Params, Primitive, Values
from slope._base.sizes import is_static, numel
from slope._base.values import Value
from slope._decompositions.floats import is_half
from slope._primitives.elementwise import Elementwise, bitcast, cast, select, to_dtype
from slope._primitives.indexing import scatter
from slope._primitives.markers import Identity
from slope._primitives.products import Product
from slope._primitives.reductions import ArgReduction, Reduction
from slope._primitives.shape import broadcast, full, narrow, reduce_sum, reshaped
from slope._primitives.windows import Fold


def halves_in_float32(primitive: Primitive, args: Values, params: Params) -> Any:
    """Compute on float16 and bfloat16 in float32 and round once, leaving only casts and moves.

    A product with an `accumulator` stays, for the backend that said it supports one.
    """
    if primitive is cast:
        source, target = args[0].dtype, params["dtype"]
        direct = dtypes.float32 in (source, target) or (source, target) == (
            dtypes.float64,
            dtypes.float16,
        )
        if (is_half(source) or is_half(target)) and not direct:
            return cast(cast(args[0], dtype=dtypes.float32), dtype=target)
        return None
    computes = (
        isinstance(primitive, Elementwise | Reduction | ArgReduction | Product | Fold)
        or primitive.traits.combiner is not None
        or (primitive is scatter and params["mode"] != "set")
    )
    if not computes or primitive in (select, bitcast) or isinstance(primitive, Identity):
        return None
    if not is_half(args[0].dtype) or (primitive.traits.widens and "accumulator" in params):
        return None
    wide = [to_dtype(x, dtypes.float32) if is_half(x.dtype) else x for x in args]
    out = primitive.bind(wide, params)
    return to_dtype(out, args[0].dtype) if out.dtype.kind == "f" else out


def without_empty_arrays(primitive: Primitive, args: Values, params: Params) -> Any:
    """Fold away work on empty arrays, so that only `broadcast` makes one and little reads one."""
    if primitive.multiple or (primitive is broadcast and not args[0].shape):
        return None
    shape, dtype = primitive.infer(*args, **params)
    if 0 not in shape and not any(0 in x.shape for x in args):
        return None
    if primitive is scatter:
        return args[0]
    identity = primitive.traits.combiner and primitive.traits.combiner.traits.identity
    return full(shape, identity(dtype) if identity else params.get("fill", 0), dtype)


def sums_in_stages(primitive: Primitive, args: Values, params: Params, chunk: int = 256) -> Any:
    """Split a long float sum, whose error would grow with its length, into sums of sums."""
    if primitive is not reduce_sum or args[0].dtype.kind != "f":
        return None
    (x,), axes = args, params["axes"]
    lengths = [x.shape[axis] for axis in axes]
    if is_static(lengths) and numel(lengths) <= 8 * chunk:
        return None
    if len(axes) > 1:
        return reduce_sum(reduce_sum(x, axes=axes[-1:]), axes=axes[:-1])
    if not is_static(lengths):  # an unknown length cannot be cut up, so gain precision instead
        wide = x.dtype is dtypes.float64
        return (
            None if wide else to_dtype(reduce_sum(to_dtype(x, dtypes.float64), axes=axes), x.dtype)
        )
    (axis,), (count, rest) = axes, divmod(lengths[0], chunk)
    shape = (*x.shape[:axis], count, chunk, *x.shape[axis + 1 :])
    blocks: Value = reshaped(narrow(x, axis, 0, count * chunk), shape)
    result = reduce_sum(reduce_sum(blocks, axes=(axis + 1,)), axes=axes)
    return result + reduce_sum(narrow(x, axis, count * chunk, rest), axes=axes) if rest else result
