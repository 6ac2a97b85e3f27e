"""The C source of an export: its plan for the interpreter, and the entry point."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from slope.backend import ExportJob
from slope.errors import BackendError
from slope_halide._export._interface import Interface, literal
from slope_halide._plan.encoding import Encoded
from slope_halide._plan.instructions import CONSTANT_BYTES, Call, External, Launch, Plan
from slope_halide._routines import bits_of
from slope_loops.access import bytes_of

_LINE_BYTES = 72


class _InC(Encoded):
    def _address(self, step: Call | External) -> str:
        if isinstance(step, Call):
            return f"(intptr_t){'RUNTIME(copy)' if step.kernel is None else step.name}"
        if not (step.routine and step.routine.source):
            raise BackendError(
                f"export: the halide backend needs Python for {step.equation.primitive}. Use "
                "another, or give it a routine that has a `source`."
            )
        return f"(intptr_t){step.routine.name}"


def runtime_prefix(job: ExportJob) -> str:
    """What the symbols of an export's interpreter and thread pool begin with."""
    return f"{job.name}_runtime"


def plan_in_c(
    plan: Plan, job: ExportJob, interface: Interface, symbols: Sequence[str], x86_level: int
) -> str:
    """The text of plan.c. `symbols` are the names of the kernels' functions."""
    lines = [
        "/* The exported function. listing.txt describes its steps, and has each kernel. */",
        "",
        f"#define X86_LEVEL {x86_level}",
        f"#define MOST_THREADS {plan.machine.threads}",
        f"#define RUNTIME(name) {runtime_prefix(job)}_##name",
        '#include "runtime.h"',
        "",
        '#include "../model.h"',
        "",
        *{x.routine.source: 0 for x in plan.instructions if isinstance(x, External) and x.routine},
    ]
    for number, symbol in enumerate(symbols):
        lines += [f"#define kernel{number} {symbol}_argv", f"int kernel{number}(void **);"]
    return "\n".join([*lines, *_settings(plan, job), *_entry_point(plan, job, interface), ""])


def _settings(plan: Plan, job: ExportJob) -> Iterator[str]:
    encoded = _InC(plan)
    yield "\nstatic const int64_t words[] = {"
    yield from (f"    {', '.join(map(str, words))}," for words in encoded.words)
    yield "};\n"
    yield f"static const uint{8 * CONSTANT_BYTES}_t constants[] = {{"
    yield from (f"    {bits_of(x):#x}, /* {x.dtype} {x.number!r} */" for x in plan.constants)
    yield "    0,"
    yield "};"
    with job.weights_file.open("rb") as file:
        length = file.read(8)
        header = length + file.read(int.from_bytes(length, "little"))
    yield ""
    yield "static const plan_settings plan = {"
    parallel = any(isinstance(x, Launch) and x.blocks.parallel for x in plan.instructions)
    yield f"    .words = words, .end = {encoded.starts[-1]}, .is_parallel = {parallel:d},"
    yield f"    .slots = {plan.slots},"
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
    slots += [("(char *)constants", "a scan's")] * plan.scan_slots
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
    yield "    return execute(&plan, slots, status, stop, error, error_size);"
    yield "}"
