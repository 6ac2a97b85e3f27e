"""What an exported module has besides the Program: its parameters, and checks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from slope.backend import ExportJob, Size, Var
from slope_iree._builder import types
from slope_iree._emit import filled
from slope_iree._sizes import spell

_INVALID_ARGUMENT, _FAILED_PRECONDITION = 3, 9  # IREE's status codes


def with_entry_point(source: str, job: ExportJob, features: Sequence[str]) -> str:
    """The emitted source, with a `main` that takes only the inputs. Empty arrays are left out."""
    program, count = job.program, len(job.weights)
    weights = [
        (name, types([x]))
        for name, x in zip(job.weights, program.inputs, strict=False)
        if 0 not in x.shape and source
    ]
    inputs, results = filled(program.inputs[count:]), filled(program.outputs)
    lines = list(_cpu_check(features)) if features else []
    for i, (name, kind) in enumerate(weights):
        parameter = f'#flow.parameter.named<"weights"::"{name}">'
        lines.append(f"util.global private @weight{i} = {parameter} : {kind}")

    parameters = ", ".join(f"%input{i}: {types([x])}" for i, x in enumerate(inputs))
    lines.append(f"func.func @main({parameters}) -> ({types(results)}) {{")
    lines += _size_checks(inputs, job.bounds)
    for i, (_, kind) in enumerate(weights):
        lines.append(f"  %weight{i} = util.global.load immutable @weight{i} : {kind}")
    if results:
        operands = [f"%weight{i}" for i in range(len(weights))]
        operands += [f"%checked{i}" for i in range(len(inputs))]
        outputs = ", ".join(f"%output{i}" for i in range(len(results)))
        signature = f"({types(filled(program.inputs))}) -> ({types(results)})"
        lines.append(f"  {outputs} = func.call @program({', '.join(operands)}) : {signature}")
        lines.append(f"  return {outputs} : {types(results)}")
    else:
        lines.append("  return")
    body = source.replace("func.func @main(", "func.func private @program(", 1)
    return "\n".join([*lines, "}", body])


def _size_checks(inputs: Sequence[Var], bounds: Mapping[Size, str]) -> Iterator[str]:
    """IREE checks static sizes only. Kernels would read out of bounds if dynamic ones disagreed."""
    dynamic = [
        (i, axis, size)
        for i, x in enumerate(inputs)
        for axis, size in enumerate(x.shape)
        if isinstance(size, Size)
    ]
    if dynamic:
        yield "  %least = arith.constant 1 : index"
        yield "  %fine = arith.constant 0 : i32"
        yield f"  %failed = arith.constant {_INVALID_ARGUMENT} : i32"
    first: dict[Size, int] = {}
    for n, (i, axis, size) in enumerate(dynamic):
        known = first.setdefault(size, n)
        test = f"uge, %size{n}, %least" if known == n else f"eq, %size{n}, %size{known}"
        rule = "at least 1" if known == n else f"that of input {dynamic[known][0]}"
        yield f"  %axis{n} = arith.constant {axis} : index"
        yield f"  %size{n} = tensor.dim %input{i}, %axis{n} : {types([inputs[i]])}"
        yield f"  %fits{n} = arith.cmpi {test} : index"
        yield f"  %status{n} = arith.select %fits{n}, %fine, %failed : i32"
        yield f'  util.status.check_ok %status{n}, "size {axis} of input {i} must be {rule}"'
    # Unless a tensor is tied to its own sizes, IREE takes them from the kernels that read it. It
    # would conclude that the inputs agree.
    for i, x in enumerate(inputs):
        own = ", ".join(f"%size{n}" for n, (position, *_) in enumerate(dynamic) if position == i)
        kind = f"{types([x])}{{{own}}}" if own else types([x])
        yield f"  %checked{i} = flow.tensor.tie_shape %input{i} : {kind}"
    steps: list[str] = []

    def let(op: str) -> str:
        steps.append(f"  %step{len(steps)} = {op}")
        return f"%step{len(steps) - 1}"

    for margin, text in bounds.items():
        if all(Size.symbol(name) in first for name in margin.symbols):  # or its arrays are empty
            value = spell(margin + 1, lambda name: f"%size{first[Size.symbol(name)]}", let)
            fits = let(f"arith.cmpi sge, {value}, %least : index")
            status = let(f"arith.select {fits}, %fine, %failed : i32")
            # IREE refuses to compile a check that it can prove to pass.
            status = let(f"util.optimization_barrier {status} : i32")
            steps.append(f'  util.status.check_ok {status}, "the export holds only where {text}"')
    yield from steps


def _cpu_check(features: Sequence[str]) -> Iterator[str]:
    """It is bytecode that runs when the module loads, so it guards `iree-run-module` too."""
    yield "util.initializer {"
    yield "  %first = arith.constant 0 : index"
    yield "  %device = hal.devices.get %first : !hal.device"
    yield "  %fine = arith.constant 0 : i32"
    yield f"  %failed = arith.constant {_FAILED_PRECONDITION} : i32"
    for i, feature in enumerate(features):
        query = f'hal.device.query<%device : !hal.device> key("hal.cpu" :: "{feature}")'
        yield f"  %known{i}, %present{i} = {query} : i1, i1 = false"
        yield f"  %status{i} = arith.select %present{i}, %fine, %failed : i32"
        yield (
            f'  util.status.check_ok %status{i}, "this CPU lacks {feature}, which the export was '
            'compiled to use. Export again on this machine, or for a generic target."'
        )
    yield "  util.return"
    yield "}"
