"""Writes an export: the weights, the backend's files, the runner, its figures and the manifest."""

from __future__ import annotations

import builtins
import importlib
import json
import os
import re
import shutil
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from slope._base import dtypes, hosts
from slope._base.bounds import in_words
from slope._base.dispatch import Params, Primitive, Values
from slope._base.sizes import Size
from slope._base.values import TensorSpec, Value
from slope._compiler.pairing import Paired
from slope._compiler.pipeline import prepare
from slope._control.printing import show, silent
from slope._export import folder as folders
from slope._export import samples
from slope._export.function import Function, distinct
from slope._export.interface import Exporter, ExportJob
from slope._export.runner import _figures
from slope._files import safetensors
from slope._primitives.elementwise import real
from slope._primitives.markers import check
from slope._primitives.pairs import as_pairs
from slope._program.ir import Atom, Program
from slope._program.passes import needed_for, rewrite, simplify, tidy
from slope.errors import BackendError, DTypeError, TransformError

Names = str | Sequence[str] | None

_WEIGHTS = "weights.safetensors"
_RUNNER = Path(__file__).with_name("runner")
_RUNNER_FILES = {
    "entry.py": "__init__.py",
    "main.py": "__main__.py",
    "_check.py": "_check.py",
    "_figures.py": "_figures.py",
    "_function.py": "_function.py",
    "_interrupts.py": "_interrupts.py",
    "_structure.py": "_structure.py",
    "_weights.py": "_weights.py",
}


def write(
    destination: str | os.PathLike[str],
    function: Function,
    exporter: Exporter,
    input_names: Names,
    output_names: Names,
) -> Path:
    """Export to `destination`, and return its absolute path."""
    folder = Path(os.path.realpath(destination))
    if show in function.program.primitives:
        message = "export: an export prints nothing, so the calls of debug_print are left out."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        function.program = silent(function.program)
    program, checks = _lowered(function.program, exporter)
    pairs = not exporter.backend.supports(real) and Paired.of(function.program) is not None
    given = {
        name: as_pairs(x) if pairs and x.dtype.is_complex else x
        for name, x in function.weights.items()
    }
    program, weights = _with_weights(program, given, exporter)
    inputs = _labels("input_names", input_names, function.input_names)
    outputs = _labels("output_names", output_names, function.output_names)
    outputs = distinct([*outputs, *(f"new {inputs[i]}" for i in function.replaced)])
    signature = {
        "arguments": _arguments(function, inputs),
        "result": function.result,
        "inputs": _ports(inputs, function.program.inputs[len(given) :]),
        "outputs": _ports(outputs, function.program.outputs),
        **({"pairs": True} if pairs else {}),
        "replaces": function.replaced,
        "seed": function.takes_seed,
        "checks": [{"error": _built_in(c["error"]), "message": c["message"]} for c in checks],
        "bounds": [{"margin": repr(x), "text": in_words(x)} for x in function.margins],
        "weights": list(map(_described, weights, program.inputs)),
    }
    with folders.replacing(folder) as new:
        job = ExportJob(
            folder=new,
            name=_identifier(Path(os.path.abspath(destination)).name),
            program=program,
            weights_file=new / _WEIGHTS,
            weights=_store(new / _WEIGHTS, weights),
            inputs=distinct([*inputs, *["seed"] * function.takes_seed]),
            outputs=outputs,
            checks=[check["message"] for check in checks],
            sizes=function.sizes,
            bounds={margin: in_words(margin) for margin in function.margins},
        )
        engine = exporter.write(job)
        (new / _figures.FILE).write_text(_as_json(samples.recorded(function)), encoding="ascii")
        for source, name in _RUNNER_FILES.items():
            shutil.copyfile(_RUNNER / source, new / name)
        manifest = {
            "format": folders.FORMAT,
            "version": folders.VERSION,
            "backend": exporter.backend.name,
            "target": exporter.target,
            **signature,
            "engine": engine,
            "files": folders.inventory(new),
        }
        (new / folders.MANIFEST).write_text(_as_json(manifest), encoding="ascii")
    importlib.invalidate_caches()  # so that this process can import it at once
    return folder


def _lowered(program: Program, exporter: Exporter) -> tuple[Program, list[Params]]:
    """The Program in the backend's primitives, with its status among the outputs."""
    name = exporter.backend.name

    def without_lowerings(primitive: Primitive, args: Values, params: Params) -> Any:
        if name not in primitive.lowerings:
            return None
        if primitive.decompose is None:
            raise BackendError(
                f"export: {primitive} has a {name} lowering, which needs your Python code to run. "
                "Give the primitive a decomposition as well."
            )
        return primitive.decompose(*args, **params)

    def with_built_in_errors(primitive: Primitive, args: Values, params: Params) -> Any:
        if primitive is not check or params["error"].__module__ == "builtins":
            return None
        return check.bind(args, {**params, "error": getattr(builtins, _built_in(params["error"]))})

    if program.effectful:
        program = rewrite(program, with_built_in_errors)
    if not exporter.exports_lowerings:
        program = rewrite(tidy(simplify(program)), without_lowerings)
    prepared = prepare(program, exporter.backend)
    outputs = *prepared.results, *prepared.status
    return Program(prepared.program.inputs, prepared.program.equations, outputs), prepared.checks


