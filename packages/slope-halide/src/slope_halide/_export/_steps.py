"""A plan as C: a function for each launch, one that runs them in order, and the entry point."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from slope.backend import ExportJob, Routine
from slope.errors import BackendError
from slope_halide._export._interface import Interface, literal
from slope_halide._plan.instructions import (
    CONSTANT_BYTES,
    Again,
    Begin,
    External,
    Jump,
    Launch,
    Operand,
    Plan,
)
from slope_halide._plan.memory import Block
from slope_halide._routines import bits_of
from slope_loops.access import bytes_of

_LINE_BYTES = 72


def pool_prefix(job: ExportJob) -> str:
    """What the symbols of an export's thread pool begin with."""
    return f"{job.name}_pool"


def plan_in_c(
    plan: Plan, job: ExportJob, interface: Interface, symbols: Sequence[str], x86_level: int
) -> str:
    """The text of plan.c. `symbols` are the names of the kernels' functions."""
    lines = [
        "/* The exported function's steps. listing.txt has the source of each kernel. */",
        "",
        f"#define X86_LEVEL {x86_level}",
        f"#define MOST_THREADS {plan.machine.threads}",
        f"#define POOL(name) {pool_prefix(job)}_##name",
        '#include "runtime.h"',
        "",
        '#include "../model.h"',
        "",
    ]
    lines += {_routine(x).source: None for x in plan.instructions if isinstance(x, External)}
    for number, symbol in enumerate(symbols):
        lines += [f"#define kernel{number} {symbol}_argv", f"int kernel{number}(void **);"]
    for number, step in enumerate(plan.instructions):
        if isinstance(step, Launch):
            lines += _stage(number, step)
    lines += [*_steps(plan), *_settings(plan, job), *_entry_point(plan, job, interface), ""]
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


def _steps(plan: Plan) -> Iterator[str]:
    """The slot after the plan's own points to the flag at which loops stop."""
    targets = {step.target for step in plan.instructions if isinstance(step, Jump | Again)}
    unless_stopped = f"    if (*(volatile char *)slots[{plan.slots}]) return STOPPED;"
    yield ""
    yield "static int run_steps(char **slots) {"
    yield from (
        f"    int64_t left{x.counter} = 0;" for x in plan.instructions if isinstance(x, Begin)
    )
    for number, step in enumerate([*plan.instructions, None]):
        if number in targets:
            yield f"step{number}:"
        match step:
            case None:
                yield "    (void)slots;"
                yield "    return 0;"
            case Jump(target, flag):
                yield from [unless_stopped] * (target < number)
                yield f"    {f'if (!*({_address(flag)})) ' if flag else ''}goto step{target};"
            case Begin(counter, length, cursors):
                yield f"    left{counter} = {length};"
                yield from (f"    slots[{at.slot}] = {_address(at.first)};" for at in cursors)
            case Again(target, scan):
                yield unless_stopped
                moves = "".join(f"slots[{at.slot}] += {at.step}; " for at in scan.cursors)
                yield f"    if (--left{scan.counter}) {{ {moves}goto step{target}; }}"
            case External(_, _, inputs, outputs):
                name, settings, *_ = _routine(step)
                arrays = ", ".join(map(_address, [*inputs, *outputs]))
                numbers = ", ".join(map(str, settings or [0]))
                yield f"    TRY({name}((void *[]){{{arrays}}}, (int64_t[]){{{numbers}}}));"
            case Launch((rows, size, parallel, period)):
                each = "in_parallel" if parallel else "POOL(in_turn)"
                yield f"    TRY(launch({each}, stage{number}, slots, {rows}, {size}, {period}));"
    yield "}"


def _routine(step: External) -> Routine:
    if not (step.routine and step.routine.source):
        raise BackendError(
            f"export: the halide backend needs Python for {step.equation.primitive}. Use another, "
            "or give it a routine that has a `source`."
        )
    return step.routine


def _settings(plan: Plan, job: ExportJob) -> Iterator[str]:
    yield ""
    yield f"static const uint{8 * CONSTANT_BYTES}_t constants[] = {{"
    yield from (f"    {bits_of(x):#x}, /* {x.dtype} {x.number!r} */" for x in plan.constants)
    yield "    0,"
    yield "};"
    with job.weights_file.open("rb") as file:
        length = file.read(8)
        header = length + file.read(int.from_bytes(length, "little"))
    yield ""
    yield "static const plan_settings plan = {"
    yield "    .steps = run_steps,"
    yield f"    .slots = {plan.slots + 1},"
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


def _entry_point(plan: Plan, job: ExportJob, interface: Interface) -> Iterator[str]:
    name = interface.name
    slots = [("NULL", "the arena"), ("(char *)constants", "")]
    slots += [(f"(char *)weights + {offset}", key) for key, offset in job.weights.items()]
    for struct, fields in ("inputs", interface.inputs), ("outputs", interface.outputs):
        for _, identifier, atom in fields:
            # Nothing touches an empty array, so its pointer may be anything.
            pointer = f"{struct}->{identifier}" if bytes_of(atom) else "constants"
            slots.append((f"(char *){pointer}", ""))
    slots += [("(char *)&status[0]", ""), ("(char *)&status[1]", "")] if job.checks else []
    slots += [("(char *)constants", "a scan's")] * plan.scan_slots + [("(char *)stop", "")]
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
