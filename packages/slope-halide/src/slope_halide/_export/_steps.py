"""A plan as C: a function for each launch, one that runs them in order, and the entry point."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from slope import primitives as p
from slope.backend import ExportJob, Literal
from slope.errors import BackendError
from slope_halide._export._interface import Interface, literal
from slope_halide._memory import Block
from slope_halide._partition.access import bytes_of
from slope_halide._plan import CONSTANT_BYTES, HostCall, Jump, Launch, Operand, Plan
from slope_numpy import as_array

_LINE_BYTES = 72


def plan_in_c(
    plan: Plan, job: ExportJob, interface: Interface, symbols: Sequence[str], x86_level: int
) -> str:
    """The text of plan.c. `symbols` are the names of the kernels' functions."""
    lines = [
        "/* The exported function's steps. listing.txt has the source of each kernel. */",
        "",
        f"#define X86_LEVEL {x86_level}",
        f"#define MOST_THREADS {plan.machine.threads}",
        '#include "runtime.h"',
        "",
        '#include "../model.h"',
        "",
    ]
    for number, symbol in enumerate(symbols):
        lines += [f"#define kernel{number} {symbol}_argv", f"int kernel{number}(void **);"]
    for number, step in enumerate(plan.instructions):
        if isinstance(step, Launch):
            lines += _stage(number, step)
    lines += [*_steps(plan), *_settings(plan, job), *_entry_point(job, interface), ""]
    return "\n".join(lines)


def _address(x: Operand | Block) -> str:
    block, offset, per_row, per_thread = x if isinstance(x, Operand) else Operand(x)
    terms = str(block.offset + offset), _times("row", per_row), _times("thread", per_thread)
    return " + ".join([f"slots[{block.slot}]", *(term for term in terms if term != "0")])


def _times(variable: str, factor: int) -> str:
    return {0: "0", 1: variable}.get(factor, f"{variable} * {factor}")


def _stage(number: int, launch: Launch) -> Iterator[str]:
    yield ""
    parameters = "char *const *slots, int64_t row, int64_t rows, int64_t thread"
    yield f"static int stage{number}({parameters}) {{"
    yield "    (void)row, (void)thread;"
    for call in launch.calls:
        addresses = list(map(_address, call.operands))
        start, count = _times("row", call.passes), _times("rows", call.passes)
        if call.kernel is None:
            yield f"    memcpy({addresses[1]}, {addresses[0]}, (size_t)({count}));"
            continue
        if call.equations:
            yield f"    /* {', '.join(str(each.outputs[0].spec) for each in call.equations)} */"
        yield f"    TRY(call(kernel{call.kernel}, {start}, {count}, {len(addresses)},"
        yield f"             (char *[]){{{', '.join(addresses)}}}));"
    yield "    return 0;"
    yield "}"


def _slot_count(plan: Plan) -> int:
    """The arena, the constants, the arrays, and the flag at which loops stop."""
    return 2 + len(plan.program.inputs) + len(plan.program.outputs) + 1


def _steps(plan: Plan) -> Iterator[str]:
    targets = {step.target for step in plan.instructions if isinstance(step, Jump)}
    yield ""
    yield "static int run_steps(char *const *slots) {"
    for number, step in enumerate([*plan.instructions, None]):
        if number in targets:
            yield f"step{number}:"
        if step is None:
            yield "    (void)slots;"
            yield "    return 0;"
        elif isinstance(step, Jump):
            condition = f"if (!*({_address(step.unless)})) " if step.unless else ""
            if step.target < number:
                yield f"    if (*(volatile char *)slots[{_slot_count(plan) - 1}]) return STOPPED;"
            yield f"    {condition}goto step{step.target};"
        elif isinstance(step, HostCall):
            yield f"    TRY({_sort(step)});"
        else:
            rows, size, parallel, period = step.blocks
            each = "in_parallel" if parallel else "in_turn"
            yield f"    TRY(launch({each}, stage{number}, slots, {rows}, {size}, {period}));"
    yield "}"


