"""The C source of an export: its plan for the interpreter, and the entry point."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from slope.backend import ExportJob, Size
from slope.errors import BackendError
from slope_halide._export._interface import Interface, literal
from slope_halide._plan.encoding import Encoded
from slope_halide._plan.instructions import CONSTANT_BYTES, Call, External, Plan
from slope_halide._routines import bits_of
from slope_loops.access import bytes_of

_LINE_BYTES = 72
_TOO_SMALL = "each dynamic size must be at least 1."
_BROKEN = (
    "this export holds only where {}. For other sizes, export it with examples that have them."
)
_BEYOND = (
    "at these sizes, an array would have more than 2**30 elements, or one that is indexed would be "
    "empty. Use other sizes, or export it without dynamic_dims."
)
_SIZED = """\
    static const char never = 0;
    plan_settings sized = plan;
    int64_t *filled = malloc(sizeof words);
    if (!filled) return fail(NO_MEMORY, "there is not enough memory.", "", error, error_size);
    sized.words = memcpy(filled, words, sizeof words);
    int code = measure(sizes, NULL, filled, &sized.arena_bytes, error, error_size);
    if (!code) code = execute(&sized, slots, status, stop ? stop : &never, error, error_size);
    free(filled);
    return code;"""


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
    encoded = _InC(plan)
    lines += _settings(plan, encoded, job)
    if interface.sizes:
        lines += _measuring(plan, encoded, job, interface)
    return "\n".join([*lines, *_entry_points(plan, job, interface), ""])


def _fixed(word: Any) -> str:
    """A symbolic word is filled in at each call."""
    return "0" if isinstance(word, Size) else str(word)


def _settings(plan: Plan, encoded: Encoded, job: ExportJob) -> Iterator[str]:
    yield "\nstatic const int64_t words[] = {"
    yield from (f"    {', '.join(map(_fixed, words))}," for words in encoded.words)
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
    yield f"    .words = words, .end = {encoded.starts[-1]}, .is_parallel = {plan.is_parallel:d},"
    yield f"    .slots = {plan.slots},"
    yield f"    .arena_bytes = {_fixed(plan.arena.size)},"
    pieces = (header[at : at + _LINE_BYTES] for at in range(0, len(header), _LINE_BYTES))
    yield "    .weights_header =" + "".join(f"\n        {literal(x)}" for x in pieces) + ","
    yield f"    .header_bytes = {len(header)},"
    yield f"    .weights_bytes = {job.weights_file.stat().st_size},"
    yield "    .checks = (const char *const[]){"
    yield from (f"        {literal(message)}," for message in job.checks)
    yield "        NULL,"
    yield "    },"
    yield "};"


def _measuring(plan: Plan, encoded: Encoded, job: ExportJob, interface: Interface) -> Iterator[str]:
    """`measure`, which checks the sizes and works out what follows from them, and `_shapes`."""
    formulas, name = plan.formulas(), interface.name
    bounds = [
        *((Size.symbol(symbol) - 1, _TOO_SMALL) for symbol in interface.sizes),
        *((margin, _BROKEN.format(text)) for margin, text in job.bounds.items()),
        *((margin, _BEYOND) for margin in plan.bounds),
    ]
    steps = [
        f"if ({formulas.name(margin)} < 0) "
        f'return fail(WRONG_SIZES, {literal(text)}, "", error, size);'
        for margin, text in bounds
    ]
    dims = (n for field in interface.inputs + interface.outputs for n in field.atom.shape)
    steps += [f"if (dims) dims[{i}] = (int64_t){formulas.name(n)};" for i, n in enumerate(dims)]
    steps += ["if (!filled) return 0;", f"*arena_bytes = (size_t){formulas.name(plan.arena.size)};"]
    words = enumerate(itertools.chain(*encoded.words))
    steps += [
        f"filled[{i}] = (int64_t){formulas.name(x)};" for i, x in words if isinstance(x, Size)
    ]
    fields = zip(formulas.parameters, interface.sizes.values(), strict=True)
    yield ""
    yield f"static int measure(const {name}_sizes *sizes, int64_t *dims, int64_t *filled,"
    yield "    size_t *arena_bytes, char *error, size_t size) {"
    yield '    if (!sizes) return fail(NULL_POINTER, "`sizes` is NULL.", "", error, size);'
    yield from (f"    double {variable} = (double)sizes->{field};" for variable, field in fields)
    yield from (f"    double {line};" for line in formulas.lines)
    yield from (f"    {step}" for step in steps)
    yield "    return 0;"
    yield "}"
    yield ""
    yield f"int {name}_shapes(const {name}_sizes *sizes, int64_t dims[{interface.dim_count}],"
    yield "    char *error, size_t size) {"
    yield "    return measure(sizes, dims, NULL, NULL, error, size);"
    yield "}"


def _entry_points(plan: Plan, job: ExportJob, interface: Interface) -> Iterator[str]:
    name = interface.name
    slots = [("NULL", "the arena"), ("(char *)constants", "")]
    slots += [(f"(char *)weights + {offset}", key) for key, offset in job.weights.items()]
    for struct, fields in ("inputs", interface.inputs), ("outputs", interface.outputs):
        for _, identifier, atom in fields:
            # Nothing touches an empty array, so its pointer may be anything.
            pointer = f"{struct}->{identifier}" if bytes_of(atom) != 0 else "constants"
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
    if interface.sizes:
        yield f"    const {name}_sizes examples = {{{interface.examples}}};"
        yield f"    return {name}_run_sized("
        yield "        weights, weights_size, inputs, outputs, error, error_size, stop, &examples);"
        yield "}"
        yield ""
        yield f"int {name}_run_sized({parameters}, const volatile char *stop,"
        yield f"    const {name}_sizes *sizes) {{"
    yield "    TRY(admit(&plan, weights, weights_size, inputs && outputs, error, error_size));"
    yield "    int64_t status[2] = {0, 0};"
    yield "    char *slots[] = {"
    for number, (pointer, note) in enumerate(slots):
        yield f"        [{number}] = {pointer},{f' /* {note} */' * bool(note)}"
    yield "    };"
    yield (
        _SIZED
        if interface.sizes
        else "    return execute(&plan, slots, status, stop, error, error_size);"
    )
    yield "}"
