"""Branches and loops that compile as such, and `checkpoint`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from slope._base import dtypes, hosts, tree
from slope._base.dispatch import Values, peek
from slope._base.values import Literal, TensorSpec, Value
from slope._boundary.layout import Layout, argument, named_like, numeric_leaves, split, tensors
from slope._boundary.state import Assignments, Writes
from slope._control import whole
from slope._control.branch import branch
from slope._control.loops import repeat_while, row_specs, scan_over
from slope._operands.arguments import as_shape
from slope._operands.conversion import value_of, weak
from slope._primitives.elementwise import to_dtype
from slope._primitives.shape import move_axis
from slope._program.staging import specs_of
from slope._traces.stream import Traced, next_seed, reserve, trace_function
from slope.errors import ShapeError, TransformError, TreeError

Function = Callable[..., Any]


def _flag(what: str, pred: Any) -> Value:
    value = value_of(what, pred)
    if value.shape:
        raise ShapeError(
            f"{what} must be a scalar, but has shape {value.shape}. Reduce it with .any() or "
            ".all(), or use slope.where."
        )
    return to_dtype(value, dtypes.bool_)


def _adopting(what: str, leaves: Sequence[Any], like: Sequence[Any] | None) -> list[Value]:
    """The leaves' values. A Python number takes the dtype of its counterpart, as in an op."""
    values = []
    for position, leaf in enumerate(leaves):
        scalar, dtype = weak(leaf), like[position].dtype if like else None
        adopts = scalar and dtype and dtypes.RANK[scalar[1].kind] <= dtypes.RANK[dtype.kind]
        values.append(value_of(what, leaf, dtype if adopts else None))
    return values


def _leaves(what: str, pytree: Any, layout: Layout) -> list[Any]:
    """The leaves of a pytree that must have the structure of `layout`, in that order."""
    leaves = layout.leaves_of(pytree, what)
    if any(tree.NODES[type(leaf)] for leaf in leaves):
        raise TreeError(
            f"{what} must have the structure {tree.describe(layout.structure)}, but has "
            f"{tree.describe(tree.flatten(pytree, []))}. Use the same containers, keys and lengths."
        )
    return leaves


def _widened(layout: Layout, other: Any, what: str) -> Layout:
    """The layout, with the hidden axes that `other` has and it lacks."""
    return layout._replace(structure=tree.widened(layout.structure, other, what))


def _agree(rule: str, names: list[str], first: Sequence[Any], second: Sequence[Any]) -> None:
    for name, a, b in zip(names, first, second, strict=True):
        if a.spec != b.spec:
            raise TransformError(
                f"{rule}, but {name} is {a.spec} and then {b.spec}. Cast or reshape one."
            )


def _cannot_seed(where: str) -> TransformError:
    return TransformError(
        f"{where} calls manual_seed or set_rng_state, but only running would tell whether it does, "
        "and how often. Set the random state outside it."
    )


def _stream_for(flag: Value, first: Traced, second: Traced) -> Values:
    """The random state for both sides of a `cond`, past which the stream then moves."""
    draws, taken = max(first.draws, second.draws), first
    if not (first.leaves_at or second.leaves_at):
        return reserve(draws) if draws else ()
    if first.leaves_at != second.leaves_at:
        if (known := peek(flag)) is None:
            raise _cannot_seed("cond: a branch")
        taken = first if hosts.get().to_array(known) else second
    return taken.advance(draws)


