"""The primitives that are one op on whole tensors."""

from __future__ import annotations

from typing import Any

from slope import primitives as p
from slope.backend import Equation, Primitive, Shape, Value, Var, is_static
from slope_iree._builder import Builder, Operand, element, listed, names, spelled, types
from slope_iree._loops import clamped
from slope_iree._scalars import Scalars, identity_of


class _Stored(Primitive):
    """Returns its operand, and keeps IREE from fusing what made it with what reads it."""

    def infer(self, x: Value) -> Any:
        return x.spec


stored = _Stored("iree_stored", decompose=lambda x: x)
SUPPORTED = {
    *(p.reduce_sum, p.reduce_prod, p.reduce_max, p.reduce_min),
    *(p.reshape, p.transpose, p.flip, p.concatenate, p.strided_slice, p.pad, p.unfold),
    *(p.scatter, p.dot_general, stored),
}


def array_op(b: Builder, equation: Equation, x: Operand, *rest: Operand) -> Operand:
    """Write one of the `SUPPORTED` primitives."""
    primitive, params, (out,) = equation.primitive, equation.params, equation.outputs
    if primitive is p.reshape:
        return b.reshape(x, out.shape)
    if primitive is stored:
        return _finished(b, x)
    if primitive is p.dot_general:
        return _finished(b, _product(b, x, rest[0], equation))
    if primitive is p.scatter:
        return _scatter(b, x, rest[0], rest[1], params["mode"])
    if primitive in (p.strided_slice, p.pad):
        return _window(b, equation, x, out)
    if primitive is p.unfold:
        axes: list[object] = list(range(1, len(out.shape)))
        axes[params["axis"]] = (
            f"{params['axis'] + 1} * {params['step']} + d0 * {params['dilation']}"
        )
        with b.generic(out.shape, [(x, axes)], [out]) as (elements, results, yielded):
            yielded += elements
        return results[0]
    if primitive is p.transpose:
        text = f"stablehlo.transpose {x.name}, dims = {listed(params['order'])} : ({x.type}) ->"
    elif primitive is p.flip:
        text = f"stablehlo.reverse {x.name}, dims = {listed(params['axes'])} :"
    elif primitive is p.concatenate:
        parts = [x, *rest]
        # With a dynamic size, StableHLO's own op can take every element from the first part.
        text = f"tensor.concat dim({params['axis']}) {names(parts)} : ({types(parts)}) ->"
    else:
        combiner = primitive.traits.combiner
        assert combiner is not None
        identity = spelled(identity_of(combiner, x.dtype), x.dtype)
        init = b.tensor(f"stablehlo.constant dense<{identity}> :", (), x.dtype)
        text = (
            f"stablehlo.reduce({x.name} init: {init.name}) "
            f"applies stablehlo.{'multiply' if combiner is p.mul else combiner} "
            f"across dimensions = {listed(params['axes'])} : ({x.type}, {init.type}) ->"
        )
    result = b.tensor(text, out.shape, out.dtype)
    return _finished(b, result) if primitive.traits.combiner and not b.cpu else result


def _product(b: Builder, x: Operand, y: Operand, equation: Equation) -> Operand:
    contract, batch, (out,) = (
        equation.params["contract"],
        equation.params["batch"],
        equation.outputs,
    )
    paired = f"batching_dims = {listed(batch[0])} x {listed(batch[1])}, " * bool(batch[0])
    text = (
        f"stablehlo.dot_general {x.name}, {y.name}, {paired}contracting_dims = "
        f"{listed(contract[0])} x {listed(contract[1])} : ({x.type}, {y.type}) ->"
    )
    return b.tensor(text, out.shape, out.dtype)


def _finished(b: Builder, x: Operand) -> Operand:
    """Stops a fusion that on a GPU races with a reduction, or overflows a scatter's stack."""
    out = b.tensor(f"util.optimization_barrier {x.name} :", x.shape, x.dtype)
    if is_static(x.shape):
        return out
    return out._replace(name=b.let(f"flow.tensor.tie_shape {out.name} : {b.sized(out)}"))


def _window(b: Builder, equation: Equation, x: Operand, out: Var) -> Operand:
    params, pads = equation.params, equation.primitive is p.pad
    starts, sizes = params["starts"], x.shape if pads else out.shape
    steps = tuple(1 if n == 1 else step for n, step in zip(sizes, params["steps"], strict=True))
    window = f"{b.mixed(starts)} {b.mixed(sizes)} {listed(steps)} : {x.type}"
    if pads:
        target = b.full(out.shape, params["fill"], out.dtype, shared=False)
        text = f"tensor.insert_slice {x.name} into {target.name}{window} into"
    elif set(steps) != {1}:
        return _stepped(b, x, out, starts, steps)
    else:
        text = f"tensor.extract_slice {x.name}{window} to"
        if out.shape[-1] != 1 or x.shape[-1] == 1:
            return b.tensor(text, out.shape, out.dtype)
    # A kernel, since IREE fails when it moves a reshape past a pad, or gathers from a column.
    return b.kernel([out], lambda: [b.tensor(text, out.shape, out.dtype)])[0]


def _stepped(b: Builder, x: Operand, out: Var, starts: Shape, steps: Shape) -> Operand:
    """A slice as a loop: IREE tries to fuse a stepped `tensor.extract_slice`, and fails."""
    with b.generic(out.shape, [], [out]) as (_, results, yielded):
        places = []
        for axis, (start, step) in enumerate(zip(starts, steps, strict=True)):
            count = b.let(f"linalg.index {axis} : index")
            offset = b.let(f"arith.muli {count}, {b.index(step)} : index")
            places.append(b.let(f"arith.addi {offset}, {b.index(start)} : index"))
        yielded.append(b.let(f"tensor.extract {x.name}{listed(places)} : {x.type}"))
    return results[0]


def _scatter(b: Builder, x: Operand, updates: Operand, rows: Operand, mode: str) -> Operand:
    with b.generic(rows.shape, [(rows, [0])], [rows]) as (elements, results, yielded):
        yielded.append(clamped(b, elements[0], x.shape[0]))
    ins, kind = [_finished(b, y) for y in (updates, results[0])], element(x.dtype)
    (out,) = b.results(
        "iree_linalg_ext.scatter dimension_map = [0] unique_indices(false) "
        f"ins({names(ins)} : {types(ins)}) outs({x}) {{",
        [x],
    )
    new, old = b.fresh(), b.fresh()
    b.write(f"^bb0({new}: {kind}, {old}: {kind}):")
    with b.region(f"}} -> {x.type}"):
        combiner = p.scatter.combiners.get(mode)
        value = Scalars(b, x.dtype).apply(combiner, old, new) if combiner else new
        b.write(f"iree_linalg_ext.yield {value} : {kind}")
    return out
