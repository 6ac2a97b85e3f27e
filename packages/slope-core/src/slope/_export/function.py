"""One trace of a jitted function as a closed Program: of weights, inputs and a seed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from slope._base import dtypes, tree
from slope._base.dispatch import Values
from slope._base.sizes import Size
from slope._base.values import Literal, TensorSpec, Value
from slope._boundary.layout import Layout, split
from slope._boundary.signature import Signature
from slope._boundary.state import Writes
from slope._export.structure import encoded
from slope._program.staging import specs_of, stage
from slope._traces.stream import Traced
from slope.errors import TransformError

_UNHIDE = "Call .order on it, and bind the dims inside the function."


class Call(NamedTuple):
    """What `jit` knows of a call with the example arguments."""

    signature: Signature
    names: Sequence[str]  # of the arguments
    values: Sequence[Value | TensorSpec]  # of their traced leaves
    has_module: bool  # the last argument is the module that was jitted, which the user did not pass
    traced: Traced
    results: Layout
    writes: Writes


class Function:
    """The outputs are the results, and then the new values of the inputs in `replaced`."""

    def __init__(self, call: Call, margins: Sequence[Size]) -> None:
        self._call, layout = call, call.signature.layout
        tree.refuse_hidden(call.results.structure, "export: a result must be plain", _UNHIDE)
        parts = [
            Layout(part, layout.slots[at.start : at.stop]) for part, at in call.signature.parts
        ]
        self._module_paths = parts.pop().paths("") if call.has_module else []

        self.input_names: list[str] = []
        self.in_dicts: list[int] = []  # the inputs in arguments that are dicts, as modules become
        self.arguments: list[tuple[str, Any]] = []
        for name, part in zip(call.names, parts, strict=False):
            tree.refuse_hidden(part.structure, f"export: {name} must be plain", _UNHIDE)
            first = len(self.input_names)
            self.arguments.append((name, node := encoded(part, name, first)))
            self.input_names += part.paths(name)
            if isinstance(node, dict) and "dict" in node:
                self.in_dicts += range(first, len(self.input_names))
        self.result = encoded(call.results, "the result", is_result=True)
        self.output_names = call.results.paths("output")
        self.takes_seed = call.traced.draws > 0
        self.replaced: list[int] = []

        count = len(self.input_names)
        self._module: list[Value] = []
        for path, value in zip(self._module_paths, call.values[count:], strict=True):
            if not isinstance(value, Value):
                raise TransformError(
                    f"export: the module's {path[1:]} is a TensorSpec. Load its weights first."
                )
            self._module.append(value)
        specs = specs_of(call.traced.program.inputs[len(call.traced.captured) :][:count])
        specs += [TensorSpec((), dtypes.uint64)] * self.takes_seed
        self.program, captured = stage("export", self._run, specs)
        self.weights = self._named(captured)
        # The dynamic sizes, as the examples have them.
        self.sizes = {
            name: int(call.values[i - len(captured)].shape[axis])
            for name, (i, axis) in self.program.symbols.items()
        }
        self.margins = [margin for margin in margins if margin.symbols <= self.sizes.keys()]

    def _run(self, *inputs: Value) -> Values:
        call = self._call
        leaves = [*inputs[: len(self.input_names)], *self._module]
        # A count of 0 gives the stream that follows `manual_seed`.
        stream = [inputs[-1], Literal(0, dtypes.uint64)] if self.takes_seed else None
        outs = call.traced.program.evaluate(call.traced.leading(stream) + leaves)
        results, assigned = call.writes.split(outs)
        return [*results, *(self._updates(leaves, assigned) if call.writes.fields else ())]

    def _updates(self, leaves: Values, assigned: Values) -> Values:
        """The new tensors that the function gives to modules among its arguments."""
        args = self._call.signature.layout.build(leaves)
        before, layout = split(args)
        self._call.writes.apply(args, assigned)
        after, changed = split(args)
        if changed.structure != layout.structure:
            raise TransformError(
                "export: the function adds a tensor to a module or removes one, so its next call "
                "would need another program. Run it once before exporting."
            )
        pairs = zip(before, after, strict=True)
        updates = {leaves.index(old): new for old, new in pairs if new is not old}
        if own := [i - len(self.input_names) for i in updates if i >= len(self.input_names)]:
            raise TransformError(
                f"export: the module assigns its {self._module_paths[own[0]][1:]}, but an export's "
                "weights are constant. Call .eval() on it, or export a function that takes the "
                "module as an argument."
            )
        self.replaced = list(updates)
        return list(updates.values())

    def _named(self, weights: Values) -> dict[str, Value]:
        known = dict(zip(reversed(self._module), reversed(self._module_paths), strict=True))
        names = (
            re.sub(r"[^A-Za-z0-9_.]", "_", known[x][1:]) if x in known else f"constant{i}"
            for i, x in enumerate(weights)
        )
        return dict(zip(distinct(names, taken=["__metadata__"]), weights, strict=True))


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The names, with underscores added to any that came before."""
    seen, found = set(taken), []
    for name in names:
        while name in seen:
            name += "_"
        seen.add(name)
        found.append(name)
    return found
