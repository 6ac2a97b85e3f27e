"""The exported function: checks a call against the manifest, and hands it to the engine."""

from __future__ import annotations

import builtins
import importlib
import json
import operator
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import numpy as np

from ._interrupts import interruptibly
from ._structure import Leaf, build, extent, holds_arrays, leaves, sketch
from ._weights import load_weights

_VERSION = 1
_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}  # a Python number fits its own kind and higher
_PARTS = {"complex64": "float32", "complex128": "float64"}


class Function:
    """Takes and returns NumPy arrays. Any number of threads may call it at once."""

    def __init__(self) -> None:
        folder = Path(__file__).resolve().parent
        self.manifest = manifest = _read_manifest(folder)
        self._inputs = [(x["name"], np.dtype(x["dtype"]), x["shape"]) for x in manifest["inputs"]]
        self._arguments = {each["name"]: each["value"] for each in manifest["arguments"]}
        self._required = [name for name, node in self._arguments.items() if holds_arrays(node)]
        self._results = len(manifest["outputs"]) - len(manifest["replaces"])
        self.input_names = [x["name"] for x in manifest["inputs"]]
        self.output_names = [x["name"] for x in manifest["outputs"][: self._results]]
        weights = load_weights(folder / "weights.safetensors", manifest["weights"])
        engine = importlib.import_module("._engine", __package__)
        if manifest.get("pairs"):
            self._engine = _OnPairs(engine.load(folder, _with_pairs(manifest), weights), manifest)
        else:
            self._engine = engine.load(folder, manifest, weights)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        manifest, sizes = self.manifest, dict[str, int]()
        seed = [_seed(kwargs.pop("seed", None))] if manifest["seed"] else []
        given = list(self._leaves(args, kwargs))
        pairs = zip(given, self._inputs, strict=True)
        inputs = [_checked(leaf.value, *expected, sizes) for leaf, expected in pairs]
        for bound in manifest["bounds"]:
            if extent(bound["margin"], sizes) < 0:
                known = " and ".join(f"{name} is {size}" for name, size in sizes.items())
                raise ValueError(
                    f"this export holds only where {bound['text']}, but {known}. For such sizes, "
                    "export the function again with examples that have them."
                )
        for i in manifest["replaces"]:
            if not isinstance(given[i].container, MutableMapping):
                raise TypeError(f"{self.input_names[i]} gets a new value, so pass it in a dict.")

        outputs = self._outputs(inputs + seed, sizes)
        for i, array in zip(manifest["replaces"], outputs[self._results :], strict=False):
            given[i].container[given[i].key] = array
        return build(manifest["result"], outputs, sizes)

    def _outputs(self, inputs: list[Any], sizes: Mapping[str, int]) -> list[Any]:
        """The manifest's outputs, for its inputs and then any seed."""
        manifest = self.manifest
        shapes = [tuple([extent(n, sizes) for n in x["shape"]]) for x in manifest["outputs"]]
        outputs: list[Any] = []
        if manifest["engine"].get("can_stop"):
            stop = self._engine.new_stop()
            interruptibly(lambda: outputs.extend(self._engine(inputs, shapes, stop)), stop)
        else:
            outputs = self._engine(inputs, shapes)
        if len(outputs) > len(shapes) and outputs[-2]:
            check = manifest["checks"][int(outputs[-2]) - 1]
            raise getattr(builtins, check["error"])(
                check["message"].replace("{}", str(outputs[-1]))
            )
        return outputs

    def _leaves(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Iterator[Leaf]:
        names = self._arguments
        if len(args) > len(names):
            raise TypeError(f"got {len(args)} arguments, but the function is {self}.")
        only_arrays = len(args) == len(self._required) and kwargs.keys().isdisjoint(self._required)
        given = dict(zip(self._required if only_arrays else names, args, strict=False))
        for name, value in kwargs.items():
            if name in given or name not in names:
                fault = "two values for" if name in given else "the unknown argument"
                raise TypeError(f"got {fault} {name!r}. The function is {self}.")
            given[name] = value
        if missing := [name for name in self._required if name not in given]:
            raise TypeError(f"got no value for {', '.join(missing)}. The function is {self}.")
        for name, node in names.items():
            if name in given:
                yield from leaves(node, Leaf(given[name], None, None), name)

    def __repr__(self) -> str:
        manifest = self.manifest
        inputs, outputs = (
            [_type(x["dtype"], x["shape"]) for x in manifest[key]] for key in ("inputs", "outputs")
        )
        parts = [
            f"{name}{': ' if name in self._required else '='}{sketch(node, inputs)}"
            for name, node in self._arguments.items()
        ]
        parts += ["*, seed: int"] * manifest["seed"]
        return f"run({', '.join(parts)}) -> {sketch(manifest['result'], outputs)}"


def _with_pairs(manifest: Any) -> Any:
    """The manifest as an engine sees it that takes each complex number as a pair of reals."""

    def paired(port: Any) -> Any:
        if port["dtype"] not in _PARTS:
            return port
        return {**port, "dtype": _PARTS[port["dtype"]], "shape": [*port["shape"], 2]}

    return manifest | {key: list(map(paired, manifest[key])) for key in ("inputs", "outputs")}


class _OnPairs:
    """Such an engine, as one that takes complex numbers."""

    def __init__(self, engine: Any, manifest: Any) -> None:
        self._engine = engine
        types = enumerate(port["dtype"] for port in manifest["outputs"])
        self._complex = {i: dtype for i, dtype in types if dtype in _PARTS}

    def new_stop(self) -> Any:
        return self._engine.new_stop()

    def __call__(self, inputs: list[Any], shapes: list[Any], *stop: Any) -> list[Any]:
        inputs = [x[..., None].view(x.real.dtype) if x.dtype.kind == "c" else x for x in inputs]
        shapes = [(*shape, 2) if i in self._complex else shape for i, shape in enumerate(shapes)]
        outputs = list(self._engine(inputs, shapes, *stop))
        for i, dtype in self._complex.items():
            outputs[i] = outputs[i].view(dtype)[..., 0]
        return outputs


def _read_manifest(folder: Path) -> Any:
    def damaged(fault: str) -> ImportError:
        return ImportError(f"{folder}: {fault}. Copy the folder again, or export it again.")

    try:
        manifest = json.loads((folder / "manifest.json").read_bytes())
        version = manifest["version"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise damaged(f"manifest.json cannot be read ({error})") from None
    if version != _VERSION:
        raise damaged(f"manifest.json has version {version!r}, but this code reads {_VERSION}")
    for name in manifest["engine"].get("binaries", ()):
        path = folder / name
        if not path.is_file() or path.stat().st_size != manifest["files"][name]["bytes"]:
            raise damaged(f"{name} is missing, or is not the size that was exported")
    return manifest


def _seed(seed: Any) -> Any:
    if not hasattr(seed, "__index__"):
        raise TypeError(
            f"the function draws random numbers, so it needs an int as its seed, not {seed!r}. "
            "Call it as run(..., seed=0)."
        )
    return np.array(operator.index(seed) % 2**64, np.uint64)


def _type(dtype: object, shape: Any) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def _converted(value: Any, name: str, dtype: np.dtype[Any]) -> Any:
    """An array keeps its dtype. Python numbers, and lists of them, adopt the input's."""
    try:
        array = np.asarray(value)
        adopts = not hasattr(value, "__array__") or isinstance(value, np.generic)
        if adopts and (not array.size or _KINDS.get(array.dtype.kind, 4) <= _KINDS[dtype.kind]):
            # From Python's ints, NumPy checks the range.
            return np.array(array.tolist(), dtype).reshape(array.shape)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} cannot be made an array of {dtype}: {error}") from None
    return array


def _checked(
    value: Any, name: str, dtype: np.dtype[Any], shape: list[Any], sizes: dict[str, int]
) -> Any:
    """The input as a dense array. Its dynamic sizes go into `sizes`."""
    array = value if type(value) is np.ndarray else _converted(value, name, dtype)
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        found = f"a {type(value).__name__}" if array.dtype.kind not in _KINDS else array.dtype
        raise TypeError(
            f"{name} must be {_type(dtype, shape)}, but is {found}. Convert it, as in "
            f"np.asarray(x, np.{dtype})."
        )
    wanted = tuple(
        n if isinstance(n, int) else sizes.setdefault(n, max(actual, 1))
        for n, actual in zip(shape, array.shape, strict=False)
    )
    if array.ndim != len(shape) or array.shape != wanted:
        known = [f"{n} is {sizes[n]}" for n in dict.fromkeys(shape) if n in sizes]
        where = f", where {' and '.join(known)}" if known and array.ndim == len(shape) else ""
        where = ", with no dynamic size 0" if where and not array.size else where
        raise ValueError(
            f"{name} must be {_type(dtype, shape)}{where}, but has the shape {array.shape}."
        )
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(array, dtype, order="C")
