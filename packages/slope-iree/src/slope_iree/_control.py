"""Branches and loops, as blocks and jumps. IREE's buffer analysis crashes on some `scf` loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from slope.backend import Params, Var
from slope_iree._builder import Builder, Operand, listed, names, types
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

    def row(x: Operand) -> str:
        rest = x.shape[1:]
        offsets, sizes = listed([at, *[0] * len(rest)]), b.mixed([1, *rest])
        return f"{x.name}{offsets} {sizes} {listed([1] * len(x.shape))}"

    rows = [
        b.tensor(f"tensor.extract_slice {row(x)} : {x.type} to", x.shape[1:], x.dtype) for x in xs
    ]
    results = step(carry[:n] + rows)
    results[n:] = [
        b.tensor(f"tensor.insert_slice {y.name} into {row(ys)} : {y.type} into", ys.shape, ys.dtype)
        for y, ys in zip(results[n:], carry[n:], strict=True)
    ]
    _jump(b, head, results, b.let(f"arith.addi {count}, {b.index(1)} : index"))
    b.block(end)
    return carry