def _with_weights(
    program: Program, given: Mapping[str, Value], exporter: Exporter
) -> tuple[Program, dict[str, Value]]:
    """The weights to store, which the Program takes first. It reads all of them."""
    inputs = program.inputs[len(given) :]
    names = dict[Atom, str](zip(program.inputs, given, strict=False))
    values = dict[Atom, Value](zip(program.inputs, given.values(), strict=False))
    if parts := exporter.split(program, len(given)):
        once, program = parts
        results = once.evaluate([values[x] for x in once.inputs])
        added = program.inputs[len(given) + len(inputs) :]
        for var, output, value in zip(added, once.outputs, results, strict=True):
            operands = (x for equation in needed_for(once, [output]) for x in equation.inputs)
            origin = next((names[x] for x in operands if x in once.inputs), "constant")
            names[var], values[var] = f"{origin}.packed", value
    read = {*program.outputs, *(x for equation in program.equations for x in equation.inputs)}
    used = [var for var in program.inputs if var in values and var in read]
    weights = zip(distinct(names[var] for var in used), map(values.__getitem__, used), strict=True)
    return Program([*used, *inputs], program.equations, program.outputs), dict(weights)


def _labels(what: str, given: Names, defaults: Sequence[str]) -> list[str]:
    if given is None:
        return distinct(defaults)
    names = [given] if isinstance(given, str) or not isinstance(given, Sequence) else list(given)
    texts = all(isinstance(name, str) and name for name in names)
    if not texts or not len(set(names)) == len(names) == len(defaults):
        raise TransformError(
            f"export: {what} is {given!r}, but must be {len(defaults)} different string(s), one "
            f"for each of: {', '.join(defaults) or 'nothing'}."
        )
    return names


def _arguments(function: Function, inputs: Sequence[str]) -> list[dict[str, Any]]:
    """An argument that is a single input goes by that input's name."""
    names = []
    for name, value in function.arguments:
        leaf = value.get("array", value.get("scalar")) if isinstance(value, dict) else None
        names.append(name if leaf is None else inputs[leaf])
    keywords = distinct(names, taken=["seed"] * function.takes_seed)
    return [
        {"name": name, "value": value}
        for name, (_, value) in zip(keywords, function.arguments, strict=True)
    ]


def _ports(names: Sequence[str], atoms: Sequence[Atom]) -> list[dict[str, Any]]:
    for name, x in zip(names, atoms, strict=False):
        if x.dtype is dtypes.bfloat16:
            raise DTypeError(
                f"export: {name} is bfloat16, which NumPy lacks. Take and return float32, and cast "
                "inside the function."
            )
    return list(map(_described, names, atoms))


def _described(name: str, x: Atom) -> dict[str, Any]:
    shape = [repr(size) if isinstance(size, Size) else size for size in x.shape]
    return {"name": name, "dtype": x.dtype.name, "shape": shape}


def _built_in(error: type[Exception]) -> str:
    return next(kind.__name__ for kind in error.__mro__ if kind.__module__ == "builtins")


def _identifier(name: str) -> str:
    words = "_".join(re.findall(r"[A-Za-z0-9]+", name))[:48]
    return words if words[:1].isalpha() else f"model_{words}".rstrip("_")


def _store(path: Path, weights: Mapping[str, Value]) -> dict[str, int]:
    """Write the weights, and say where each one begins."""

    def storable(x: Value) -> Value:
        if x.dtype is not dtypes.complex128:
            return x

        def fill(memory: memoryview) -> None:
            memory[:] = hosts.get().to_bytes(x)

        return hosts.get().from_bytes(TensorSpec((*x.shape, 2), dtypes.float64), fill)

    with path.open("xb") as file:
        safetensors.write(file, {name: storable(x) for name, x in weights.items()}, {})
    with path.open("rb", buffering=0) as written:
        stored = safetensors.read(written)[0]
    return {name: stored[name].start for name in weights}


def _as_json(manifest: Mapping[str, Any]) -> str:
    """One line for each entry of a list or an object at the top."""

    def spread(value: Any) -> str:
        if value and isinstance(value, list):
            return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
        if value and isinstance(value, dict):
            lines = (f"{json.dumps(key)}: {json.dumps(item)}" for key, item in value.items())
            return "{\n    " + ",\n    ".join(lines) + "\n  }"
        return json.dumps(value)

    lines = (f'  "{key}": {spread(value)}' for key, value in manifest.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"
