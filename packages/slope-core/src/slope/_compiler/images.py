"""Finds where a Program's images begin, for a backend that keeps their channels last."""

from __future__ import annotations

from slope._primitives import shape as p
from slope._primitives.elementwise import Elementwise
from slope._primitives.windows import conv, conv_input, conv_weight
from slope._program.ir import Atom, Program

_IMAGES = {conv: slice(1), conv_input: slice(1, 2), conv_weight: slice(2)}  # among the operands
_PLACING = p.pad, p.strided_slice, p.concatenate, p.flip


def note_images(program: Program) -> None:
    """Mark the transposes that take channels from the last axis to where a convolution has them."""
    images: set[Atom] = set()
    for primitive, inputs, params, outputs, _ in reversed(program.equations):
        if primitive in _IMAGES:
            images.update(inputs[_IMAGES[primitive]])
        elif images.isdisjoint(outputs):
            continue
        elif primitive is p.transpose:
            if params["order"][1] == len(params["order"]) - 1:
                outputs[0].channels = 1
        elif isinstance(primitive, Elementwise) or primitive in _PLACING:
            images.update(x for x in inputs if x.shape)
        elif primitive is p.reshape and inputs[0].shape[:2] == outputs[0].shape[:2]:
            images.update(x for x in inputs if x.ndim > 2)
