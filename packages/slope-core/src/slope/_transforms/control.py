"""Branches and loops that compile as such, and `checkpoint`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from slope._base import dtypes, hosts, tree
from slope._base.dispatch import Values, peek
from slope._base.sizes import sym_max
from slope._base.values import Literal, TensorSpec, Value
from slope._boundary.layout import Layout, argument, named_like, numeric_leaves, split, tensors
from slope._boundary.state import Assignments, Writes
from slope._control import whole
from slope._control.branch import branch
from slope._control.loops import repeat_while, row_specs, scan_over
from slope._operands.arguments import as_axis, as_extent, as_int, as_shape
from slope._operands.conversion import value_of, weak
from slope._primitives.elementwise import lt, to_dtype
from slope._primitives.shape import concatenate, flip, move_axis, narrow, replaced, reshaped
from slope._program.ir import Atom
from slope._program.passes import needed_for
from slope._program.staging import specs_of
from slope._traces.stream import Traced, next_seed, reserve, trace_function
from slope.errors import DTypeError, ShapeError, TransformError, TreeError

Function = Callable[..., Any]
Before = Callable[[int], Value]  # whether the branch that is taken comes before a position


def _scalar(what: str, x: Any, remedy: str) -> Value:
    value = value_of(what, x)
    if value.shape:
        raise ShapeError(f"{what} must be a scalar, but has shape {value.shape}. {remedy}")
    return value


def _flag(what: str, pred: Any) -> Value:
    value = _scalar(what, pred, "Reduce it with .any() or .all(), or use slope.where.")
    return to_dtype(value, dtypes.bool_)


def _integer(what: str, x: Any) -> Value:
    value = _scalar(what, x, "Pick one element, or map over them with slope.vmap.")
    if value.dtype.kind in "fc":
        raise DTypeError(f"{what} must be an integer, but is {value.dtype}. Cast it with .long().")
    return to_dtype(value, dtypes.int64)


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


def _stream_for(name: str, before: Before, sides: list[Traced]) -> Values:
    """The random state for every side of a choice, past which the stream then moves."""
    draws, taken = max(side.draws for side in sides), sides[0]
    if not any(side.leaves_at for side in sides):
        return reserve(draws) if draws else ()
    if any(side.leaves_at != taken.leaves_at for side in sides):
        for position in range(1, len(sides)):
            if (known := peek(before(position))) is None:
                raise _cannot_seed(f"{name}: a branch")
            if not hosts.get().to_array(known):
                taken = sides[position]
    return taken.advance(draws)


def _choose(name: str, before: Before, functions: Sequence[Function], operands: Any) -> Any:
    """Trace all the functions, and run one."""
    values, in_layout = split(operands)
    layouts, writes = list[Layout](), list[Writes]()

    def traced(side: Function, other: Traced | None) -> tuple[Traced, Writes]:
        def fn() -> Values:
            args = in_layout.build(values, argument)
            # A field that only one branch assigns keeps its tensor in the others.
            with Assignments(args, also=writes[-1].fields if writes else ()) as made:
                out = side(*args)
            writes.append(made.writes)
            layouts.append(numeric_leaves(f"{name}: the result", out)[1])
            what = f"{name}: the result of each branch"
            layouts[0] = _widened(layouts[0], out, what)
            leaves = _leaves(what, out, layouts[0])
            return _adopting(name, leaves, other.program.outputs if other else None) + made.values

        return trace_function(name, fn, []), writes[-1]

    found: list[tuple[Traced, Writes]] = []
    for function in functions:
        found.append(traced(function, found[-1][0] if found else None))
    last, assigned = found[-1]  # it has seen every dtype, hidden axis and field
    rule = f"{name}: {'both' if len(found) == 2 else 'all'} branches must return the same types"
    sides = []
    for function, (side, written) in zip(functions, found, strict=True):
        differ = specs_of(side.program.outputs) != specs_of(last.program.outputs)
        if differ or len(written.fields) != len(assigned.fields):
            side, written = traced(function, last)
        if written.layout != assigned.layout:
            raise TransformError(
                f"{name}: the fields {', '.join(field for _, field in written.fields)} must hold "
                "the same structure after either branch. Give them their first tensors beforehand."
            )
        names = layouts[0].paths("result") + written.layout.paths("the assigned fields")
        _agree(rule, names, side.program.outputs, last.program.outputs)
        sides.append(side)
    stream = _stream_for(name, before, sides)

    def among(start: int, stop: int) -> Any:
        if stop - start == 1:
            return sides[start].program(*sides[start].leading(stream))
        middle = (start + stop) // 2
        return branch(before(middle), lambda: among(start, middle), lambda: among(middle, stop))

    outs = among(0, len(sides))
    writes[-1].apply(operands, writes[-1].split(outs)[1])
    return layouts[0].results(outs)


def cond(pred: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    """`if_true(*operands)` if the scalar `pred` holds, else `if_false(*operands)`.

    Both are traced, and must return the same structure, shapes and dtypes; only one runs.
    """
    flag = _flag("cond: the predicate", pred)
    return _choose("cond", lambda _: flag, (if_true, if_false), operands)


def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    """`branches[index](*operands)`. An index beyond either end takes the branch at that end.

    All are traced, and must return the same structure, shapes and dtypes; only one runs.
    """
    chosen = _integer("switch: the index", index)
    if not isinstance(branches, Sequence) or not branches or not all(map(callable, branches)):
        raise TypeError(f"switch: branches must be a list of functions, not {branches!r}.")
    return _choose("switch", lambda position: lt(chosen, position), branches, operands)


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
        if narrow := self._narrow_floats(leaves, rows):
            self._widen(name, {i: value_of(name, leaves[i], dtypes.float64) for i in narrow}, fn)
        if self._traced.leaves_at:
            raise _cannot_seed(f"{name}: the body")
        if self._traced.draws:
            self._seed = ~next_seed()
            self.init.append(Literal(0, dtypes.uint64))

    def _narrow_floats(self, leaves: Sequence[Any], rows: list[TensorSpec]) -> list[int]:
        """The Python floats in a float64 loop's carry that no narrower tensor ever reaches."""
        if dtypes.float64 not in (dtypes.real_part(x.dtype) for x in specs_of(self.init) + rows):
            return []
        program = self._traced.program
        carry = program.inputs[len(self._traced.captured) :]
        loose = [i for i, x in enumerate(leaves) if weak(x) and carry[i].dtype is dtypes.float32]
        narrow = {x for x in program.inputs if x.dtype.kind == "f" and x.dtype.bits < 64}
        narrow -= {carry[i] for i in loose}

        def is_reached(out: Atom) -> bool:
            read = (x for equation in needed_for(program, [out]) for x in equation.inputs)
            return not narrow.isdisjoint([out, *read])

        return [i for i in loose if not is_reached(program.outputs[i])]

    def _widen(self, name: str, wide: dict[int, Value], fn: Callable[..., Values]) -> None:
        """Start those leaves in float64, unless that would change the type of another."""
        init, n = [wide.get(i, x) for i, x in enumerate(self.init)], self._carries
        rows = specs_of(self._traced.program.inputs[len(self._traced.captured) + n :])
        with suppress(TransformError, DTypeError):
            traced = trace_function(name, fn, specs_of(init) + rows)
            outs = specs_of(traced.program.outputs[:n])
            if outs == specs_of(init):
                self.init, self._traced = init, traced
            if outs in (specs_of(init), specs_of(self.init)):  # or the body asks for float32
                return
        paths = ", ".join(self.layout.paths("carry")[i] for i in wide)
        warnings.warn(
            f"{name}: the Python float at {paths} is carried in float32 beside float64 state, "
            "since the body mixes it with float32. Start it as a tensor of the dtype you want.",
            RuntimeWarning,
            stacklevel=4,
        )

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


