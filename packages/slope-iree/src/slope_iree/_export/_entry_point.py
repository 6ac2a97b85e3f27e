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
    lines += _Checks(inputs, job.bounds).lines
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


class _Checks:
    """IREE checks static sizes only. Kernels would read out of bounds if dynamic ones disagreed.

    The lines define `%checked0` and so on, which stand for the inputs.
    """

    def __init__(self, inputs: Sequence[Var], bounds: Mapping[Size, str]) -> None:
        self.lines: list[str] = []
        self._first: dict[Size, tuple[str, int]] = {}  # each size's value, and the input with it
        for position, x in enumerate(inputs):
            self._input(position, x)
        for margin, text in bounds.items():
            self._bound(margin, text)

    def _let(self, op: str) -> str:
        name = f"%step{len(self.lines)}"
        self.lines.append(f"  {name} = {op}")
        return name

    def _index(self, number: int) -> str:
        return self._let(f"arith.constant {number} : index")

    def _require(self, comparison: str, a: str, b: str, message: str) -> None:
        holds = self._let(f"arith.cmpi {comparison}, {a}, {b} : index")
        fine, failed = (self._let(f"arith.constant {n} : i32") for n in (0, _INVALID_ARGUMENT))
        status = self._let(f"arith.select {holds}, {fine}, {failed} : i32")
        # IREE refuses to compile a check that it can prove to pass.
        status = self._let(f"util.optimization_barrier {status} : i32")
        self.lines.append(f'  util.status.check_ok {status}, "{message}"')

    def _input(self, position: int, x: Var) -> None:
        kind, own = types([x]), []
        for axis, size in enumerate(x.shape):
            if isinstance(size, Size):
                own.append(
                    n := self._let(f"tensor.dim %input{position}, {self._index(axis)} : {kind}")
                )
                known, holder = self._first.setdefault(size, (n, position))
                subject = f"size {axis} of input {position} must be"
                if known == n:
                    self._require("uge", n, self._index(1), f"{subject} at least 1")
                else:
                    self._require("eq", n, known, f"{subject} that of input {holder}")
        # Unless a tensor is tied to its own sizes, IREE takes them from the kernels that read it.
        # It would conclude that the inputs agree.
        sized = f"{kind}{{{', '.join(own)}}}" if own else kind
        self.lines.append(
            f"  %checked{position} = flow.tensor.tie_shape %input{position} : {sized}"
        )

    def _bound(self, margin: Size, text: str) -> None:
        if all(Size.symbol(name) in self._first for name in margin.symbols):  # or arrays are empty
            value = spell(margin, lambda name: self._first[Size.symbol(name)][0], self._let)
            self._require("sge", value, self._index(0), f"the export holds only where {text}")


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
