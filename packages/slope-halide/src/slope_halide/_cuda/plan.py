"""The source of each of a Program's kernels for a GPU, and their listing."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping

from slope.errors import BackendError
from slope_halide._cuda.source import write
from slope_loops.access import bytes_of
from slope_loops.policy import Policy
from slope_loops.stages import Control, Fused, Stage

# A kernel runs whole, with one reduction at most. A product with a vector would leave most of each
# square idle, and does better as a sum.
POLICY = Policy(stages=False, most_reductions=1, thin=1, fewest_products=0)


def sources_of(fused: Fused) -> dict[Stage, str]:
    """For each stage, those of sub-programs included."""
    for x in (x for step in fused.walk() for x in (*step.inputs, *step.outputs)):
        if bytes_of(x) >= 2**31:
            raise BackendError(
                f"halide: on a GPU, an array must take less than 2 GiB, and {x.spec} does not. "
                "Split it, or use the iree backend."
            )
    return {step: write(*step.nests) for step in fused.walk() if isinstance(step, Stage)}


def listing(fused: Fused, sources: Mapping[Stage, str]) -> str:
    """The launches, then the source of each distinct kernel."""
    numbers = {text: i for i, text in enumerate(dict.fromkeys(sources.values()))}

    def launches(fused: Fused) -> str:
        text = ""
        for step in fused.steps:
            if isinstance(step, Stage):
                reads, writes = (
                    ", ".join(str(x.spec) for x in xs) for xs in (step.inputs, step.outputs)
                )
                text += f"kernel{numbers[sources[step]]}({reads}) -> {writes}\n"
            elif isinstance(step, Control):
                for name, body in step.bodies.items():
                    inner = textwrap.indent(launches(body), "    ")
                    text += f"{step.equation.primitive}, {name}:\n{inner}"
        return text

    kernels = (f"\nkernel{n}:\n{textwrap.indent(text, '    ')}\n" for text, n in numbers.items())
    return launches(fused) + "".join(kernels)
