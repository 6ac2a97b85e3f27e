"""The C header of an export, and the program that uses it.

Users' names reach C in two forms only: cut down to identifiers, and as escaped string literals.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from slope.backend import Atom, ExportJob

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


class Field(NamedTuple):
    """An input or an output, in its struct."""

    label: str
    identifier: str
    atom: Atom

    def declaration(self, qualifier: str) -> str:
        name = self.atom.dtype.name
        kind = _C_TYPES.get(name, f"{name}_t")
        return f"    {qualifier}{kind} *{self.identifier}; /* {self.atom.spec} */"

    def row(self) -> str:
        dtype, shape = self.atom.dtype, tuple(self.atom.shape)
        texts = ", ".join(map(literal, (self.label, dtype.name, str(shape))))
        return f"    {{{texts}, '{dtype.kind}', {dtype.itemsize}, {math.prod(shape)}, NULL}},\n"


def _fields(prefix: str, labels: Sequence[str], atoms: Sequence[Atom]) -> list[Field]:
    """The prefix keeps a name apart from keywords and macros."""
    fields: dict[str, Field] = {}
    for position, (label, atom) in enumerate(zip(labels, atoms, strict=False)):
        identifier = "_".join([prefix, *re.findall(r"[A-Za-z0-9]+", label)])
        while identifier in fields:
            identifier += f"_{position}"
        fields[identifier] = Field(label, identifier, atom)
    return list(fields.values())


class Interface:
    """The structs that the entry point takes."""

    def __init__(self, job: ExportJob) -> None:
        self.name = job.name
        self.inputs = _fields("in", job.inputs, job.program.inputs[len(job.weights) :])
        self.outputs = _fields("out", job.outputs, job.program.outputs)

    def write(self, folder: Path) -> None:
        """Write model.h and main.c."""
        values = {"name": self.name}
        for side, fields, qualifier in (
            ("input", self.inputs, "const "),
            ("output", self.outputs, ""),
        ):
            declarations = "\n".join(field.declaration(qualifier) for field in fields)
            pointers = ", ".join(f"{side}s[{i}].data" for i in range(len(fields)))
            values[f"{side}_fields"] = declarations or "    void *unused;"
            values[f"{side}_pointers"] = pointers or "NULL"
            values[f"{side}_rows"] = "".join(map(Field.row, fields))
        for name in ("model.h", "main.c"):
            template = Template((NATIVE / f"{name}.in").read_text(encoding="ascii"))
            (folder / name).write_text(template.substitute(values), encoding="ascii")
