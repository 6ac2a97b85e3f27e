"""Branches and loops, as blocks and jumps. IREE's buffer analysis crashes on some `scf` loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from slope.backend import Params, Var
from slope_iree._builder import Builder, Operand, names, types
from slope_iree._scalars import truth

# Writes a loop's body for a carry and rows, and returns its results.
Step = Callable[[list[Operand]], list[Operand]]


def _test(b: Builder, flag: Operand) -> str:
    return truth(b, b.let(f"tensor.extract {flag.name}[] : {flag.type}"))


def _jump(b: Builder, label: str, args: Sequence[Operand], index: str = "") -> None:
    values = ", ".join(filter(None, [names(args), index]))
    b.write(f"cf.br {label}({values} : {types(args)}{', index' * bool(index)})")


def cond(
    b: Builder, flag: Operand, write: Callable[[str], list[Operand]], like: list[Var]
) -> list[Operand]:
    """Write a `cond`."""
    sides, end = {side: b.label() for side in ("if_true", "if_false")}, b.label()
    b.write(f"cf.cond_br {_test(b, flag)}, {', '.join(sides.values())}")
    for side, label in sides.items():
        b.block(label)
        _jump(b, end, write(side))
    return b.block(end, like)


def while_loop(b: Builder, step: Step, init: list[Operand]) -> list[Operand]:
    """Write a `while`."""
    head, body, end = b.label(), b.label(), b.label()
    _jump(b, head, init)
    carry = b.block(head, init)
    b.write(f"cf.cond_br {_test(b, carry[0])}, {body}, {end}")
    b.block(body)
    _jump(b, head, step(carry))
    b.block(end)
    return carry


def scan(
    b: Builder,
    step: Step,
    init: list[Operand],
    xs: list[Operand],
    stacks: list[Var],
    params: Params,
) -> list[Operand]:
    """Write a `scan`. Its counter lives on the host, so no step waits to read a flag back."""
    head, body, end, count, n = b.label(), b.label(), b.label(), b.fresh(), len(init)
    init = init + [b.full(var.shape, 0, var.dtype, shared=False) for var in stacks]
    _jump(b, head, init, b.index(0))
    carry = b.block(head, init, f"{count}: index")
    more = b.let(f"arith.cmpi slt, {count}, {b.index(params['length'])} : index")
    b.write(f"cf.cond_br {more}, {body}, {end}")
    b.block(body)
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
    _jump(b, head, results, b.let(f"arith.addi {count}, {b.index(1)} : index"))
    b.block(end)
    return carry
