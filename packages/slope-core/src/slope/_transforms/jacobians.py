"""Whole Jacobians, as `jvp` or `vjp` mapped over a basis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from slope._base import tree
from slope._base.dispatch import Values
from slope._base.sizes import numel
from slope._base.values import Value
from slope._boundary.layout import Layout, named_like, tensors
from slope._operands.conversion import wrap
from slope._primitives.elementwise import eq, size_as, to_dtype
from slope._primitives.shape import move_axis, narrow, positions, reshaped
from slope._transforms.autodiff import Function, differentiable, jvp, of_chosen, vjp
from slope._transforms.vmap import vmap
from slope.errors import DTypeError


def _basis(values: Values) -> list[Value]:
    """The rows of an identity matrix over all elements of all values, cut up like the values."""
    sizes = [numel(x.shape) for x in values]
    parts = []
    for x, size, start in zip(values, sizes, accumulate(sizes, initial=0), strict=False):
        rows, columns = (positions((sum(sizes), size), axis) for axis in (0, 1))
        ones = to_dtype(eq(rows, columns + size_as(start, rows.dtype)), x.dtype)
        parts.append(reshaped(ones, (sum(sizes), *x.shape)))
    return parts


def _blocks(stacked: Value, values: Values, *, last: bool) -> list[Value]:
    """Cut the first axis up like the values, and put each one's axes first or last."""
    sizes, blocks = [numel(x.shape) for x in values], []
    for x, size, start in zip(values, sizes, accumulate(sizes, initial=0), strict=False):
        block, rest = narrow(stacked, 0, start, size), stacked.shape[1:]
        block = move_axis(block, 0, len(rest)) if last else block
        blocks.append(reshaped(block, rest + x.shape if last else x.shape + rest))
    return blocks


def _refuse_complex(name: str, what: str, values: Values) -> None:
    """One complex number would hold only half of the derivative."""
    if any(x.dtype.is_complex for x in values):
        raise DTypeError(
            f"{name}: the {what} must be real. Turn complex numbers into pairs with "
            "slope.view_as_real, or use jvp or vjp."
        )


def _jacobian(
    name: str, compute: Callable[..., Any], fn: Function, argnums: Any, has_aux: bool
) -> Function:
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, primals = of_chosen(name, fn, argnums, args, kwargs)
        values, layout = differentiable(name, primals, each=True)
        _refuse_complex(name, "arguments", values)
        remedy = "Make them positional, and bind them inside the function."
        tree.refuse_hidden(layout.structure, f"{name}: each argument must be plain", remedy)
        rows, out_layout, aux = compute(partial, primals, values, layout, has_aux)
        trees = [layout.build(row) for row in rows]
        leaves = (parts[0] if isinstance(argnums, int) else parts for parts in trees)
        result = tree.build(out_layout.structure, leaves)
        return (result, *aux) if has_aux else result

    return named_like(jacobian, fn)


def _by_columns(fn: Function, primals: Any, values: Values, layout: Layout, has_aux: bool) -> Any:
    def push(tangents: Any) -> Any:
        _, tangent, *aux = jvp(fn, primals, tangents, has_aux)
        extra.extend(aux)  # it does not depend on the tangents, so it is not batched
        outs, out_layout = tensors("jacfwd: the result", tangent)
        layouts.append(out_layout)
        return list(map(wrap, outs))

    extra, layouts = list[Any](), list[Layout]()
    columns = vmap(push, randomness="same")(layout.build(_basis(values)))
    return [_blocks(out._value, values, last=True) for out in columns], layouts[0], extra


def _by_rows(fn: Function, primals: Any, values: Values, layout: Layout, has_aux: bool) -> Any:
    out, pullback, *aux = vjp(fn, *primals, has_aux=has_aux)
    outs, out_layout = tensors("jacrev: the result", out)
    _refuse_complex("jacrev", "results", outs)
    if not all(x.dtype.kind == "f" for x in outs):
        raise DTypeError(
            "jacrev: the function must return floats. Return the rest with has_aux=True."
        )
    pull = vmap(lambda *rows: pullback(out_layout.build(row._value for row in rows)))
    grads = tensors("jacrev", pull(*map(wrap, _basis(outs))))[0]
    per_input = [_blocks(stacked, outs, last=False) for stacked in grads]
    return [[blocks[i] for blocks in per_input] for i in range(len(outs))], out_layout, aux


def jacfwd(fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The Jacobian by forward mode, which suits few inputs. The output's dims come first."""
    return _jacobian("jacfwd", _by_columns, fn, argnums, has_aux)


def jacrev(fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The Jacobian by reverse mode, which suits few outputs. The output's dims come first."""
    return _jacobian("jacrev", _by_rows, fn, argnums, has_aux)


def hessian(fn: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """The second derivatives, as `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(fn, argnums, has_aux), argnums, has_aux)