def cond(pred: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    """`if_true(*operands)` if the scalar `pred` holds, else `if_false(*operands)`.

    Both are traced, and must return the same structure, shapes and dtypes; only one runs.
    """
    flag, (values, in_layout) = _flag("cond: the predicate", pred), split(operands)
    layouts, writes = list[Layout](), list[Writes]()

    def traced(side: Function, other: Traced | None) -> Traced:
        def fn() -> Values:
            args = in_layout.build(values, argument)
            # A field that only one branch assigns keeps its tensor in the other.
            with Assignments(args, also=writes[-1].fields if writes else ()) as made:
                out = side(*args)
            writes.append(made.writes)
            layouts.append(numeric_leaves("cond: the result", out)[1])
            what = "cond: the result of each branch"
            layouts[0] = _widened(layouts[0], out, what)
            leaves = _leaves(what, out, layouts[0])
            return _adopting("cond", leaves, other.program.outputs if other else None) + made.values

        return trace_function("cond", fn, [])

    first = traced(if_true, None)
    second = traced(if_false, first)
    differ = specs_of(first.program.outputs) != specs_of(second.program.outputs)
    if differ or len(writes[0].fields) != len(writes[1].fields):
        first = traced(if_true, second)
    if writes[-1].layout != writes[-2].layout:
        raise TransformError(
            f"cond: the fields {', '.join(name for _, name in writes[-1].fields)} must hold the "
            "same structure after either branch. Give them their first tensors beforehand."
        )
    rule = "cond: both branches must return the same types"
    names = layouts[0].paths("result") + writes[-1].layout.paths("the assigned fields")
    _agree(rule, names, first.program.outputs, second.program.outputs)
    stream = _stream_for(flag, first, second)
    outs = branch(
        flag,
        lambda: first.program(*first.leading(stream)),
        lambda: second.program(*second.leading(stream)),
    )
    writes[-1].apply(operands, writes[-1].split(outs)[1])
    return layouts[0].results(outs)


class _Body:
    """A loop's traced body, from a carry and rows to the next carry and other results.

    A body that draws random numbers gets a seed of its own, and the count of its draws joins the
    end of the carry.
    """

    def __init__(
        self, name: str, init: Any, rows: list[TensorSpec], step: Callable[..., tuple[Any, Values]]
    ) -> None:
        leaves, self.layout = numeric_leaves(f"{name}: the carry", init)
        n = self._carries = len(leaves)
        what, returned = f"{name}: the carry that the body returns", [self.layout]

        def fn(*args: Value) -> Values:
            carry, rest = step(self.layout.build(args[:n], argument), args[n:])
            returned[0] = _widened(self.layout, carry, what)
            parts = _leaves(what, carry, returned[0])
            return [*_adopting(name, parts, args), *rest]

        self.init = _adopting(name, leaves, None)
        self._traced = trace_function(name, fn, specs_of(self.init) + rows)
        while returned[0] != self.layout:  # the carry gains hidden axes, so it starts with them
            start = self.layout.build(_adopting(name, leaves, self._traced.program.outputs))
            self.layout, leaves = returned[0], returned[0].leaves_of(start, what)
            self.init = _adopting(name, leaves, None)
            self._traced = trace_function(name, fn, specs_of(self.init) + rows)
        settled = _adopting(name, leaves, self._traced.program.outputs)
        if specs_of(settled) != specs_of(self.init):
            self.init, self._traced = settled, trace_function(name, fn, specs_of(settled) + rows)
        rule = f"{name}: the carry must keep its types"
        _agree(rule, self.layout.paths("carry"), self.init, self._traced.program.outputs[:n])
        if self._traced.leaves_at:
            raise _cannot_seed(f"{name}: the body")
        if self._traced.draws:
            self._seed = ~next_seed()
            self.init.append(Literal(0, dtypes.uint64))

    def __call__(self, carry: Values, rows: Values) -> tuple[list[Value], list[Value]]:
        n, traced = self._carries, self._traced
        stream = [self._seed, carry[n]] if traced.draws else None
        outs = traced.program(*traced.leading(stream), *carry[:n], *rows)
        return outs[:n] + [count + traced.draws for count in carry[n:]], outs[n:]


def while_loop(keep_going: Function, body: Function, init: Any) -> Any:
    """Repeat `carry = body(carry)`, from `init`, for as long as `keep_going(carry)` holds.

    Reverse mode cannot pass through it; use `scan` for that.
    """

    def step(carry: Any, _: Values) -> tuple[Any, Values]:
        return body(carry), []

    def test(*carry: Value) -> Values:
        return [_flag("while_loop: the condition", keep_going(loop.layout.build(carry, argument)))]

    loop = _Body("while_loop", init, [], step)
    n = len(loop.layout.slots)
    condition = trace_function("while_loop", test, specs_of(loop.init[:n]))
    if condition.leaves_at:
        raise _cannot_seed("while_loop: the condition")
    if condition.draws:
        raise TransformError(
            "while_loop: the condition draws random numbers. Draw them in the body and carry them."
        )

    def flagged(carry: Values) -> Values:
        return [*condition.program(*condition.captured, *carry[:n]), *carry]

    final = repeat_while(lambda _, *carry: flagged(loop(carry, [])[0]), flagged(loop.init))
    return loop.layout.results(final[1:])


def _no_rows(x: Value) -> Value:
    if x.shape:
        raise ShapeError(
            "scan: a tensor in xs has no positional dim to scan over. Make one of its dims "
            "positional first."
        )
    return x


def scan(
    body: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Run `carry, y = body(carry, x)` for each row `x` of `xs`; return the carry and every `y`.

    `xs` is a pytree of tensors of one length, or None if `length` is given.
    """
    sequences, xs_layout = tensors("scan: xs", xs)
    firsts = zip(sequences, tree.first_dims(xs_layout.structure), strict=True)
    sequences = [move_axis(x, first, 0) if first < x.ndim else _no_rows(x) for x, first in firsts]
    lengths = [x.shape[:1] for x in sequences]
    if length is not None:
        lengths.append(as_shape("scan", length))
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ShapeError(
            f"scan: xs has the shapes {[x.shape for x in sequences]} and length is {length}. They "
            "must agree on one first dim; with no xs, give length."
        )
    found: list[tuple[Layout, Writes]] = []

    def step(carry: Any, rows: Values) -> tuple[Any, Values]:
        row = xs_layout.build(rows, argument)
        with Assignments(row, closures=False) as made:
            out = body(carry, row)
        if not isinstance(out, tuple | list) or len(out) != 2:
            raise TransformError("scan: the body must return a pair (carry, y); y may be None.")
        ys, layout = tensors("scan: y", out[1])
        found.append((layout, made.writes))
        return out[0], ys + made.values

    loop = _Body("scan", init, row_specs(sequences), step)
    carry, ys = scan_over(loop, loop.init, sequences, lengths[0][0], bool(reverse))
    layout, writes = found[-1]
    dims = layout.first_dims() + writes.layout.first_dims()
    ys = [move_axis(y, 0, first) for y, first in zip(ys, dims, strict=True)]
    writes.apply(xs, writes.split(ys)[1])
    return loop.layout.results(carry), layout.build(ys)


def checkpoint(fn: Function) -> Function:
    """`fn`, but reverse mode computes its intermediates again instead of keeping them."""

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        found: list[tuple[Layout, Writes]] = []

        def run() -> Values:
            with Assignments() as made:
                outs, layout = split(fn(*args, **kwargs))
            found.append((layout, made.writes))
            return outs + made.values

        traced = trace_function("checkpoint", run, [])
        outs = whole.checkpoint.bind(traced.leading(), {"body": traced.program})
        layout, writes = found[0]
        writes.apply((), writes.split(outs)[1])
        return layout.results(outs)

    return named_like(checkpointed, fn)
