"""The C header of an export, and the program that uses it.

Users' names reach C in two forms only: cut down to identifiers, and as escaped string literals.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from pathlib import Path
from string import Template
from typing import NamedTuple

from slope import TensorSpec
from slope.backend import Atom, ExportJob, Size, at_sizes

NATIVE = Path(__file__).with_name("native")
_C_TYPES = {"bool": "bool", "float16": "uint16_t", "float32": "float", "float64": "double"}


def literal(text: str | bytes) -> str:
    """A C string. `?` is escaped too, as it can begin a trigraph."""
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    characters = (
        "\\" * (byte in b'"?\\') + chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"
        for byte in data
    )
    return f'"{"".join(characters)}"'


def _identifiers(prefix: str, labels: Iterable[str]) -> list[str]:
    """The prefix keeps a name apart from keywords and macros."""
    found: list[str] = []
    for position, label in enumerate(labels):
        identifier = "_".join([prefix, *re.findall(r"[A-Za-z0-9]+", label)])
        while identifier in found:
            identifier += f"_{position}"
        found.append(identifier)
    return found


class Field(NamedTuple):
    """An input or an output, in its struct."""

    label: str
    identifier: str
    atom: Atom


class Interface:
    """The structs that the entry points take."""

    def __init__(self, job: ExportJob) -> None:
        self.name, symbols = job.name, job.program.symbols
        inputs, outputs = job.program.inputs[len(job.weights) :], job.program.outputs
        self.inputs = list(map(Field, job.inputs, _identifiers("in", job.inputs), inputs))
        self.outputs = list(map(Field, job.outputs, _identifiers("out", job.outputs), outputs))
        self.sizes = dict(zip(symbols, _identifiers("size", symbols), strict=True))
        self._examples = {name: job.sizes[name] for name in symbols}
        self.dim_count = sum(field.atom.ndim for field in self.inputs + self.outputs)
        self.examples = ", ".join(map(str, self._examples.values()))

    def _declaration(self, field: Field, qualifier: str) -> str:
        dtype = field.atom.dtype
        kind = _C_TYPES.get(dtype.name, f"{dtype.name}_t")
        names = {name: Size.symbol(identifier) for name, identifier in self.sizes.items()}
        spec = TensorSpec(tuple(at_sizes(n, names) for n in field.atom.shape), dtype)
        return f"    {qualifier}{kind} *{field.identifier}; /* {spec} */"

    def _row(self, field: Field) -> str:
        dtype, shape = (
            field.atom.dtype,
            tuple(at_sizes(n, self._examples) for n in field.atom.shape),
        )
        texts = ", ".join(map(literal, (field.label, dtype.name, str(shape))))
        numbers = f"{dtype.itemsize}, {math.prod(shape)}, {len(shape)}"
        return f"    {{{texts}, '{dtype.kind}', {numbers}, NULL}},\n"

    def write(self, folder: Path) -> None:
        """Write model.h and main.c."""

        def filled(name: str) -> str:
            template = Template((NATIVE / f"{name}.in").read_text(encoding="ascii"))
            return template.substitute(values)

        values = {
            "name": self.name,
            "examples": self.examples,
            "size_fields": "\n".join(f"    int64_t {name};" for name in self.sizes.values()),
            "size_count": str(len(self.sizes)),
            "size_names": literal(" ".join(self.sizes)),
            "dim_count": str(self.dim_count),
        }
        values["sized"] = filled("sized.h") if self.sizes else ""
        for side, fields, qualifier in (
            ("input", self.inputs, "const "),
            ("output", self.outputs, ""),
        ):
            declarations = "\n".join(self._declaration(field, qualifier) for field in fields)
            pointers = ", ".join(f"{side}s[{i}].data" for i in range(len(fields)))
            values[f"{side}_fields"] = declarations or "    void *unused;"
            values[f"{side}_pointers"] = pointers or "NULL"
            values[f"{side}_rows"] = "".join(map(self._row, fields))
        values["compute"] = filled("compute_sized.c" if self.sizes else "compute.c")
        for name in ("model.h", "main.c"):
            (folder / name).write_text(filled(name), encoding="ascii")
