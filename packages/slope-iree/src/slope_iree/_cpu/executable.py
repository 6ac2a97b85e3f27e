"""Kernels as an IREE executable, and their launches. Equal kernels are compiled once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import slope
from slope.backend import Atom, Equation, Var
from slope_iree._builder import Builder, Operand, names
from slope_iree._cpu import Tuning
from slope_iree._cpu.code import SCRATCH, Array, Code, Index
from slope_iree._cpu.loops import STOP, SmallLoop
from slope_iree._cpu.stages import side_by_side
from slope_iree._launches import MOST_ARRAYS, Launch
from slope_loops.access import size_of

_ENTRY = """\
  stream.executable.export public @{name} workgroups() -> (index, index, index) {{
    %tasks = arith.constant {tasks} : index
    %one = arith.constant 1 : index
    stream.return %tasks, %one, %one : index, index, index
  }}"""


class Executable:
    """The kernels of one module."""

    def __init__(self, builder: Builder, tuning: Tuning | None) -> None:
        self._b, self._tuning, self._calls = builder, tuning, Counter[tuple[str, ...]]()
        self._names: dict[tuple[int, str], str] = {}  # by the number of tasks and the code
        self._scratch: dict[str, Operand] = {}  # of launches, by the name of the first result
        self.latest = ""  # the name of the kernel last launched

    @property
    def has_scratch(self) -> bool:
        """Whether any launch has temporaries of its own."""
        return bool(self._scratch)

    def lines(self) -> list[str]:
        """Their definitions."""
        entries, functions = [], []
        for (tasks, code), name in self._names.items():
            entries.append(_ENTRY.format(name=name, tasks=tasks))
            functions.append(f"func.func @{name}{code}")
        lines = ["stream.executable private @kernels {", *entries, "builtin.module {", *functions]
        return [*lines, "}", "}"] if entries else []

    def kernel(
        self,
        equation: Equation,
        args: list[Operand],
        replaces: Mapping[Atom, Atom],
        awaited: list[Operand],
    ) -> list[Operand]:
        """Launch a `dispatch`. A result in `replaces` takes the memory of that operand.

        The kernel takes the `awaited` arrays too, and never reads them.
        """
        launch: Launch = equation.params["launch"]
        if not args and len(equation.outputs) > 1:
            # Where a result is to be copied, IREE repeats a launch that takes no array, and then
            # uses its first result, whichever was wanted.
            awaited = [*awaited, self._b.tensor("stablehlo.constant dense<0> :", (), slope.int32)]
        homes, tuning = [replaces.get(var) for var in equation.outputs], self._tuning
        assert tuning is not None
        ties = [equation.inputs.index(x) if x in equation.inputs else None for x in homes]

        # A few offsets are passed when it runs, so that the slices of an array share a kernel.
        sliced = [(x, at) for x in launch.inputs[launch.overwrites :] if (at := launch.origin(x))]
        room = MOST_ARRAYS - len(args + awaited) - len(ties) - len(self._b.symbols)
        origins = {f"%origin{i}": pair for i, pair in enumerate(sliced) if i < room}
        scalars = {name: ("index", self._b.index(at)) for name, (_, at) in origins.items()}

        def write(code: Code, inputs: list[Array], outputs: list[Array]) -> int:
            used = inputs[: len(args)] + outputs
            arrays = dict(zip([*launch.inputs, *launch.outputs], used, strict=True))
            for name, (x, origin) in origins.items():
                arrays[x] = arrays[x]._replace(start=Index(code, name), origin=origin)
            return side_by_side(code, launch.stages, arrays, tuning)

        # IREE copies a result of the module that a launch takes, so scratch stands in if it can.
        awaited = [self._scratch.get(x.name, x) for x in awaited]
        nest, *others = launch.stages[0].nests
        kind = "product" if nest.product else "reduction" if nest.steps else "map"
        kind = "stage" if others else "update" if nest.update else kind
        ties = [0] if launch.overwrites else ties
        return self._launch(kind, write, args + awaited, equation.outputs, ties, scalars)

    def loop(self, equation: Equation, args: list[Operand]) -> list[Operand]:
        """Launch a whole loop."""
        assert self._tuning is not None
        loop, like = SmallLoop(equation, self._tuning, self._b.can_stop), equation.outputs
        scalars = {}
        if loop.reads_stop:
            scalars[STOP] = "i64", self._b.let("util.global.load @stop_address : i64")
        return self._launch("loop", loop.write, args, like, [None] * len(like), scalars)

    def _result(self, like: Any, tied: Operand | None) -> str:
        """A result's type, as `flow.dispatch` writes it."""
        if tied is None:
            return self._b.sized(like)
        sizes = self._b.dynamic(like.shape)
        return f"{tied.name}{{{sizes}}}" if sizes else tied.name

    def _launch(
        self,
        kind: str,
        write: Callable[[Code, list[Array], list[Array]], int],
        args: list[Operand],
        like: Sequence[Any],
        ties: Sequence[int | None],
        scalars: dict[str, tuple[str, str]],
    ) -> list[Operand]:
        """`scalars` are more parameters, each with its type and its value."""
        code, bindings = Code(), list[str]()

        def bind(x: Any) -> Array:
            bindings.append(f"%array{len(bindings)}")
            return code.bound(bindings[-1], size_of(x), x.dtype)

        inputs = list(map(bind, args))
        pairs = list(zip(like, ties, strict=True))
        tasks = write(code, inputs, [bind(x) if tie is None else inputs[tie] for x, tie in pairs])
        if code.scratch_bytes != 0:  # it is one more result, which nothing reads
            bindings.append(SCRATCH)
            pairs.append((Var((code.scratch_bytes,), slope.uint8), None))
        # IREE would merge launches that are alike, and so undo a recomputation.
        scalars |= {value: ("index", self._b.symbol(name)) for name, value in code.symbols.items()}
        self._calls[key := (*code.lines, names(args))] += 1
        if self._calls[key] > 1:
            scalars["%again"] = "i32", self._b.constant(self._calls[key], slope.int32)
        parameters = [f"{binding}: !stream.binding" for binding in bindings]
        parameters[len(args) : len(args)] = [f"{name}: {x[0]}" for name, x in scalars.items()]
        text = "\n".join([f"({', '.join(parameters)}) {{", *code.lines, "  return", "}"])
        self.latest = self._names.setdefault((tasks, text), f"{kind}{len(self._names)}")
        given = [*((self._b.sized(x), x.name) for x in args), *scalars.values()]
        kinds, operands = (", ".join(x[i] for x in given) for i in (0, 1))
        results = ", ".join(self._result(x, None if tie is None else args[tie]) for x, tie in pairs)
        call = f"flow.dispatch @kernels::@{self.latest}({operands}) : ({kinds}) -> ({results})"
        outputs = self._b.results(call, [x for x, _ in pairs])
        self._scratch.update((outputs[0].name, x) for x in outputs[len(like) :])
        return outputs[: len(like)]
