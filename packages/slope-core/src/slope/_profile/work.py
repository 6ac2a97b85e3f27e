"""What a kernel's equations amount to: arithmetic, a description, and lines of the user's code."""

from __future__ import annotations

from collections.abc import Sequence

from slope._base.sizes import Extent, at_sizes, numel
from slope._base.source import Source
from slope._primitives.elementwise import Elementwise
from slope._primitives.products import dot_general
from slope._primitives.quantized import packed_dot
from slope._primitives.windows import Convolution, fold
from slope._program.ir import Equation

_FREE = frozenset({"cast", "bitcast", "select"})


def flops(equation: Equation) -> Extent:
    """Floating-point operations. A multiply-add is two, and a function such as `exp` is one."""
    primitive, inputs, params, outputs, _ = equation
    if "length" in params and "body" in params:  # a scan that runs as one kernel
        return sum(map(flops, params["body"].equations)) * params["length"]
    if primitive is packed_dot:
        return 2 * numel(outputs[0].shape) * inputs[0].shape[-1]
    if not inputs or inputs[-1].dtype.kind not in "fc":
        return 0
    if primitive is dot_general:
        depth = numel(inputs[0].shape[axis] for axis in params["contract"][0])
        return 2 * numel(outputs[0].shape) * depth
    if isinstance(primitive, Convolution):
        a, b, out = (x.shape for x in (*inputs, *outputs))
        roles = {"conv": (b, out), "conv_input": (a, b), "conv_weight": (out, b)}
        weights, result = roles[primitive.name]
        return 2 * numel(result) * numel(weights[1:])
    if primitive.traits.combiner or primitive is fold:
        return numel(inputs[0].shape)
    if isinstance(primitive, Elementwise) and primitive.name not in _FREE:
        return numel(outputs[0].shape)
    return 0


def by_weight(equations: Sequence[Equation], sizes: dict[str, Extent]) -> list[Equation]:
    """The equations with the most arithmetic first, and of equal ones, the later."""
    return sorted(equations, key=lambda equation: at_sizes(flops(equation), sizes))[::-1]


def lines(weightiest_first: Sequence[Equation]) -> tuple[Source, ...]:
    """The distinct lines that the equations came from."""
    return tuple(dict.fromkeys(eq.source for eq in weightiest_first if eq.source))


def description(weightiest_first: Sequence[Equation]) -> str:
    """The main op and the type of its result, and how many other ops compute something."""
    if not weightiest_first:
        return ""
    main, *others = weightiest_first
    fused = sum(flops(equation) != 0 for equation in others)
    result = f" {main.outputs[0].spec}" if main.outputs else ""
    return f"{main.primitive}{result}" + f" +{fused}" * bool(fused)
