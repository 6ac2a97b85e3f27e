"""A Program with a launch of a kernel in the place of each stage, and its elementwise groups."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from slope import primitives as p
from slope.backend import Atom, Equation, Params, Primitive, Program, Var, is_static
from slope_iree import _scalars
from slope_loops.extents import may_exceed
from slope_loops.partition import Group, elementwise_groups, partition
from slope_loops.policy import Policy
from slope_loops.rewrites import BARRIERS
from slope_loops.stages import Control, Fused, Stage

# A launch takes at most 64 constants, and IREE spends two on the offset of each array.
MOST_ARRAYS = 24

# One launch of the parameter `launch`. These are made after the last type check.
dispatch = Primitive("slope.iree.dispatch")
dispatch.multiple = True


@dataclass(eq=False)
class Launch:
    """One stage, or the parts of one placement. Its arrays are in the order of the equation's."""

    stages: list[Stage]
    inputs: list[Atom]
    outputs: list[Var]
    overwrites: bool  # whether its result takes over the memory of its first input

    @property
    def computes(self) -> list[Equation]:
        nests = (nest for stage in self.stages for nest in stage.nests)
        return list({eq.outputs[0]: eq for nest in nests for eq in nest.computes}.values())

    def origin(self, x: Atom) -> int:
        """The first element that it loads of an input, or 0."""
        nests = (nest for stage in self.stages for nest in stage.nests)
        lows = [at.low for n in nests for y in n.loads if y is x for at in n.loads[y]]
        return min(lows, default=0) if is_static(lows) else 0

    def can_replace(self, old: Collection[Atom], new: Var) -> bool:
        """Whether each element of some inputs is done with by the time that `new` has its own."""
        stage = self.stages[0]
        (nest,) = (nest for nest in stage.nests if new in nest.results)
        by_rows = len(stage.nests) == 1 or stage.reads_by_rows(old)
        return nest.whole and by_rows and stage.reads_last(nest, old)


def may_lack_rows(primitive: Primitive, args: Sequence[Any], params: Params) -> bool:
    """Whether it indexes an axis that may be empty, where a kernel could not clamp the index."""
    axes = params["axes"] if primitive in (p.gather, p.scatter) else ()
    return any(may_exceed(1, args[0].shape[axis]) for axis in axes)


def suits_kernel(equation: Equation) -> bool:
    """Whether a kernel may compute it."""
    primitive, inputs, params, outputs, _ = equation
    filled = all(0 not in x.shape for x in (*inputs, *outputs))
    return filled and not (
        "iree" in primitive.lowerings or may_lack_rows(primitive, inputs, params)
    )


def _launch(stages: list[Stage], needed: Collection[Atom]) -> Equation:
    """For stages that store the same arrays."""
    update, made = stages[0].nests[0].update, stages[0].outputs
    loads = dict.fromkeys(x for stage in stages for nest in stage.nests for x in nest.loads)
    inputs = [*([update.base] if update else []), *(x for x in loads if x not in made)]
    launch = Launch(stages, inputs, [x for x in made if x in needed], update is not None)
    return Equation(dispatch, tuple(inputs), {"launch": launch}, tuple(launch.outputs))


def _with_launches(fused: Fused) -> Program:
    program, equations = fused.program, list[Equation]()
    needed = {*program.outputs, *(x for step in fused.steps for x in step.inputs)}
    alike = itertools.groupby(fused.steps, lambda s: s.outputs if isinstance(s, Stage) else id(s))
    for _, (step, *parts) in alike:
        if isinstance(step, Stage):
            equations.append(_launch([s for s in (step, *parts) if isinstance(s, Stage)], needed))
        elif isinstance(step, Control):
            params = dict(step.equation.params)
            if step.small:
                params["one_kernel"] = step.bodies["body"]
            else:
                params |= {name: _with_launches(body) for name, body in step.bodies.items()}
            equations.append(step.equation._replace(params=params))
        else:
            equations.append(step)
    # A barrier has done its work by now. Only one that gives a result must copy.
    aliases, kept, results = dict[Atom, Atom](), [], set(program.outputs)
    for equation in equations:
        equation = equation._replace(inputs=tuple(aliases.get(x, x) for x in equation.inputs))
        if equation.primitive in BARRIERS and results.isdisjoint(equation.outputs):
            aliases.update(zip(equation.outputs, equation.inputs, strict=True))
        else:
            kept.append(equation)
    return Program(program.inputs, kept, program.outputs)


def into_kernels(program: Program, policy: Policy) -> Program:
    """The same Program with launches. A small loop has its body's steps as `one_kernel`."""
    return _with_launches(partition(program, policy))


_ELEMENTWISE = Policy(
    lambda eq: eq.primitive in _scalars.SUPPORTED, most_arrays=MOST_ARRAYS, most_nodes=1000
)


def grouped(program: Program) -> list[Group | Equation]:
    """The steps of a Program, for the loops that IREE schedules.

    IREE fuses only values that have a single use. Decomposed functions and optimiser updates are
    full of values with several, so left to itself it would give many a pass over memory each.
    """
    return program.derived(grouped, lambda: elementwise_groups(program, _ELEMENTWISE))
