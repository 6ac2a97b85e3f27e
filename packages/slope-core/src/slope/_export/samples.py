"""Records what `python -m FOLDER` checks: how to generate inputs, and figures of the results.

The results are those of the eager ops. A tolerance is measured for each, by running again with
errors added where implementations may round differently.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from slope._base import dtypes, hosts, placement
from slope._base.bounds import hold
from slope._base.dispatch import Values, watched_by
from slope._base.sizes import Size, numel
from slope._base.values import Literal, Value
from slope._control.loops import while_loop
from slope._export import oracle, ranges
from slope._export.function import Function
from slope._export.oracle import GaveUpError, Oracle
from slope._export.ranges import Range
from slope._export.runner import _figures
from slope._program.ir import Atom, Program, Var
from slope._program.passes import inline, needed_for, remove_dead_code, specialise

# The relative error that is always allowed, by the narrowest float on the way to an output.
_LEAST_TOLERANCE = {"float64": 1e-11, "float32": 5e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
_EXACT = 1e-11  # for integers, whose figures are sums of floats all the same
_MARGIN = 4  # times the change that the added errors make
_MEANINGLESS = 0.25  # a tolerance that a wrong result could meet
_MOST_BYTES = 1 << 30  # of the inputs and outputs together, and of any array that is computed
_QUICK = 10**8  # work that is worth doing twice more, to measure tolerances better


def _nbytes(x: Atom) -> int:
    return int(numel(x.shape)) * x.dtype.itemsize


def _least_tolerances(program: Program) -> list[float]:
    def own(x: Atom) -> float:
        return _LEAST_TOLERANCE[dtypes.real_part(x.dtype).name] if x.dtype.kind in "fc" else 0

    found: dict[Atom, float] = {}
    for equation in program.equations:
        inner = (x for p in equation.programs.values() for eq in p.walk() for x in eq.outputs)
        atoms = (*equation.inputs, *equation.outputs, *inner)
        worst = max((found.get(x, own(x)) for x in atoms), default=0)
        found.update((x, worst) for x in equation.outputs if x.dtype.kind in "fc")
    return [found.get(x, 0) or _EXACT for x in program.outputs]


class _Sample:
    """The function at one choice of its dynamic sizes."""

    def __init__(self, function: Function, sizes: Mapping[str, int], runs: Oracle) -> None:
        self._sizes, self._oracle = sizes, runs
        self._program = remove_dead_code(inline(specialise(function.program, sizes)))
        self._weights = [placement.tagged(x, None) for x in function.weights.values()]
        self._inputs = self._program.inputs[len(self._weights) :]
        self._parameters = {self._inputs[i] for i in function.in_dicts}
        self._seed = self._inputs[-1:] if function.takes_seed else ()
        self._xp = hosts.get().to_array(Literal(0, dtypes.int64)).__array_namespace__()
        self._made: dict[Var, tuple[Range, Value]] = {}
        self._valid: dict[Var, Range] | None = None  # the first ranges that no check refused

    def _recipe(self, x: Var, chosen: Range) -> dict[str, Any]:
        return {"shape": list(x.shape), **chosen._asdict()}

    def _arguments(self, chosen: Mapping[Var, Range]) -> Values:
        for i, x in enumerate(self._inputs):
            if x not in self._made or self._made[x][0] != chosen[x]:
                array = _figures.generated(self._xp, i, x.dtype.name, self._recipe(x, chosen[x]))
                self._made[x] = chosen[x], hosts.get().from_data(array, x.dtype)
        return [*self._weights, *(self._made[x][1] for x in self._inputs)]

    def _narrowed(self, chosen: dict[Var, Range]) -> dict[Var, Range]:
        """Halve the ranges of the integers behind each check that fails, as labels and ids do."""
        checks = Program(self._program.inputs, needed_for(self._program, [], effects=True), [])
        while True:
            try:
                self._oracle.run(checks, self._arguments(chosen))
                return chosen
            except (IndexError, ValueError):
                failed = self._oracle.current
                behind = ranges.sources(checks, failed.inputs if failed else ())
                integers = (x for x in chosen if x in behind and x.dtype.kind in "ui")
                halves = {x: chosen[x].halved() for x in integers}
                if halves.items() <= chosen.items():
                    raise
                chosen = chosen | halves

    def _run(self, chosen: Mapping[Var, Range], nudge: int = 0) -> list[Any]:
        results = self._oracle.run(self._program, self._arguments(chosen), nudge)
        return list(map(hosts.get().to_array, results))

    def _tried(self) -> Iterator[tuple[dict[Var, Range], list[Any]]]:
        """Each choice of ranges that the function takes, with its results. Raises if none."""
        errors, seen = [], []
        for chosen in ranges.candidates(self._program, self._inputs, self._parameters):
            chosen |= dict.fromkeys(self._seed, Range(0, 2**32))
            if chosen not in seen:
                seen.append(chosen)
                try:
                    chosen = self._narrowed(chosen)
                    self._valid = self._valid or chosen
                    yield chosen, self._run(chosen)
                except Exception as error:  # a user's kernel may raise anything
                    errors.append(error)
        if len(errors) == len(seen):
            raise errors[0]

    def checked(self) -> dict[str, Any]:
        """The sample for the file, with figures. Raises if they cannot be had."""
        made = [x for equation in self._program.walk() for x in equation.outputs]
        if not self._fits() or any(_nbytes(x) > _MOST_BYTES for x in made):
            raise GaveUpError("its arrays are too large for Slope's eager ops")
        best: tuple[int, dict[Var, Range], list[Any]] | None = None
        for chosen, results in self._tried():
            spoilt = sum(bool(self._xp.any(self._xp.isnan(x))) for x in results)
            if best is None or spoilt < best[0]:
                best = spoilt, chosen, results
            if not spoilt:
                break
        assert best is not None
        outputs = self._measured(*best[1:])
        if outputs and all(output["tolerance"] is None for output in outputs):
            raise GaveUpError("on generated inputs, rounding alone can change every output")
        return self._described(best[1], outputs)

    def _fits(self) -> bool:
        return sum(map(_nbytes, (*self._inputs, *self._program.outputs))) <= _MOST_BYTES

    def _measured(self, chosen: Mapping[Var, Range], results: list[Any]) -> list[dict[str, Any]]:
        xp, outputs = self._xp, list[dict[str, Any]]()
        for x in results:
            scale = _figures.typical(xp, x)
            outputs.append(
                {"shape": list(x.shape), "scale": scale, "sums": _figures.sums(xp, x, scale)}
            )
        results.clear()
        changes = [0.0] * len(outputs)
        # An error and its opposite move any element that is near a step, such as a ReLU's, over it.
        for nudge in (1, -1, 2, -2) if oracle.least_work(self._program) < _QUICK else (1, -1):
            try:
                nudged = self._run(chosen, nudge)
            except (IndexError, ValueError):  # the errors made a check fail
                continue
            for i, (x, output) in enumerate(zip(nudged, outputs, strict=True)):
                sums = _figures.sums(xp, x, output["scale"])
                changes[i] = max(changes[i], _figures.error(sums, output["sums"], x.size))
        floors = _least_tolerances(self._program)
        for output, least, change in zip(outputs, floors, changes, strict=True):
            tolerance = least + _MARGIN * change
            output["tolerance"] = tolerance if tolerance < _MEANINGLESS else None
        return outputs

    def unchecked(self) -> list[dict[str, Any]]:
        """A sample with no figures, which can still be timed; or none, if that may never end."""
        if while_loop in self._program.primitives or not self._fits():
            return []
        zeros = next(ranges.candidates(self._program, self._inputs, self._parameters))
        zeros |= {x: Range(0, 1) for x in self._inputs if x.dtype.kind in "ui"}
        return [self._described(self._valid or zeros, [])]

    def _described(self, chosen: Mapping[Var, Range], outputs: list[Any]) -> dict[str, Any]:
        inputs = [self._recipe(x, chosen[x]) for x in self._inputs]
        return {"sizes": self._sizes, "inputs": inputs, "outputs": outputs}


def _choices(sizes: Mapping[str, int], margins: Sequence[Size]) -> list[dict[str, int]]:
    """The examples' sizes, and if they are dynamic, small or near ones within the bounds."""
    small = {name: 3 if n > 3 else max(n - 1, 1) + (n == 1) for name, n in sizes.items()}
    near = [{name: max(n + step, 1) for name, n in sizes.items()} for step in (-1, -2, 1, 2)]
    others = [other for other in (small, *near) if other != sizes and hold(margins, other)]
    return [dict(sizes), *others[:1]]


def recorded(function: Function) -> dict[str, Any]:
    """The contents of the file. A function that cannot be checked gets a reason instead."""
    runs, samples, reasons, timed = Oracle(), [], [], []
    with watched_by(None):  # a sample may make NaNs, even under `debug_nans`
        for sizes in _choices(function.sizes, function.margins):
            sample = None
            try:
                sample = _Sample(function, sizes, runs)
                samples.append(sample.checked())
            except Exception as error:  # the export is sound without figures
                raised = f"Slope's eager ops raise {type(error).__name__} on generated inputs: "
                reasons.append(("" if isinstance(error, GaveUpError) else raised) + str(error))
                timed += sample.unchecked() if sample else []
    return {
        "format": _figures.FORMAT,
        "version": _figures.VERSION,
        "unchecked": None if samples else reasons[0],
        "samples": samples or timed[:1],
    }