def _sort(step: HostCall) -> str:
    equation = step.equation
    if equation.primitive is not p.argsort:
        raise BackendError(
            f"export: the halide backend needs Python for {equation.primitive}. Use another."
        )
    shape, dtype = equation.inputs[0].spec
    infinity = _bits(Literal(math.inf, dtype)) if dtype.kind == "f" else 0
    settings = (
        f".rows = {math.prod(shape[:-1])}, .length = {shape[-1]}, "
        f".count = {equation.outputs[0].shape[-1]}, .bytes = {dtype.itemsize}, "
        f".is_signed = {dtype.kind == 'i':d}, .descending = {equation.params['descending']:d}, "
        f".infinity = {infinity:#x}"
    )
    x, result = _address(step.inputs[0]), _address(step.outputs[0])
    return f"argsort({x}, {result}, (sort_settings){{{settings}}})"


def _bits(x: Literal) -> int:
    return int.from_bytes(as_array(x).tobytes(), "little")


def _settings(plan: Plan, job: ExportJob) -> Iterator[str]:
    yield ""
    yield f"static const uint{8 * CONSTANT_BYTES}_t constants[] = {{"
    yield from (f"    {_bits(x):#x}, /* {x.dtype} {x.number!r} */" for x in plan.constants)
    yield "    0,"
    yield "};"
    with job.weights_file.open("rb") as file:
        length = file.read(8)
        header = length + file.read(int.from_bytes(length, "little"))
    yield ""
    yield "static const plan_settings plan = {"
    yield "    .steps = run_steps,"
    yield f"    .slots = {_slot_count(plan)},"
    yield f"    .arena_bytes = {plan.arena.size},"
    pieces = (header[at : at + _LINE_BYTES] for at in range(0, len(header), _LINE_BYTES))
    yield "    .weights_header =" + "".join(f"\n        {literal(x)}" for x in pieces) + ","
    yield f"    .header_bytes = {len(header)},"
    yield f"    .weights_bytes = {job.weights_file.stat().st_size},"
    yield "    .checks = (const char *const[]){"
    yield from (f"        {literal(message)}," for message in job.checks)
    yield "        NULL,"
    yield "    },"
    yield "};"


def _entry_point(job: ExportJob, interface: Interface) -> Iterator[str]:
    name = interface.name
    slots = [("NULL", "the arena"), ("(char *)constants", "")]
    slots += [(f"(char *)weights + {offset}", key) for key, offset in job.weights.items()]
    for struct, fields in ("inputs", interface.inputs), ("outputs", interface.outputs):
        for _, identifier, atom in fields:
            # Nothing touches an empty array, so its pointer may be anything.
            pointer = f"{struct}->{identifier}" if bytes_of(atom) else "constants"
            slots.append((f"(char *){pointer}", ""))
    slots += [("(char *)&status[0]", ""), ("(char *)&status[1]", "")] if job.checks else []
    slots += [("(char *)stop", "")]
    parameters = (
        f"const void *weights, size_t weights_size, const {name}_inputs *inputs,\n"
        f"    const {name}_outputs *outputs, char *error, size_t error_size"
    )
    yield ""
    yield f"int {name}_run({parameters}) {{"
    yield "    static const char never = 0;"
    yield f"    return {name}_run_until("
    yield "        weights, weights_size, inputs, outputs, error, error_size, &never);"
    yield "}"
    yield ""
    yield f"int {name}_run_until({parameters}, const volatile char *stop) {{"
    yield "    TRY(admit(&plan, weights, weights_size, inputs && outputs, error, error_size));"
    yield "    int64_t status[2] = {0, 0};"
    yield "    char *slots[] = {"
    for number, (pointer, note) in enumerate(slots):
        yield f"        [{number}] = {pointer},{f' /* {note} */' * bool(note)}"
    yield "    };"
    yield "    return execute(&plan, slots, status, error, error_size);"
    yield "}"