def fori_loop(lower: Any, upper: Any, body: Function, init: Any) -> Any:
    """Run `carry = body(i, carry)`, from `init`, for each `i` in `range(lower, upper)`.

    Reverse mode passes through it if the bounds are Python ints or sizes, and not tensors.
    """
    start = _integer("fori_loop: the lower bound", lower)
    stop = _integer("fori_loop: the upper bound", upper)

    def call(carry: Any, rows: Values) -> tuple[Any, Values]:
        return body(argument(rows[0]), carry), []

    loop = _Body("fori_loop", init, specs_of([start]), call)

    def step(state: Values) -> Values:
        return [state[0] + 1, *loop(state[1:], state[:1])[0]]

    def flagged(state: Values) -> Values:
        return [lt(state[0], stop), *state]

    first = [start, *loop.init]
    if weak(lower) and weak(upper):
        length = sym_max(as_extent("fori_loop", upper) - as_extent("fori_loop", lower), 0)
        final = scan_over(lambda state, _: (step(state), []), first, [], length)[0]
    else:
        final = repeat_while(lambda _, *state: flagged(step(state)), flagged(first))[1:]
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


def associative_scan(combine: Function, xs: Any, dim: int = 0, reverse: bool = False) -> Any:
    """The running results `x0`, `combine(x0, x1)`, ... along `dim`, in about 2 log2(n) rounds.

    `combine(so_far, next)` must be associative. It gets many elements at once, with `dim` kept.
    With `reverse`, the results run from the last element to the first.
    """
    name = "associative_scan"
    values, layout = tensors(f"{name}: xs", xs)
    what = f"{name}: the result of combine"

    def axes() -> list[int]:
        pairs = zip(values, layout.first_dims(), strict=True)
        return [first + as_axis(name, dim, x.ndim - first) for x, first in pairs]

    def cut(parts: Values, start: int, count: int, step: int = 1) -> Values:
        return [narrow(x, axis, start, count, step) for x, axis in zip(parts, axes(), strict=True)]

    def combined(left: Values, right: Values) -> Values:
        out = combine(layout.build(left, argument), layout.build(right, argument))
        results = _adopting(name, _leaves(what, out, layout), left)
        _agree(f"{name}: combine must keep the types", layout.paths("xs"), left, results)
        return results

    def running(parts: Values, n: int) -> Values:
        if n < 2:
            return parts
        pairs, rest = n // 2, (n - 1) // 2
        odd = running(combined(cut(parts, 0, pairs, 2), cut(parts, 1, pairs, 2)), pairs)
        even = cut(parts, 0, 1)
        if rest:
            later = combined(cut(odd, 0, rest), cut(parts, 2, rest, 2))
            even = [concatenate(*x, axis=a) for *x, a in zip(even, later, axes(), strict=True)]
        return [_interleaved(*each) for each in zip(even, odd, axes(), strict=True)]

    def ordered(parts: Values) -> Values:
        if not reverse:
            return parts
        return [flip(x, axes=(axis,)) for x, axis in zip(parts, axes(), strict=True)]

    lengths = [x.shape[axis : axis + 1] for x, axis in zip(values, axes(), strict=True)]
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ShapeError(
            f"{name}: xs has the shapes {[x.shape for x in values]}. Give tensors that agree on "
            f"the size of dim {dim}."
        )
    length = as_int(name, "the length", lengths[0][0])
    while length > 1 and any(layout.first_dims()):  # one leaf may give another its hidden axes
        element = layout.build(cut(values, 0, 1), argument)
        wider = _widened(layout, combine(element, element), what)
        if wider == layout:
            break
        values, layout = _adopting(name, wider.leaves_of(layout.build(values), what), None), wider
    return layout.results(ordered(running(ordered(values), length)))


def _interleaved(even: Value, odd: Value, axis: int) -> Value:
    """`even[0], odd[0], even[1], ...` along an axis, where `even` may be longer by one."""
    n = odd.shape[axis]
    column = (*odd.shape[: axis + 1], 1, *odd.shape[axis + 1 :])
    columns = reshaped(narrow(even, axis, 0, n), column), reshaped(odd, column)
    woven = reshaped(concatenate(*columns, axis=axis + 1), replaced(odd.shape, axis, 2 * n))
    if even.shape[axis] == n:
        return woven
    return concatenate(woven, narrow(even, axis, n, 1), axis=axis)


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
