"""Calls the native library. Each export of the halide backend has a copy of this file."""

from __future__ import annotations

import builtins
import ctypes
import platform
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_NULL_POINTER, _ERRORS = -3, {-4: MemoryError, -7: ValueError}  # as model.h has them
_MESSAGE_BYTES = 1024


def load(folder: Path, manifest: Any, weights: Sequence[Any]) -> Callable[..., list[Any]]:
    """The function from inputs to outputs."""
    engine, machine = manifest["engine"], platform.machine().lower()
    here = f"{_ARCHITECTURES.get(machine, machine)} {sys.platform}"
    if here != engine["platform"]:
        raise ImportError(
            f"{folder} was compiled for {engine['platform']}, but this is {here}. Export it again "
            "for this machine."
        )
    try:
        library = ctypes.CDLL(str(folder / engine["binaries"][0]))
    except OSError as error:
        raise ImportError(f"{error}. Export it again on a system like this one.") from None
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    places = engine["sizes"]
    entry = library[f"{engine['entry']}_{'sized' if places else 'until'}"]
    entry.argtypes = [
        pointer,
        size,
        pointer,
        pointer,
        pointer,
        size,
        *[pointer] * (1 + bool(places)),
    ]
    file = np.memmap(folder / "weights.safetensors", mode="r")  # the library finds each weight
    address, dtypes = file.ctypes.data, [np.dtype(x["dtype"]) for x in manifest["outputs"]]

    never = _new_stop()

    def invoke(inputs: Any, outputs: Any, stop: Any, sizes: Sequence[int]) -> tuple[int, str]:
        message = ctypes.create_string_buffer(_MESSAGE_BYTES)
        last = [(ctypes.c_int64 * len(sizes))(*sizes)] if places else []
        code = entry(address, file.size, inputs, outputs, message, _MESSAGE_BYTES, stop, *last)
        return code, message.value.decode(errors="replace")

    # A call with no arrays gets as far as the checks of the CPU and the weights.
    code, message = invoke(None, None, never, ())
    if code != _NULL_POINTER:
        raise ImportError(f"{folder}: {message}")

    def call(
        inputs: Sequence[Any], shapes: Sequence[tuple[int, ...]], stop: Any = never
    ) -> list[Any]:
        outputs = list(map(np.empty, shapes, dtypes))
        sizes = [inputs[position].shape[axis] for position, axis in places]
        code, message = invoke(_addresses(inputs), _addresses(outputs), stop, sizes)
        if code > 0:
            raise getattr(builtins, manifest["checks"][code - 1]["error"])(message)
        if code:
            raise _ERRORS.get(code, RuntimeError)(message)
        return outputs

    call.new_stop = _new_stop  # type: ignore[attr-defined]
    return call


def _new_stop() -> Any:
    return (ctypes.c_uint8 * 1)()


def _addresses(arrays: Sequence[Any]) -> Any:
    """One of the header's structs, whose fields are all pointers."""
    return (ctypes.c_void_p * (len(arrays) + 1))(*[x.ctypes.data for x in arrays])
