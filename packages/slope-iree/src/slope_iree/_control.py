"""Branches and loops, as blocks and jumps. IREE's buffer analysis crashes on some `scf` loops.

A loop tests before its first step and after each, and hands its carry to the block that is next.
One that may run for long also ends if the module's stop flag is set.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import slope
from slope.backend import Params, Var
from slope_iree._builder import VIEW, Builder, Operand
from slope_iree._scalars import truth

# Writes a loop's body for a carry and rows, and returns its results.
Step = Callable[[list[Operand]], list[Operand]]

# The flag is a byte, which blocks read as a buffer and kernels by its address. Until a caller sets
# it, the buffer is a constant and the address is 0.
STOP_FLAG = """\
util.global private mutable @stop : !util.buffer
util.global private mutable @stop_address = 0 : i64
util.initializer {
  %clear = util.buffer.constant : !util.buffer = dense<0> : vector<1xi8>
  util.global.store %clear, @stop : !util.buffer
  util.return
}
func.func @set_stop(%flag: !util.buffer, %address: i64) {
  util.global.store %flag, @stop : !util.buffer
  util.global.store %address, @stop_address : i64
  return
}"""


def _test(b: Builder, flag: Operand) -> str:
    return truth(b, b.let(f"tensor.extract {b.here(flag).name}[] : {flag.type}"))


def _unless_stopped(b: Builder, go_on: str) -> str:
    if not b.can_stop:
        return go_on
    flag, one = b.let("util.global.load @stop : !util.buffer"), b.index(1)
    byte = b.let(f"util.buffer.load {flag}[{b.index(0)} for {one}] : !util.buffer{{{one}}} -> i8")
    clear = b.let(f"arith.cmpi eq, {byte}, {b.constant(0, slope.int8)} : i8")
    return b.let(f"arith.andi {go_on}, {clear} : i1")


def _target(b: Builder, label: str, args: Sequence[Operand], index: str = "") -> str:
    values = [*map(b.view, args), *[index] * bool(index)]
    kinds = [*[VIEW] * len(args), *["index"] * bool(index)]
    return f"{label}({', '.join(values)} : {', '.join(kinds)})" if values else label


def cond(
    b: Builder, flag: Operand, write: Callable[[str], list[Operand]], like: Sequence[Var | Operand]
) -> list[Operand]:
    """Write a `cond`."""
    sides, end = {side: b.label() for side in ("if_true", "if_false")}, b.label()
    b.jump(f"cf.cond_br {_test(b, flag)}, {', '.join(sides.values())}")
    for side, label in sides.items():
        b.block(label)
        target = _target(b, end, write(side))
        b.jump(f"cf.br {target}")
    return b.block(end, like)


def while_loop(b: Builder, step: Step, init: list[Operand]) -> list[Operand]:
    """Write a `while`."""
    body, end = b.label(), b.label()

    def choose(carry: list[Operand]) -> None:
        go_on = _unless_stopped(b, _test(b, carry[0]))
        b.jump(f"cf.cond_br {go_on}, {_target(b, body, carry)}, {_target(b, end, carry)}")

    choose(init)
    choose(step(b.block(body, init)))
    return b.block(end, init)


def scan(
    b: Builder,
    step: Step,
    init: list[Operand],
    xs: list[Operand],
    stacks: list[Var],
    params: Params,
) -> list[Operand]:
    """Write a `scan`. Its counter lives on the host, so no step has a flag to read back."""
    body, end, count, n = b.label(), b.label(), b.fresh(), len(init)
    init = init + [b.full(var.shape, 0, var.dtype, shared=False) for var in stacks]

    def choose(carry: list[Operand], done: str) -> None:
        more = b.let(f"arith.cmpi slt, {done}, {b.index(params['length'])} : index")
        more = _unless_stopped(b, more)
        b.jump(f"cf.cond_br {more}, {_target(b, body, carry, done)}, {_target(b, end, carry)}")

    zero = b.opaque(b.constant(0, slope.int64), slope.int64)
    choose(init, b.let(f"arith.index_cast {zero} : i64 to index"))
    carry = b.block(body, init, f"{count}: index")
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

    results = step(carry[:n] + [read(b.here(x)) for x in xs])
    pairs = zip(results[n:], carry[n:], strict=True)
    results[n:] = [write(b.here(y), b.here(ys)) for y, ys in pairs]
    choose(results, b.let(f"arith.addi {count}, {b.index(1)} : index"))
    return b.block(end, init)
