"""The system's C compiler, linker and archiver, which only exporting needs."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from slope.errors import BackendError


def _find(variable: str, usual: Sequence[str], what: str) -> list[str]:
    chosen = shlex.split(os.environ.get(variable, ""))
    for name in chosen[:1] or usual:
        if path := shutil.which(name):
            return [os.path.abspath(path), *chosen[1:]]
    looked = f"{variable} is {chosen[0]!r}" if chosen else f"looked for {', '.join(usual)}"
    raise BackendError(
        f"export: the halide backend needs the system's {what}, and found none ({looked}). Install "
        f"one, such as Debian's build-essential, and put it on PATH or name it in {variable}. The "
        "numpy and iree backends export without one."
    )


class Toolchain:
    """Finds the tools at once, so that nothing is compiled in vain."""

    def __init__(self, prefix: str) -> None:
        """`prefix` is that of a cross compiler, such as `aarch64-linux-gnu-`, or is empty."""
        compilers = [f"{prefix}gcc"] if prefix else ["cc", "gcc", "clang"]
        self._compiler = _find("CC", compilers, "C compiler and linker")
        self._archiver = _find("AR", [f"{prefix}ar"] if prefix else ["ar", "llvm-ar"], "archiver")

    def build(self, source: Path, flags: Sequence[str], folder: Path) -> tuple[Path, Path]:
        """A static and a shared library, in `folder`, of a C file and the objects there."""
        options = "-std=gnu11", "-O2", "-fPIC", "-pthread", *flags
        compiled = str(folder / f"{source.stem}.o")
        _run([*self._compiler, *options, "-c", source.name, "-o", compiled], source.parent)
        objects = sorted(path.name for path in folder.glob("*.o"))
        _run([*self._archiver, "rcs", "static.a", *objects], folder)
        _run([*self._compiler, "-shared", "-pthread", "-o", "shared.so", *objects, "-lm"], folder)
        return folder / "static.a", folder / "shared.so"


def _run(command: Sequence[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise BackendError(
            f"export: {command[0]} failed. It must be a working tool for the target, with the C "
            f"library's headers and a linker. It said:\n{done.stderr[-2000:].strip()}"
        )
