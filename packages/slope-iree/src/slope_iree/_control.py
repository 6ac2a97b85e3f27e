"""Branches and loops, as blocks and jumps. IREE's buffer analysis crashes on some `scf` loops.

A loop tests before its first step and after each, and hands its carry to the block that is next.
If the block after the loop could see the carry directly, IREE would copy it on every step.

A loop that may run for long also ends if the module's stop flag is set.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import slope
from slope.backend import Params, Size, Var
from slope_iree._builder import Builder, Operand, element, listed, names, types
from slope_iree._scalars import truth

# Writes a loop's body for a carry and rows, and returns its results.
Step = Callable[[list[Operand]], list[Operand]]


def _test(b: Builder, flag: Operand) -> str:
    return truth(b, b.let(f"tensor.extract {flag.name}[] : {flag.type}"))


def _unless_stopped(b: Builder, go_on: str) -> str:
    if b.stop is None:
        return go_on
    place = f"{b.stop.buffer}[{b.index(0)} for {b.index(1)}] : !util.buffer{{{b.index(1)}}}"
    flag = b.let(f"util.buffer.load {place} -> i8")
    clear = b.let(f"arith.cmpi eq, {flag}, {b.constant(0, slope.int8)} : i8")
    return b.let(f"arith.andi {go_on}, {clear} : i1")


def _is_never_empty(x: Operand) -> bool:
    sizes = (
        n.substitute(dict.fromkeys(n.symbols, 1)) if isinstance(n, Size) else n for n in x.shape
    )
    return all(n > 0 for n in sizes)


def _wait_for(b: Builder, x: Operand) -> None:
    """Read an element back, which takes until the device has computed the array."""
    first = b.let(f"tensor.extract {x.name}{listed([b.index(0)] * len(x.shape))} : {x.type}")
    b.let(f"util.optimization_barrier {first} : {element(x.dtype)}")


def _target(label: str, args: Sequence[Operand], index: str = "") -> str:
    values = ", ".join(filter(None, [names(args), index]))
    return f"{label}({values} : {types(args)}{', index' * bool(index)})"


def _enter(
    b: Builder, label: str, like: Sequence[Var | Operand] = (), extra: str = ""
) -> list[Operand]:
    """Begin a block. IREE copies an argument for each use, unless it is told the device."""
    device = "#hal.device.promise<@__device_0>"
    args = b.block(label, like, extra)
    # A branch to an empty block would become a select, which IREE then fails to schedule.
    b.let("util.optimization_barrier %unknown : i32")
    pinned = (b.let(f"flow.tensor.barrier {x.name} : {b.sized(x)} on {device}") for x in args)
    return [x._replace(name=name) for x, name in zip(args, pinned, strict=True)]


def cond(
    b: Builder, flag: Operand, write: Callable[[str], list[Operand]], like: Sequence[Var | Operand]
) -> list[Operand]:
    """Write a `cond`."""
    sides, end = {side: b.label() for side in ("if_true", "if_false")}, b.label()
    b.write(f"cf.cond_br {_test(b, flag)}, {', '.join(sides.values())}")
    for side, label in sides.items():
        _enter(b, label)
        b.write(f"cf.br {_target(end, write(side))}")
    return _enter(b, end, like)


def while_loop(b: Builder, step: Step, init: list[Operand]) -> list[Operand]:
    """Write a `while`."""
    body, end = b.label(), b.label()

    def choose(carry: list[Operand]) -> None:
        go_on = _unless_stopped(b, _test(b, carry[0]))
        b.write(f"cf.cond_br {go_on}, {_target(body, carry)}, {_target(end, carry)}")

    choose(init)
    choose(step(_enter(b, body, init)))
    return _enter(b, end, init)


def scan(
    b: Builder,
    step: Step,
    init: list[Operand],
    xs: list[Operand],
    stacks: list[Var],
    params: Params,
    stretch: int | None,
) -> list[Operand]:
    """Write a `scan`. Its counter lives on the host, so no step waits to read a flag back.

    The host would queue steps faster than the device runs them, until memory ran out. So it waits
    for the device after every `stretch` steps.
    """
    body, end, count, n = b.label(), b.label(), b.fresh(), len(init)
    init = init + [b.full(var.shape, 0, var.dtype, shared=False) for var in stacks]

    def has_more(done: str) -> str:
        return b.let(f"arith.cmpi slt, {done}, {b.index(params['length'])} : index")

    def choose(carry: list[Operand], done: str) -> None:
        more = _unless_stopped(b, has_more(done)) if stretch else has_more(done)
        b.write(f"cf.cond_br {more}, {_target(body, carry, done)}, {_target(end, carry)}")

    zero = b.opaque(b.constant(0, slope.int64), slope.int64)
    choose(init, b.let(f"arith.index_cast {zero} : i64 to index"))
    carry = _enter(b, body, init, f"{count}: index")
    at = count
    if params["reverse"]:
        at = b.let(f"arith.subi {b.index(params['length'] - 1)}, {count} : index")

    # These are the flow dialect's slices, which IREE does not try to move reshapes past.
    def place(x: Operand) -> str:
        return ", ".join([at, *[b.index(0)] * (len(x.shape) - 1)])

    def read(x: Operand) -> Operand:
        row = x._replace(shape=(1, *x.shape[1:]))
        window = f"[{place(x)} for {', '.join(map(b.index, row.shape))}]"
        name = b.let(f"flow.tensor.slice {x.name}{window} : {b.sized(x)} -> {b.sized(row)}")
        return b.reshape(row._replace(name=name), x.shape[1:])

    def write(y: Operand, ys: Operand) -> Operand:
        row = b.reshape(y, (1, *y.shape))
        both = f"{b.sized(row)} -> {ys.name} as {b.sized(ys)}"
        text = f"flow.tensor.update {row.name}, {ys.name}[{place(ys)}] : {both}"
        return ys._replace(name=b.let(text))

    results = step(carry[:n] + list(map(read, xs)))
    results[n:] = map(write, results[n:], carry[n:])
    done = b.let(f"arith.addi {count}, {b.index(1)} : index")
    if stretch:
        new = [i for i, x in enumerate(results) if x != carry[i] and _is_never_empty(x)]
        pause, within = b.label(), b.let(f"arith.remui {done}, {b.index(stretch)} : index")
        within = b.let(f"arith.cmpi ne, {within}, {b.index(0)} : index")
        on = b.let(f"arith.andi {within}, {has_more(done)} : i1")
        b.write(f"cf.cond_br {on}, {_target(body, results, done)}, {_target(pause, results, done)}")
        results = _enter(b, pause, init, f"{(done := b.fresh())}: index")
        for i in new[-1:]:
            _wait_for(b, results[i])
    choose(results, done)
    return _enter(b, end, init)
