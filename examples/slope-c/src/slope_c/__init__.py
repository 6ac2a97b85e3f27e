"""A backend in three short files: each equation becomes a loop in C, which the system compiles."""

from __future__ import annotations

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from slope.backend import (
    Backend,
    Emitted,
    Executable,
    Literal,
    Options,
    Params,
    Primitive,
    Program,
    Values,
    cached,
    halves_in_float32,
    sums_in_stages,
    without_empty_arrays,
)
from slope.errors import BackendError
from slope_c._source import SUPPORTED, Source
from slope_numpy import as_array, numpy_dtype

__all__ = ["CBackend"]

FLAGS = ("-O1", "-fno-inline", "-fwrapv", "-ffp-contract=off", "-shared", "-fPIC", "-lm")


class CBackend(Backend):
    """Compiles a Program with the system's C compiler, or the one that `CC` names."""

    name = "c"
    protocol = 1
    priority = -10  # below the built-in ones, so installing it changes no program

    def __init__(self) -> None:
        self._compiler = shlex.split(os.environ.get("CC") or "cc")
        try:
            self._version = subprocess.check_output([*self._compiler, "--version"], text=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise BackendError(f"no C compiler runs ({error}). Install one, or set CC.") from error

    def supports(self, primitive: Primitive) -> bool:
        return primitive in SUPPORTED

    def rewrite(self, primitive: Primitive, args: Values, params: Params) -> Any:
        for rule in (without_empty_arrays, halves_in_float32, sums_in_stages):
            if (result := rule(primitive, args, params)) is not None:
                return result
        return None

    def emit(self, program: Program, options: Options) -> Emitted:
        source = Source(program)

        def load() -> Executable:
            run = self._library(source.text).run

            def execute(args: Values, reusable: Collection[int]) -> list[Any]:
                arrays = [np.asarray(as_array(x), order="C") for x in args]
                arrays += map(_allocate, source.atoms[len(args) :])
                run((ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays)))
                return [arrays[slot] for slot in source.results]

            return execute

        return Emitted(source.text, load)

    def _library(self, text: str) -> ctypes.CDLL:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "program.so")

            def build() -> bytes:
                command = [*self._compiler, "-x", "c", "-", "-o", str(path), *FLAGS]
                done = subprocess.run(command, input=text, capture_output=True, text=True)
                if done.returncode:
                    raise BackendError(f"c: the compiler failed:\n{done.stderr}")
                return path.read_bytes()

            path.write_bytes(cached([*self._compiler, self._version, *FLAGS, text], build))
            return ctypes.CDLL(str(path))


def _allocate(atom: Any) -> Any:
    if isinstance(atom, Literal):
        return as_array(atom)
    return np.empty(atom.shape, numpy_dtype(atom.dtype))
