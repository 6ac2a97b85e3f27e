"""Warnings for lines that PyTorch would run too, but with another result."""

from __future__ import annotations

import warnings

from slope._base.source import boundary
from slope.errors import PortingWarning

_OPS = "slope._ops", "slope._tensor", "slope._operands"


def warn(message: str) -> None:
    """Warn once for the user's line that is running."""
    frame, _ = boundary()
    if frame is None:
        return
    line, names = frame.f_lineno, frame.f_globals
    seen = names.setdefault("__warningregistry__", {})
    module = names.get("__name__", "<string>")
    warnings.warn_explicit(message, PortingWarning, frame.f_code.co_filename, line, module, seen)
    seen[message, PortingWarning, line] = True  # under the filter "always" too, until it changes


def warn_of_op(message: str) -> None:
    """`warn`, if that line called an op itself. A layer or the array API knows what it asks for."""
    if boundary()[1].f_globals.get("__package__") in _OPS:
        warn(message)


def result_is_dropped() -> bool:
    """Whether the user's line does nothing with the result of the call that it is making."""
    import dis  # slow to import, so not at the top

    frame, _ = boundary()
    if frame is None:
        return False
    later = frame.f_code.co_code[frame.f_lasti + 2 :: 2]
    following = next((op for op in later if dis.opname[op] != "CACHE"), None)
    return following == dis.opmap["POP_TOP"]


def no_tape(fault: str) -> str:
    """The message for a step of PyTorch's training loop, which shows Slope's."""
    return (
        f"{fault}: in Slope, gradients are the results of a function. A training step is\n\n"
        "    loss, grads = slope.value_and_grad(lambda m: loss_of(m(x), y))(model)\n"
        "    model, opt = opt(model, grads)\n\n"
        "in the place of zero_grad(), backward() and step(), and is quickest under slope.jit."
    )
