"""Branches and loops, as blocks and jumps. IREE's buffer analysis crashes on some `scf` loops.

A loop tests before its first step and after each, and hands its carry to the block that is next.
If the block after the loop could see the carry directly, IREE would copy it on every step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import slope
from slope.backend import Params, Var
from slope_iree._builder import Builder, Operand, names, types
from slope_iree._scalars import truth

# Writes a loop's body for a carry and rows, and returns its results.
Step = Callable[[list[Operand]], list[Operand]]


def _test(b: Builder, flag: Operand) -> str:
    return truth(b, b.let(f"tensor.extract {flag.name}[] : {flag.type}"))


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
        b.write(f"cf.cond_br {_test(b, carry[0])}, {_target(body, carry)}, {_target(end, carry)}")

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
) -> list[Operand]:
    """Write a `scan`. Its counter lives on the host, so no step waits to read a flag back."""
    body, end, count, n = b.label(), b.label(), b.fresh(), len(init)
    init = init + [b.full(var.shape, 0, var.dtype, shared=False) for var in stacks]

    def choose(carry: list[Operand], done: str) -> None:
        more = b.let(f"arith.cmpi slt, {done}, {b.index(params['length'])} : index")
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
    choose(results, b.let(f"arith.addi {count}, {b.index(1)} : index"))
    return _enter(b, end, init)
